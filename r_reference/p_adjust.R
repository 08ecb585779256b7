source("significance.R", local = TRUE)

max_rows <- 1e6

check <- function(data, options, fit) {
  p <- p_values(data, options$alternative)
  check_derived("p", fit, p, p + 1e-290)
  check_discoveries(fit, fit$columns$p_adjusted, options)
  p <- fit$columns[["p"]] %||% p
  n <- if (is.null(options$n_tests)) length(p) else options$n_tests
  python <- fit$columns$p_adjusted
  if (options$adjust == "hommel" && n > 1e4) {
    against("base R: Hommel's definition", {
      rows <- order(p)[unique(round(length(p)^seq(0, 1, length.out = 10)))]
      r <- vapply(p[rows], hommel_by_bisection, 0, sort(p), n)
      agree("p_adjusted", python[rows], r, 1e-12, "rounding; at ten ranks, as p.adjust is quadratic", scale = 1)
    })
  } else if (options$adjust == "BY" && n > 5e7) {
    against("stats::p.adjust", not_run("p_adjusted", "p.adjust would hold a vector of length n_tests."))
  } else {
    against("stats::p.adjust", {
      agree("p_adjusted", python, p.adjust(p, options$adjust, n), 1e-12, "rounding", scale = 1)
    })
  }
}

# The largest over m of min(m p, Simes' p-value for the m largest of n). Tests not given have p = 1.
hommel_by_bisection <- function(p, ascending, n) {
  simes <- function(m) {
    given <- utils::tail(ascending, max(m - (n - length(ascending)), 0))
    min(1, m * given / seq_along(given))
  }
  low <- 1
  high <- n
  while (high - low > 1) {
    middle <- (low + high) %/% 2
    if (middle * p <= simes(middle)) low <- middle else high <- middle
  }
  max(min(low * p, simes(low)), min(high * p, simes(high)))
}
