# Tests given as p, as z, or as an estimate with its se and df: for p_adjust.R, q_value.R and local_fdr.R.
# These methods get one row for each test.

test_statistic <- function(data) if (is.null(data[["z"]])) data[["estimate"]] / data[["se"]] else data[["z"]]

null_cdf <- function(x, data) if (is.null(data[["df"]])) pnorm(x) else pt(x, data[["df"]])

p_values <- function(data, alternative) {
  if (!is.null(data[["p"]])) {
    return(data[["p"]])
  }
  x <- test_statistic(data)
  switch(alternative,
    "two-sided" = 2 * null_cdf(-abs(x), data),
    greater = null_cdf(-x, data),
    less = null_cdf(x, data)
  )
}

z_values <- function(data, alternative) {
  finite_quantile <- function(tail) qnorm(pmin(pmax(tail, 2^-1074), 1 - 2^-53))
  if (!is.null(data[["p"]])) {
    return(switch(alternative,
      "two-sided" = -finite_quantile(data[["p"]] / 2),
      greater = -finite_quantile(data[["p"]]),
      less = finite_quantile(data[["p"]])
    ))
  }
  x <- test_statistic(data)
  if (is.null(data[["df"]])) x else -sign(x) * finite_quantile(null_cdf(-abs(x), data))
}

check_derived <- function(name, fit, r, scale) {
  if (!is.null(fit$columns[[name]])) against("stats::pt, stats::pnorm", agree(name, fit$columns[[name]], r, 1e-9, "two libraries' tail areas", scale))
}

check_discoveries <- function(fit, rate, options) {
  against("base R: the chosen rate", agree("discovery", fit$columns$discovery, rate <= options$fdr, 0, "True or false, from the published rates.", 1))
}
