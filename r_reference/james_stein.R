# James-Stein shrinkage and Stein's unbiased risk estimate, in base R.

max_rows <- 1e6

as_normal <- function(data, arcsine) {
  if (!is.null(data$z)) return(list(x = data$z, se = rep(1, length(data$z))))
  if (is.null(data$trials)) return(list(x = data$estimate, se = data$se))
  x <- data$successes / pmax(data$trials, 1)
  if (arcsine) return(list(x = asin(sqrt(x)), se = 0.5 / sqrt(data$trials)))
  trials <- sum(data$frequency * data$trials)
  pooled <- sum(data$frequency * data$successes) / trials
  list(x = x, se = sqrt((if (pooled %in% 0:1) 0.5 / trials else pooled * (1 - pooled)) / data$trials))
}

check <- function(data, options, fit) {
  against("base R: James-Stein", {
    rounding <- "A closed form: only rounding differs."
    rows <- as_normal(data, options$arcsine)
    seen <- is.finite(rows$se)
    units <- data$frequency * seen
    n <- sum(units)
    target <- options$target
    leverage <- 0
    if (is.null(target)) {
      leverage <- (min(rows$se) / rows$se)^2 / sum(units * (min(rows$se) / rows$se)^2)
      target <- rows$x[which.max(units)] + sum(units * leverage * (rows$x - rows$x[which.max(units)]))
    } else if (options$arcsine) {
      target <- asin(sqrt(target))
    }
    z <- (rows$x - target) / rows$se
    squares <- sum(units * z^2)
    top <- if (options$variant == "maximum_likelihood") n else max(n - 2 - is.null(options$target), 0)
    free <- squares > 0 && (options$variant == "plain" || top <= squares)
    share <- if (free) top / squares else as.double(top > 0)
    limit <- if (is.null(options$limit)) Inf else options$limit
    move <- pmin(pmax(share * z, -limit), limit)
    divergence <- (abs(move) < limit) * share * (1 - leverage - if (free) 2 * z^2 / squares else 0)

    estimate <- ifelse(seen, rows$x - move * rows$se, target)
    if (options$arcsine) {
      estimate <- sin(pmin(pmax(estimate, 0), pi / 2))^2
    } else if (!is.null(data$trials)) {
      estimate <- pmin(pmax(estimate, 0), 1)
    }
    size <- abs(rows$x) + abs(target) + pmin(rows$se, 1e150 * seen) + !seen
    agree("post_mean", fit$columns$post_mean, estimate, 1e-9, rounding, size)
    cancelling <- "Residuals lose the digits that the estimates have in common."
    agree("shrinkage", fit$parameters$shrinkage, share, 1e-6, cancelling)
    risk <- n + sum(units * (move^2 - 2 * divergence))
    agree("risk", fit$parameters$risk, risk, 1e-6, cancelling, n + abs(risk))
  })
}
