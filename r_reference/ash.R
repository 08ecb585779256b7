# Adaptive shrinkage, against ashr. Laplace priors, which ashr lacks, are checked in base R.

max_rows <- 3000

# The observations of theta / (se / se_unit)^se_power, in units of a typical error, as ashr's tolerances are absolute.
standardised <- function(data, fit) {
  x <- if (is.null(data$z)) data$estimate else data$z
  se <- if (is.null(data$se)) rep(1, length(x)) else data$se
  stretch <- (se / fit$se_unit)^fit$se_power
  unit <- stats::median(se / stretch)
  factor <- stretch * unit
  list(x = x / factor, se = se / factor, df = data$df, w = data$frequency, factor = factor, unit = unit)
}

log_sum <- function(logs) {
  peak <- apply(logs, 1, max)
  peak + log(rowSums(exp(logs - peak)))
}

# The log density of each observation (rows) under each scale (columns).
log_evidence <- function(d, shape, mode, scales) {
  x <- d$x - mode
  df <- if (is.null(d$df)) Inf else d$df
  one <- function(scale) {
    if (scale == 0) return(dt(x / d$se, df, log = TRUE) - log(d$se))
    if (shape %in% c("normal", "point_normal")) return(dnorm(x, 0, sqrt(scale^2 + d$se^2), log = TRUE))
    if (shape == "point_laplace") {
      side <- function(x) (d$se / scale)^2 / 2 - x / scale + pnorm(x / d$se - d$se / scale, log.p = TRUE)
      # A slab this narrow is a normal to rounding, and the formula would cancel.
      narrow <- dnorm(x, 0, sqrt(2 * scale^2 + d$se^2), log = TRUE)
      exact <- log_sum(cbind(side(x), side(-x))) - log(2 * scale)
      return(ifelse(scale * pmax(abs(x), d$se) < 1e-3 * d$se^2, narrow, exact))
    }
    ends <- if (shape == "uniform") c(-scale, scale) else sort(c(0, scale))
    near <- (diff(ends) / 2 - abs(x - mean(ends))) / d$se
    width <- diff(ends) / d$se
    top <- pt(near, df, log.p = TRUE)
    exact <- top + log(-expm1(pmin(pt(near - width, df, log.p = TRUE) - top, 0))) - log(diff(ends))
    ifelse(width < 1e-5, dt(near - width / 2, df, log = TRUE) - log(d$se), exact)
  }
  matrix(vapply(scales, one, x), length(x))
}

log_likelihood <- function(d, evidence, weight) sum(d$w * log_sum(sweep(evidence, 2, log(weight), `+`)))

ashr_prior <- function(shape, mode, scales, weight) {
  switch(shape,
    uniform = ashr::unimix(weight, mode - scales, mode + scales),
    half_uniform = ashr::unimix(weight, mode + pmin(scales, 0), mode + pmax(scales, 0)),
    ashr::normalmix(weight, rep(mode, length(scales)), scales)
  )
}

compare_rows <- function(fit, d, rows, r, tolerance, reason) {
  python <- function(name) fit$columns[[name]][rows]
  size <- d$se[rows] + 1e-6 * abs(r$mean)
  agree("post_mean", python("post_mean") / d$factor[rows], r$mean, tolerance, reason, size)
  agree("post_sd", python("post_sd") / d$factor[rows], r$sd, tolerance, reason, size)
  agree("lfsr", python("lfsr"), r$lfsr, tolerance, reason, 1)
  if (!is.null(r$lfdr)) agree("lfdr", python("lfdr"), r$lfdr, tolerance, reason, 1)
}

check_posterior <- function(fit, d, shape, mode, scales, weight) {
  used <- weight > 0
  if (shape != "point_laplace") against("ashr::ash", {
    # ashr takes one df; its variances cancel far from zero or on narrow components, and need df > 2.
    df <- if (!is.null(d$df)) d$df[1]
    narrowest <- if (grepl("uniform", shape)) min(abs(scales[used & scales != 0]), Inf) else Inf
    sound <- pmax(abs(d$x), abs(mode)) < 1e3 * d$se & narrowest > 0.01 * d$se & max(abs(scales[used])) < 1e8 * d$se
    if (grepl("uniform", shape)) sound <- sound & abs(d$x - mode) < 30 * d$se
    if (!is.null(df)) sound <- sound & d$df == df & df > 2.1 & df < 1e5
    rows <- which(sound)
    if (length(rows) < 2 || sum(used) < 2) {
      not_run("posterior", "ashr cannot score these rows at this prior; base R does.")
    } else {
      g <- ashr_prior(shape, mode, scales[used], weight[used])
      r <- ashr::ash(d$x[rows], d$se[rows], df = df, g = g, fixg = TRUE)
      found <- list(mean = ashr::get_pm(r), sd = ashr::get_psd(r), lfsr = ashr::get_lfsr(r))
      if (mode == 0) found$lfdr <- ashr::get_lfdr(r)
      scored <- is.finite(found$mean + found$sd) # a t's tail underflows there
      reason <- "The same prior. ashr's sd is a difference of squares, which costs digits."
      if (any(scored)) compare_rows(fit, d, rows[scored], lapply(found, `[`, scored), 1e-5, reason)
    }
  })
}

