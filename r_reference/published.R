# Published rows, scored again at the stored model from their own inputs and labels.
#
# `fit` has `model`, the stored form; `labels`, each row's segment; `columns`, as published; and `is_bayesian`.

source("model.R", local = TRUE)

# The least q with cdf(q) >= level, to within `fine`, by bisection from a bracket that is grown about `near`.
# Where the cdf is flat at the level, as between two modes, any point of the flat is as good.
quantile_near <- function(posterior, level, near, fine, flat) {
  near <- ifelse(is.finite(near), near, posterior$mean)
  low <- near - 8 * fine
  high <- near + 8 * fine
  open <- is.finite(near + fine)
  for (turn in 1:20) {
    too_high <- posterior$cdf(ifelse(open, low, NA)) >= level + flat
    too_low <- posterior$cdf(ifelse(open, high, NA)) < level - flat
    open <- (too_high | too_low) %in% TRUE
    if (!any(open)) break
    low[open] <- (near + 8 * (low - near))[open]
    high[open] <- (near + 8 * (high - near))[open]
  }
  narrow <- high - low < 17 * fine
  for (turn in 1:60) {
    open <- (high - low > 2 * fine) %in% TRUE
    if (!any(open)) break
    middle <- (low + high) / 2
    reached <- (posterior$cdf(ifelse(open, middle, NA)) >= level) %in% TRUE
    high[open & reached] <- middle[open & reached]
    low[open & !reached] <- middle[open & !reached]
  }
  ifelse(narrow, pmin(pmax(near, low), high), (low + high) / 2)
}

interval_of <- function(posterior, group, published, mean, level, fine, flat) {
  tail <- (1 - level) / 2
  lower <- quantile_near(posterior, tail, published$post_lower, fine, flat * tail)
  upper <- quantile_near(posterior, 1 - tail, published$post_upper, fine, flat * tail)
  rows <- group$rows
  if (!is.null(group$shape$averaged)) {
    lower <- pmin(lower, mean)
    upper <- pmax(upper, mean)
    if (group$shape$reaches_bounds) {
      # Within the tolerance of the rule's edge, either answer is right.
      reaches <- function(near, far, did) near < 0.01 * far + ifelse(did, 16, -16) * fine
      lower[which(rows$size > 0 & rows$x == 0 & reaches(lower, upper, published$post_lower == 0))] <- 0
      is_full <- rows$kind == "binomial" & rows$size > 0 & rows$x == rows$size
      upper[which(is_full & reaches(1 - upper, 1 - lower, published$post_upper == 1))] <- 1
    }
  }
  list(post_lower = lower, post_upper = upper)
}

# `loss_unit` is the scale on which an expected loss is compared.
decision_of <- function(posterior, loss, published, mean, size, fine, flat) {
  if (identical(loss, "squared")) {
    risk <- posterior$sd^2 + (posterior$mean - mean)^2
    return(list(action = mean, expected_loss = risk, loss_unit = 2 * (size + sqrt(risk)) * size))
  }
  if (identical(loss, "absolute")) loss <- list(under = 1, over = 1)
  if (setequal(names(loss), c("under", "over")) && !any(vapply(loss, is.list, TRUE))) {
    level <- loss$under / (loss$under + loss$over)
    action <- quantile_near(posterior, level, published$action, fine, flat * min(level, 1 - level))
    at <- published$action # the loss of what was published, which is compared with the best above
    over <- at * posterior$cdf(at) - posterior$below(at)
    risk <- loss$over * over + loss$under * (posterior$mean - at + over)
    return(list(action = action, expected_loss = risk, loss_unit = (loss$over + loss$under) * size))
  }
  pieces <- lapply(loss, function(cost) {
    if (!is.list(cost)) cost <- lapply(cost, function(constant) list(constant = constant))
    lapply(if (is.null(names(cost))) cost else list(cost), modifyList, x = list(constant = 0, slope = 0, above = -Inf, up_to = Inf))
  })
  between <- function(f, whole, p) (if (p$up_to == Inf) whole else f(p$up_to)) - if (p$above == -Inf) 0 else f(p$above)
  total <- function(some, f) Reduce(`+`, lapply(some, f), 0 * posterior$mean)
  risks <- do.call(cbind, lapply(pieces, total, function(p) {
    p$constant * between(posterior$cdf, 1, p) + p$slope * between(posterior$below, posterior$mean, p)
  }))
  list(
    expected_loss = apply(risks, 1, min), risk_of_action = risks[cbind(seq_along(mean), match(published$action, names(loss)))],
    loss_unit = total(do.call(c, unname(pieces)), function(p) abs(p$constant) + abs(p$slope) * (abs(mean) + size))
  )
}

