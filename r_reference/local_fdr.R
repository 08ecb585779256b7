source("significance.R", local = TRUE)

max_rows <- 1e6

check <- function(data, options, fit) {
  z <- z_values(data, options$alternative)
  check_derived("z", fit, z, 1 + abs(z))
  every <- if (!is.null(data[["p"]]) && options$alternative == "two-sided") c(z, -z) else z
  centre <- median(every)
  spread <- IQR(every) / (2 * qnorm(0.75))
  standard <- function(z) (z - centre) / spread # locfdr stops on z-values far from N(0, 1)
  reach <- centre + c(-8, 8) * spread
  inside <- every[every >= reach[1] & every <= reach[2]]
  curve <- fit$curves$histogram
  width <- diff(range(inside)) / options$bins
  null <- unlist(fit$parameters[c("null_mean", "null_sd", "pi0")])
  # Python leaves the empirical null's errors out where it has fallen back on N(0, 1).
  kind <- if (is.na(fit$se$null_sd)) "theoretical" else options$null

  against("locfdr::locfdr", {
    edges <- seq(min(inside), max(inside), length.out = options$bins + 1)
    count <- curve$count * length(every) / length(z)
    # A z-value on an edge may round to either side, so the density is fitted to Python's counts.
    position <- (inside - edges[1]) / width
    on_edge <- tabulate(round(position)[abs(position - round(position)) < 1e-9], options$bins - 1)
    below <- findInterval(edges[-c(1, length(edges))], sort(inside))
    agree(
      "histogram", cumsum(count)[-options$bins], below, 1, "only values on an edge may change bins",
      scale = on_edge + 1e-6
    )
    binned <- rep(standard(curve$z), round(count))
    df <- fit$parameters$spline_df
    r <- tryCatch(
      locfdr::locfdr(binned, bre = standard(edges), df = df, nulltype = 0, plot = 0)$mat[, "f"],
      error = function(e) { # locfdr's standard errors are singular across a wide gap
        findings$reference <- "stats::glm"
        glm(round(count) ~ splines::ns(standard(curve$z), df), family = poisson)$fitted.values
      }
    )
    log_likelihood <- function(fitted) sum(dpois(round(count), pmax(fitted, 1e-300), log = TRUE))
    fitted <- curve$fitted * length(every) / length(z)
    no_worse(
      "density log-likelihood", log_likelihood(fitted), log_likelihood(r), 1e-4,
      "both stop at a tolerance"
    )
    if (min(r) > 1e-6) {
      agree("fitted", fitted, r, 1e-4, "glm stops at 1e-8 in deviance", scale = 1 + fitted)
    }
  })

  density <- curve$fitted / (length(z) * width)
  compare_null <- function(r, tolerance, reason) {
    r[3] <- min(r[3], 1)
    for (i in 1:3) agree(names(null)[i], null[i], r[i], tolerance, reason, scale = c(r[2], r[2], 1)[i])
  }
  if (kind == "maximum_likelihood") {
    against("locfdr::locfdr", {
      # Only the centre counts, and outliers are drawn in so that locfdr's own histogram has no gap.
      limit <- 4.5 * max(1, null[2] / spread)
      r <- locfdr::locfdr(pmin(pmax(standard(every), -limit), limit), nulltype = 0, plot = 0)$fp0["mlest", ]
      compare_null(c(centre + spread * r[1], spread * r[2], r[3]), 1e-4, "locfdr takes a fixed number of steps toward the maximum")
    })
  } else {
    against(paste("base R: the null by", kind), {
      compare_null(central_null(kind, every, curve, density), 1e-8, "rounding")
    })
  }

  against("base R: pi0 f0 / f", {
    rates <- false_discovery_rates(z, every, reach, curve, density, null, kind, options$alternative)
    for (name in names(rates)) agree(name, fit$columns[[name]], rates[[name]], 1e-7, "rounding", scale = 1)
  })

  against("stats::p.adjust", {
    # A discovery needs a low lfdr, and a low Benjamini-Hochberg value under the null: a t, if its sd was estimated.
    low <- which(fit$columns$lfdr <= options$fdr)
    df <- if (kind != "theoretical" && fit$se$null_sd > 0) (null[[2]] / fit$se$null_sd)^2 / 2
    p <- p_values(list(z = (z[low] - null[[1]]) / null[[2]], df = df), options$alternative)
    rate <- replace(rep(1, length(z)), low, null[[3]] * p.adjust(p, "BH", length(z)))
    clear <- abs(rate / options$fdr - 1) > 1e-9
    agree("discovery", fit$columns$discovery[clear], rate[clear] <= options$fdr, 0, "True or false.", 1)
  })
}

central_null <- function(kind, z, curve, density) {
  central <- curve$z > quantile(z, 0.25) & curve$z < quantile(z, 0.75)
  if (!any(central)) central <- which.max(curve$count)
  x <- curve$z[central]
  if (kind == "theoretical") {
    return(c(0, 1, sum(density[central]) / sum(dnorm(x))))
  }
  u <- (x - mean(x)) / sd(x)
  b <- unname(coef(lm(log(density[central]) ~ u + I(u^2))))
  spread <- sd(x) / sqrt(-2 * b[3])
  c(mean(x) - sd(x) * b[2] / (2 * b[3]), spread, exp(b[1] - b[2]^2 / (4 * b[3])) * sqrt(2 * pi) * spread)
}

false_discovery_rates <- function(z, every, reach, curve, density, null, kind, alternative) {
  x <- curve$z
  ratio <- function(at, f) pmin(exp(log(null[3]) + dnorm(at, null[1], null[2], log = TRUE) - log(f)), 1, na.rm = TRUE)
  wrong_side <- function(at) (alternative == "greater" & at < null[1]) | (alternative == "less" & at > null[1])
  lfdr <- ratio(x, density)
  peak <- x[which.max(density)]
  if (abs(peak - null[1]) < null[2] && any(lfdr == 1)) {
    lfdr[x >= min(peak, x[lfdr == 1]) & x <= max(peak, x[lfdr == 1])] <- 1
  }
  lfdr[wrong_side(x) | (kind == "maximum_likelihood" & abs(x - null[1]) < null[2])] <- 1

  mass <- pmax(curve$fitted * length(every) / length(z), 1e-300)
  tail_mean <- function(further, beyond) {
    weights <- outer(x, x, further) + diag(length(x)) / 2
    approx(x, weights %*% (lfdr * mass) / (weights %*% mass + beyond), z, rule = 2)$y
  }
  right <- if (alternative == "two-sided") z > null[1] else rep(alternative == "greater", length(z))
  tail <- ifelse(right, tail_mean("<", sum(every > reach[2])), tail_mean(">", sum(every < reach[1])))
  local <- approx(x, lfdr, z, rule = 2)$y
  far <- pmax(x[1] - z, z - max(x)) > 0.501 * (x[2] - x[1]) & !wrong_side(z)
  local[far] <- ratio(z[far], ifelse(z[far] < x[1], density[1], density[length(x)]))
  list(lfdr = local, tail_fdr = ifelse(far, pmin(tail, local), tail))
}