check <- function(data, options, fit) {
  d <- standardised(data, fit)
  shape <- if (options$components == "normal" && !is.null(d$df)) "uniform" else options$components
  one_slab <- startsWith(shape, "point")
  null_weight <- if (!is.null(options$null_weight)) options$null_weight else if (one_slab) 1 else 10
  mode <- fit$parameters$mode / d$unit
  scales <- fit$curves$grid$scale / d$unit
  weight <- fit$curves$grid$weight
  check_posterior(fit, d, shape, mode, scales, weight)

  d <- lapply(d, function(column) if (length(column) == length(d$w)) column[d$w > 0] else column)
  objective <- function(evidence, weight) {
    log_likelihood(d, evidence, weight) + if (null_weight > 1) (null_weight - 1) * log(weight[1]) else 0
  }
  evidence <- log_evidence(d, shape, mode, scales)
  relative <- exp(evidence - apply(evidence, 1, max))
  # ashr needs two rows and one df, and stops if some component explains no row.
  ashr_can_fit <- length(d$x) > 1 && length(unique(d$df)) < 2 && all(colSums(relative) > 1e-100)
  python <- objective(evidence, weight)
  slack <- 1e-6 * (sum(d$w) + null_weight) + 1e-12 * abs(python)
  certified <- "Python stops within 1e-6 a unit of the optimum."
  against("base R: marginal likelihood", {
    total <- log_likelihood(d, evidence, weight) - sum(d$w * log(d$factor))
    agree("log_likelihood", fit$log_likelihood, total, 1e-8, "The same prior: only rounding differs.", abs(total) + sum(d$w))
  })

  if (identical(options$mode, "estimate")) against("ashr::ash", {
    if (shape != "normal" || !is.null(options$grid) || any(d$w != 1) || length(d$x) > 2000 || !ashr_can_fit || diff(range(d$x)) == 0) {
      not_run("mode", "ashr's search is comparable for normal components, its own grid and up to 2,000 single units.")
    } else {
      r <- ashr::ash(d$x, d$se, mixcompdist = "normal", mode = "estimate", nullweight = null_weight, outputlevel = 1)$fitted_g
      theirs <- log_likelihood(d, log_evidence(d, shape, r$mean[1], r$sd), r$pi)
      reason <- "The grid moves with the mode, which ripples the profile; both searches are local."
      no_worse("log-likelihood at the estimated mode", log_likelihood(d, evidence, weight), theirs, 0.5, reason)
    }
  })

  if (one_slab) {
    against("stats::optimize", {
      best_at <- function(log_scale) {
        evidence <- log_evidence(d, shape, mode, c(0, exp(log_scale)))
        peak <- pmax(evidence[, 1], evidence[, 2])
        densities <- exp(evidence - peak)
        score <- function(p) sum(d$w * log(densities %*% c(p, 1 - p))) + (null_weight - 1) * log(p)
        stats::optimize(score, 0:1, maximum = TRUE, tol = 1e-9)$objective + sum(d$w * peak)
      }
      tried <- seq(log(min(d$se) / 10), log(2 * max(abs(d$x - mode), d$se)), length.out = 30)
      near <- tried[which.max(vapply(tried, best_at, 0))] + c(-1, 1) * diff(tried[1:2])
      no_worse("penalised log-likelihood", python, stats::optimize(best_at, near, maximum = TRUE)$objective, slack, certified)
    })
  } else if (!ashr_can_fit) {
    against("mixsqp::mixsqp", {
      # The penalty is one more row, which only the point mass explains.
      rows <- rbind(relative, scales == 0)
      w <- c(d$w, null_weight - 1)
      possible <- colSums(rows[w > 0, , drop = FALSE]) > 1e-100
      theirs <- as.double(possible)
      if (sum(possible) > 1) {
        control <- list(verbose = FALSE, tol.svd = 0)
        theirs[possible] <- mixsqp::mixsqp(rows[w > 0, possible, drop = FALSE], w[w > 0], control = control)$x
      }
      no_worse("penalised log-likelihood", python, objective(evidence, theirs), slack, certified)
    })
  } else {
    against("ashr::ash", {
      r <- ashr::ash(
        d$x, d$se,
        df = d$df[1], mixcompdist = sub("_", "", shape), mixsd = scales[scales > 0], mode = mode,
        weights = d$w, nullweight = null_weight, outputlevel = 1, pi_thresh = 0
      )$fitted_g
      r_scales <- switch(shape, normal = r$sd, uniform = r$b - mode, r$a + r$b - 2 * mode)
      theirs <- objective(log_evidence(d, shape, mode, r_scales), r$pi)
      no_worse("penalised log-likelihood", python, theirs, slack, certified)
    })
  }
}
