# What the references for the gamma, beta and normal priors share.
#
# A `model` has `link`, the row-wise `log_density(level, dispersion)`, a typical `level` and `dispersion`
# to start from, the `unit` of the level, and `rounding`: how large the log density's cancelling terms are.
# Its `errors` are Python's standard errors of the log dispersion and of the level.
# An estimate is a list of `coefficients` (the level at the covariates' means, then slopes) and `dispersion`.

# Ones, then the terms that R finds independent, centred and in units of their spread.
design_of <- function(data) {
  terms <- Filter(function(values) diff(range(values)) > 0, data$covariates)
  centre <- vapply(terms, weighted.mean, 0, data$frequency)
  spread <- vapply(terms, sd, 0)
  x <- do.call(cbind, c(list(rep(1, length(data$frequency))), Map(function(v, m, s) (v - m) / s, terms, centre, spread)))
  decomposition <- qr(x * sqrt(data$frequency), tol = 1e-5)
  kept <- sort(decomposition$pivot[seq_len(decomposition$rank)])
  list(x = x[, kept, drop = FALSE], centre = centre[kept[-1] - 1], spread = spread[kept[-1] - 1])
}

# Score Python's reported numbers, then compare them with each peer's. A peer is a function of the design.
check_optimum <- function(model, data, fit, dispersion, peers) {
  design <- design_of(data)
  names <- sprintf("coef:%s", names(design$spread))
  score <- function(estimate) {
    sum(data$frequency * model$log_density(drop(design$x %*% estimate$coefficients), estimate$dispersion))
  }
  slopes <- vapply(names, function(name) c(fit$parameters[[name]], NA)[1], 0)
  python <- list(
    coefficients = c(model$link(fit$parameters$prior_mean), slopes * design$spread), dispersion = dispersion
  )
  slack <- 1e-6 + sum(data$frequency * (1e-11 + 1e-13 * model$rounding))
  converged <- "Rounding in a sum of cancelling terms, and the optimisers' last step."
  errors <- c(model$errors, unlist(fit$se[names]) * design$spread)
  # A coefficient with no finite estimate is wherever each optimiser happened to stop.
  finite <- isTRUE(all(errors[-1] < 3 * model$unit))

  # In these coordinates the likelihood is smooth and of unit scale.
  unpack <- function(p) list(coefficients = p[-1] * model$unit, dispersion = exp(p[1]))
  pack <- function(estimate) c(log(estimate$dispersion), estimate$coefficients / model$unit)
  loss <- function(p) -score(unpack(p))

  against("base R: marginal likelihood", {
    agree("log_likelihood", fit$log_likelihood, score(python), slack, converged, 1)
    start <- pack(list(coefficients = c(model$level, 0 * slopes), dispersion = model$dispersion))
    limits <- c(25, rep(Inf, length(start) - 1))
    found <- nlminb(start, loss, lower = start - limits, upper = start + limits)
    no_worse("optimum", score(python), -found$objective, slack, converged)

    # Differences over a hundredth of a standard error give the curvature, unless rounding swamps them.
    if (fit$status == "ok" && finite && slack < 1e-5 && errors[1] < 1 && length(errors) <= 12) {
      steps <- errors / c(1, rep(model$unit, length(errors) - 1))
      hessian <- optimHess(0 * steps, function(p) loss(pack(python) + p * steps), control = list(ndeps = 0 * steps + 0.01))
      if (rcond(hessian) > 1e-2) {
        agree("standard errors", errors, sqrt(diag(solve(hessian))) * errors, 0.01, "R's are by finite differences.")
      }
    }
  })

  for (reference in names(peers)) against(reference, {
    r <- peers[[reference]](design$x)
    if (is.character(r)) {
      not_run("fit", r)
    } else {
      no_worse("optimum", score(python), score(r), slack, converged)
      if (finite && abs(score(python) - score(r)) < 1e-4) {
        near <- "In standard errors: R stops within 1e-4 of the maximum, which is 0.015 of one."
        tolerance <- 0.02 + sqrt(2 * slack)
        agree("level and coefficients", python$coefficients, r$coefficients, tolerance, near, errors[-1])
        if (fit$status == "ok" && errors[1] < 1) {
          agree("log dispersion", log(dispersion), log(r$dispersion), tolerance, near, errors[1])
        }
      }
    }
  })
}

# The level of each row's prior, from the reported numbers.
row_levels <- function(link, data, fit, used) {
  level <- rep(link(fit$parameters$prior_mean), length(data$frequency))
  for (term in names(data$covariates)) {
    values <- data$covariates[[term]]
    level <- level + c(fit$parameters[[paste0("coef:", term)]], 0)[1] * (values - weighted.mean(values[used], data$frequency[used]))
  }
  level
}

# The posterior mean as a credibility formula: a blend of the row's own value and its prior's mean.
check_rows <- function(fit, credibility, raw, prior_mean, size = NULL) {
  against("base R: credibility formula", {
    rounding <- "Closed forms at the same prior: only rounding differs."
    own <- ifelse(credibility > 0, credibility * raw, 0)
    mean <- own + (1 - credibility) * prior_mean
    scale <- abs(own) + abs(prior_mean) + 1e-6 * max(abs(prior_mean))
    agree("credibility", fit$columns$credibility, credibility, 1e-9, rounding, 1)
    agree("post_mean", fit$columns$post_mean, mean, 1e-8, rounding, scale)
    if (!is.null(size)) agree("predicted_count", fit$columns$predicted_count, mean * size, 1e-8, rounding, scale * size)
  })
}
