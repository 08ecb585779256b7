check <- function(data, options, fit) {
  kept <- data$count > 0 & data$frequency > 0
  x <- sort(unique(data$count[kept]))
  y <- as.vector(rowsum(data$frequency[kept], data$count[kept]))
  python <- fit$parameters
  curve <- fit$curves$new_species
  t <- unique(curve$t)
  of <- function(estimator, column = "new_species") curve[[column]][curve$estimator == estimator]
  most <- if (is.null(python$max_count)) Inf else python$max_count
  n <- if (is.null(options$sightings)) sum(x * y) + options$species_beyond * min(most + 1, 2^53) else options$sightings
  beyond <- options$species_beyond + sum(y[x > most])

  against("base R: normal and score intervals", {
    # A series has a normal interval. A model's ends solve (estimate - end)^2 = z^2 end se^2 / estimate.
    is_series <- curve$estimator %in% c("good_toulmin", "efron_thisted", "orlitsky_suresh_wu")
    estimate <- curve$new_species
    reach <- qnorm((1 + fit$level) / 2) * curve$se
    middle <- estimate + reach^2 / estimate / 2
    upper <- ifelse(is_series, estimate + reach, middle + sqrt(abs(middle^2 - estimate^2)))
    lower <- ifelse(is_series, estimate - reach, estimate^2 / upper)
    sound <- which(is.finite(lower + upper) & (is_series | estimate > 1e-100))
    size <- (abs(lower) + abs(upper))[sound]
    agree("lower", curve$lower[sound], lower[sound], 1e-6, "rounding, under a root", size)
    agree("upper", curve$upper[sound], upper[sound], 1e-6, "rounding, under a root", size)
  })

  against("base R: Good-Toulmin, plain and smoothed", {
    check_series(x[x <= most], y[x <= most], t, n, most, beyond, options$euler_terms, of)
    agree("missing_mass", python$missing_mass, sum(y[x == 1]) / n, 1e-12, "rounding", scale = 1)
  })
  against("base R: Fisher's gamma model, with stats::optim", {
    check_gamma("fisher_gamma", x, y, most, python$shape, python$scale, NULL, t, of)
    if (!is.null(python$rare_shape)) {
      check_gamma("recommended", x, y, python$rare_max_count, python$rare_shape, NULL, python$rare_gamma, t, of)
    }
  })
  # preseqR has no model of a table that is cut off, and expands the largest count.
  if (!is.finite(most) && max(x) > 1 && max(x) <= 1e7) check_preseq(x, y, t, python, of)
  if (sum(y) + beyond > 2e6 || n > 2^31 - 1) {
    against("iNEXT::ChaoRichness", not_run("chao1", "iNEXT and vegan need a vector with a count for each species."))
  } else {
    # These use only the rare species and the totals, so any common counts with the right sum will do.
    spare <- n - sum(x * y)
    extra <- options$species_beyond
    common <- if (extra) spare %/% extra + (seq_len(extra) <= spare %% extra)
    counts <- c(rep(x, y), common)
    if (sum(counts) == n) check_richness(counts, most, python, fit$se, options$level)
  }
  if (!is.null(fit$curves$good_turing)) {
    against("base R: simple Good-Turing, with stats::lm", {
      r <- simple_good_turing(x[x <= most], y[x <= most])
      agree("adjusted_count", fit$curves$good_turing$adjusted_count, r, 1e-8, "rounding", scale = r + 1e-290)
    })
  }
}

check_series <- function(x, y, t, n, most, beyond, euler_terms, of) {
  reached <- function(terms, chance) pbinom(x - 1, min(terms, most), chance, lower.tail = FALSE)
  weights <- list(
    good_toulmin = function(t) rep(1, length(x)),
    efron_thisted = function(t) reached(euler_terms, 1 / (1 + t)),
    orlitsky_suresh_wu = function(t) {
      if (t <= 1) rep(1, length(x)) else reached(ceiling(log(n * t^2 / (t - 1), 3) / 2), 2 / (2 + t))
    }
  )
  for (name in names(weights)) {
    r <- vapply(t, function(t) {
      weight <- weights[[name]](t)
      term <- ifelse(weight > 0, -(-t)^x * weight, 0)
      plain <- name == "good_toulmin" || (name == "orlitsky_suresh_wu" && t <= 1)
      cut_off <- if (plain && beyond) beyond * t^(2 * most + 2) else 0
      c(sum(term * y), sqrt(sum(term^2 * y) + cut_off), sum(abs(term) * y) + 1e-290)
    }, numeric(3))
    finite <- is.finite(r[2, ])
    if (!any(finite)) next
    agree("new_species", of(name)[finite], r[1, finite], 1e-9, "rounding in an alternating sum", r[3, finite], name)
    agree("se", of(name, "se")[finite], r[2, finite], 1e-9, "rounding", r[2, finite] + 1e-140, name)
  }
}

