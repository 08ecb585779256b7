# The normal prior, against metafor's random-effects model and the likelihood in base R.

source("conjugate.R", local = TRUE)

max_rows <- 500 # metafor builds matrices of rows by rows

check <- function(data, options, fit) {
  data$estimate <- data$estimate %||% data$z
  data$se <- data$se %||% rep(1, length(data$estimate))
  used <- data$frequency > 0
  variance <- fit$parameters$prior_sd^2
  check_rows(fit, variance / (variance + data$se^2), data$estimate, row_levels(identity, data, fit, used))

  # R's optimisers have absolute tolerances, so they get the estimates about their median.
  data <- keep_rows(data, used)
  origin <- median(data$estimate)
  y <- data$estimate - origin
  unit <- sqrt(mean(y^2) + median(data$se)^2)
  model <- list(
    link = function(mean) mean - origin, unit = unit, level = 0, dispersion = unit^2,
    rounding = abs(data$estimate) / sqrt(variance + data$se^2) / 10,
    errors = c(2 * fit$se$prior_sd / fit$parameters$prior_sd, fit$se$prior_mean),
    log_density = function(level, dispersion) dnorm(y, level, sqrt(dispersion + data$se^2), log = TRUE)
  )
  peers <- list("metafor::rma" = function(x) {
    if (sum(data$frequency) > 2 * max_rows) return("metafor takes a row for each unit: too slow here.")
    if (sum(data$frequency) <= ncol(x)) return("metafor needs more units than coefficients.")
    rows <- expand(seq_along(y), data)
    r <- metafor::rma(
      y[rows] / unit, sei = data$se[rows] / unit, mods = x[rows, , drop = FALSE], intercept = FALSE,
      method = "ML", control = list(threshold = 1e-10, maxiter = 1000, stepadj = 0.5)
    )
    list(coefficients = drop(r$beta) * unit, dispersion = r$tau2 * unit^2)
  })
  check_optimum(model, data, fit, variance, peers)
}
