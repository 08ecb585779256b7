# Robbins' formula, its standard error and its monotone version, in base R.

max_rows <- 1e6

# Weighted isotonic regression, by pooling adjacent violators.
increasing <- function(values, weights) {
  sizes <- rep(1, length(values))
  last <- 0
  for (i in seq_along(values)) {
    last <- last + 1
    values[last] <- values[i]
    weights[last] <- weights[i]
    sizes[last] <- 1
    while (last > 1 && values[last - 1] > values[last]) {
      pair <- last - 1:0
      last <- last - 1
      values[last] <- weighted.mean(values[pair], weights[pair])
      weights[last] <- sum(weights[pair])
      sizes[last] <- sum(sizes[pair])
    }
  }
  rep(values[1:last], sizes[1:last])
}

check <- function(data, options, fit) {
  against("base R: Robbins' formula", {
    rounding <- "A closed form: only rounding differs."
    exposure <- if (is.null(data$exposure)) 1 else data$exposure[1]
    x <- sort(unique(data$count))
    row <- match(data$count, x)
    y <- c(rowsum(data$frequency, row))
    y_next <- y[match(x + 1, x)]
    known <- y > 0 & !is.na(y_next) & y_next > 0
    mean <- ifelse(known, (x + 1) * y_next / y / exposure, NA)
    agree("prior_mean", fit$parameters$prior_mean, weighted.mean(x, y) / exposure, 1e-11, rounding)
    agree("post_mean", fit$columns$post_mean, mean[row], 1e-11, rounding)
    agree("post_mean_se", fit$columns$post_mean_se, (mean * sqrt(1 / y + 1 / y_next))[row], 1e-11, rounding)
    if (any(known)) {
      level <- increasing(mean[known], y[known])
      monotone <- if (length(level) == 1) rep(level, length(x)) else approx(x[known], level, x, rule = 2)$y
      agree("post_mean_monotone", fit$columns$post_mean_monotone, monotone[row], 1e-11, rounding)
    }
  })
}