# Give the scale or gamma = scale / (1 + scale). Only a model that is given gamma may take it above 1.
check_gamma <- function(name, x, y, most, shape, scale, gamma, t, of) {
  y <- y[x <= most]
  x <- x[x <= most]
  ceiling <- if (is.null(gamma)) 1 else 100
  log_likelihood <- function(shape, logit) {
    log_gamma <- log(ceiling) + plogis(logit, log.p = TRUE)
    weight <- function(x) -lbeta(x, 1 + shape) - log(x) - log(x + shape) + x * log_gamma
    log_total <- if (is.finite(most)) {
      every <- weight(seq_len(most))
      max(every) + log(sum(exp(every - max(every))))
    } else {
      power <- -shape * plogis(-logit, log.p = TRUE)
      log(-expm1(-abs(power)) / abs(shape)) + max(power, 0)
    }
    sum(y * (weight(x) - log_total))
  }
  if (is.null(gamma)) gamma <- scale / (1 + scale) else scale <- gamma / max(ceiling - gamma, 1e-14)
  loss <- function(at) {
    value <- if (at[1] < -9 || at[1] > 14 || abs(at[2]) > 36) NA else -log_likelihood(expm1(at[1]), at[2])
    if (is.finite(value)) value else 1e300
  }
  best <- optim(c(0.5, log(sum(x * y) / sum(y) / ceiling)), loss, control = list(reltol = 1e-12, maxit = 2000))
  no_worse(
    paste(name, "log-likelihood"), log_likelihood(shape, log(scale)), -best$value,
    1e-6 + 1e-12 * sum(y * (1 + log(x)) * pmin(x, 1 + abs(shape))), "rounding in a sum over species"
  )
  r <- sum(y[x == 1]) * -expm1(-shape * log1p(gamma * t)) / (gamma * shape)
  agree("new_species", of(name), r, 1e-9, "rounding, at one shape and scale", r + 1e-290, name)
}

check_preseq <- function(x, y, t, python, of) {
  table <- cbind(x, y)
  against("preseqR::fisher.rSAC", {
    agree("fisher_alpha", python$fisher_alpha, preseqR::fisher.alpha(table), 1e-3, "preseqR's root is good to 1e-4")
    r <- preseqR::fisher.rSAC(table)(1 + t)
    agree("fisher_log_series", of("fisher_log_series") + sum(y), r, 1e-3, "preseqR integrates numerically")
  })
  against("preseqR::preseqR.ztnb.em", {
    if (python$shape <= 0 || python$shape > 1e4) {
      not_run("log-likelihood", "preseqR's negative binomial needs a positive, finite shape.")
    } else {
      r <- preseqR::preseqR.ztnb.em(table)
      score <- function(size, mu) {
        sum(y * (dnbinom(x, size, mu = mu, log = TRUE) - pnbinom(0, size, mu = mu, lower.tail = FALSE, log.p = TRUE)))
      }
      no_worse(
        "log-likelihood", score(python$shape, python$shape * python$scale), score(r$size, r$mu),
        1e-6 + 1e-11 * sum(y), "rounding in a sum over species"
      )
    }
  })
}

check_richness <- function(counts, most, python, se, level) {
  against("iNEXT::ChaoRichness", {
    r <- iNEXT::ChaoRichness(counts, conf = level)
    rounded <- function(name, python, r) agree(name, python, r, 6e-4, "iNEXT rounds to 3 places", scale = 1)
    rounded("chao1", python$chao1, r[[2]])
    rounded("chao1 se", se$chao1, r[[3]])
    # With no singleton iNEXT's lower limit can be above its estimate.
    rounded("chao1 interval", c(python$chao1_lower, python$chao1_upper), c(min(r[[4]], r[[2]]), r[[5]]))
  })
  against("iNEXT::DataInfo", {
    agree("coverage", python$coverage, iNEXT::DataInfo(counts)$SC, 6e-5, "iNEXT rounds to 4 places", scale = 1)
  })
  if (most >= 10 && any(counts > 1 & counts <= 10)) {
    against("vegan::estimateR", agree("ace", python$ace, vegan::estimateR(counts)[["S.ACE"]], 1e-10, "rounding"))
  }
}

simple_good_turing <- function(x, y) {
  k <- length(x)
  spread <- y / ((c(x[-1], 2 * x[k] - x[k - 1]) - c(0, x[-k])) / 2)
  slope <- coef(lm(log(spread) ~ log(x / x[1])))[[2]]
  adjusted <- x * exp((slope + 1) * log1p(1 / x))
  for (i in seq_len(k - 1)) {
    turing <- (x[i] + 1) * y[i + 1] / y[i]
    if (x[i + 1] > x[i] + 1 || abs(turing - adjusted[i]) <= 1.96 * turing * sqrt(1 / y[i] + 1 / y[i + 1])) break
    adjusted[i] <- turing
  }
  adjusted
}
