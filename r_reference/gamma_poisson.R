# The gamma-Poisson fit, against MASS::glm.nb and the negative binomial likelihood in base R.

source("conjugate.R", local = TRUE)

max_rows <- 10000

check <- function(data, options, fit) {
  data$exposure <- data$exposure %||% rep(1, length(data$count))
  used <- data$frequency > 0 & data$exposure > 0
  shape <- fit$parameters$shape %||% Inf
  mean <- exp(row_levels(log, data, fit, used))
  expected <- mean * data$exposure
  check_rows(fit, expected / (expected + shape), data$count / data$exposure, mean, data$exposure)

  data <- keep_rows(data, used)
  count <- data$count
  if (all(count == 0)) {
    return(against("base R: marginal likelihood", {
      agree("log_likelihood", fit$log_likelihood, sum(dpois(count, mean[used], log = TRUE)), 0, "Exactly 0.", 1)
    }))
  }
  model <- list(
    link = log, unit = 1, dispersion = 1, rounding = count * log1p(count),
    level = log(sum(data$frequency * count) / sum(data$frequency * data$exposure)),
    errors = c((fit$se$shape %||% NA) / shape, fit$se$prior_mean / fit$parameters$prior_mean),
    log_density = function(level, dispersion) {
      mu <- exp(level) * data$exposure
      if (dispersion == 0) return(dpois(count, mu, log = TRUE))
      log_rising(1 / dispersion, count) + ifelse(count > 0, count * log(mu), 0) - lgamma(count + 1) -
        (1 / dispersion + count) * log1p(mu * dispersion)
    }
  )
  # At the boundary glm.nb's shape runs off to infinity, or it stops with an error. Its limit is glm.
  peers <- if (fit$status == "boundary") {
    list("stats::glm" = function(x) {
      r <- glm.fit(x, count, data$frequency, offset = log(data$exposure), family = poisson())
      list(coefficients = r$coefficients, dispersion = 0)
    })
  } else {
    list("MASS::glm.nb" = function(x) {
      if (length(x) * ncol(x) > 2e7) return("Too many covariate terms for glm.nb to finish in seconds.")
      r <- MASS::glm.nb(count ~ 0 + x + offset(log(data$exposure)), weights = data$frequency)
      list(coefficients = coef(r), dispersion = 1 / r$theta)
    })
  }
  check_optimum(model, data, fit, 1 / shape, peers)
}