credibility_of <- function(prior, rows) {
  m <- mixed_moments(prior$weight, moments_of(prior))
  signal <- if (rows$kind == "normal") m$variance else rows$size * m$variance
  rest <- switch(rows$kind, poisson = m$mean, binomial = pmax(m$mean * (1 - m$mean) - m$variance, 0), normal = noise(rows, 0))
  signal / pmax(signal + rest, 1e-300)
}

signs_of <- function(posterior, null) {
  up_to_zero <- posterior$cdf(0)
  list(lfdr = rowSums(posterior$weight * null), lfsr = pmin(up_to_zero, 1 - up_to_zero + posterior$mass_at(0)))
}

scored <- function(group, published, options, is_bayesian, tolerance) {
  rows <- group$rows
  shape <- group$shape
  default <- fitted_posterior(group)
  prior <- if (is_bayesian) averaged_prior(group) else plugin_prior(group)
  central <- if (is_bayesian || is.null(shape$averaged)) default else bayes_rule(prior, rows)
  mean <- central$mean
  size <- default$sd + 1e-6 * abs(mean) + 1e-9 * if (rows$kind == "normal") pmin(rows$size, max(abs(rows$x))) else 1 / pmax(rows$size, 1)
  size <- size + 1e-300
  fine <- tolerance / 16 * size
  c(
    list(
      size = size, mean_size = size + central$sd, post_mean = mean, post_sd = default$sd, credibility = credibility_of(prior, rows),
      predicted_count = mean * rows$size, count_size = (size + central$sd) * rows$size,
      prob_above = if (!is.null(options$threshold)) 1 - default$cdf(options$threshold)
    ),
    if (!is.null(published$post_lower)) interval_of(default, group, published, mean, options$level, fine, tolerance),
    if (!is.null(published$lfsr)) {
      if (is.null(shape$null)) {
        signs_of(central, !is.na(central$part$at) & !is_bayesian)
      } else {
        signs_of(default, col(default$weight) == shape$null + 1)
      }
    },
    if (!is.null(options$loss)) decision_of(default, options$loss, published, mean, size, fine, tolerance)
  )
}

check <- function(data, options, fit) {
  against("base R: Bayes' rule at the stored model", {
    groups <- groups_of(data, fit$labels, fit$model)
    exact <- list(1e-5, "The same model: rounding, and the error of R's quadrature and of Python's search.")
    default <- if (any(vapply(groups, function(group) !is.null(group$shape$averaged), TRUE))) {
      list(5e-3, "The same draws. On a long table Python interpolates between rows, to about 2e-3.")
    } else {
      exact
    }
    if (!is.null(data[["df"]]) && any(vapply(groups, function(group) identical(group$shape$averaged$family, "normal"), TRUE))) {
      default <- list(0.03, "The same draws. Python integrates a t error's scale on 12 nodes, to about 1e-2.")
    }
    central <- if (fit$is_bayesian) default else exact
    r <- over_groups(groups, function(group) {
      scored(group, keep_rows(fit$columns, group$index), options, fit$is_bayesian, default[[1]])
    })
    compare <- function(name, rule, scale, unit, python = fit$columns[[name]], found = r[[name]]) {
      if (!is.null(fit$columns[[name]])) agree(name, python, found, rule[[1]], paste(rule[[2]], unit), scale)
    }
    sds <- "In posterior sds."
    compare("post_mean", central, r$mean_size, sds)
    compare("predicted_count", central, r$count_size, sds)
    compare("credibility", central, 1, "Absolute.")
    for (name in c("post_sd", "post_lower", "post_upper")) compare(name, default, r$size, sds)
    for (name in c("prob_above", "lfdr", "lfsr")) compare(name, default, 1, "Absolute.")
    if (!is.null(options$loss)) {
      compare("expected_loss", default, r$loss_unit, "Relative to the costs.")
      if (is.null(r$risk_of_action)) {
        compare("action", default, r$mean_size, sds)
      } else {
        compare("action", default, r$loss_unit, "The action's loss against the least, relative to the costs.", r$risk_of_action, r$expected_loss)
      }
    }
  })
}
