source("significance.R", local = TRUE)

max_rows <- 1e6

check <- function(data, options, fit) {
  p <- p_values(data, options$alternative)
  check_derived("p", fit, p, p + 1e-290)
  check_discoveries(fit, fit$columns$q_value, options)
  n <- if (is.null(options$n_tests)) length(p) else options$n_tests
  against("base R: Storey's pi0, with stats::smooth.spline", {
    agree(
      "pi0", fit$parameters$pi0, storey(p, n, options), 1e-3,
      "smooth.spline rounds its penalty's constants, and meets its degrees of freedom to about 1e-4", scale = 1
    )
  })
  against("stats::p.adjust", {
    r <- fit$parameters$pi0 * p.adjust(p, "BH", n)
    agree("q_value", fit$columns$q_value, r, 1e-9, "two libraries' tail areas, at one pi0", scale = r + 1e-280)
  })
}

storey <- function(p, n, options) {
  if (!is.null(options$pi0)) {
    return(options$pi0)
  }
  cutoffs <- if (is.null(options$cutoff)) 1:19 / 20 else options$cutoff
  raw <- vapply(cutoffs, function(at) mean(p >= at) / (1 - at), 0)
  if (n > length(p) || n < 100 || min(raw) == 0) {
    return(1)
  }
  pi0 <- if (length(raw) == 1) raw else smooth.spline(cutoffs, raw, df = 3)$y[19]
  if (pi0 > 0) min(pi0, 1) else 1
}
