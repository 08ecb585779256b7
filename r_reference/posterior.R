# The published rows of any method with a prior, against Bayes' rule written out in base R.

# For one component: the log density of each observation, and the posterior's mean, variance and cdf.
update_component <- function(family, p, data) {
  exposure <- if (is.null(data$exposure)) 1 else data$exposure
  x <- if (is.null(data$z)) data$estimate else data$z
  se <- if (is.null(data$se)) 1 else data$se
  failures <- data$trials - data$successes
  switch(family,
    atom = list(
      evidence = if (!is.null(data$count)) {
        dpois(data$count, p$at * exposure, log = TRUE)
      } else if (!is.null(data$trials)) {
        dbinom(data$successes, data$trials, p$at, log = TRUE)
      } else {
        dt((x - p$at) / se, if (is.null(data$df)) Inf else data$df, log = TRUE)
      },
      mean = p$at, variance = 0, cdf = function(q) as.double(p$at <= q)
    ),
    normal = {
      variance <- 1 / (1 / p$sd^2 + 1 / se^2)
      mean <- p$mean + variance * (x - p$mean) / se^2
      list(
        evidence = dnorm(x, p$mean, sqrt(p$sd^2 + se^2), log = TRUE),
        mean = mean, variance = variance, cdf = function(q) pnorm(q, mean, sqrt(variance))
      )
    },
    gamma = {
      shape <- p$shape + data$count
      rate <- p$rate + exposure
      list(
        evidence = dnbinom(data$count, size = p$shape, mu = p$shape / p$rate * exposure, log = TRUE),
        mean = shape / rate, variance = shape / rate^2, cdf = function(q) pgamma(q, shape, rate)
      )
    },
    beta = {
      a <- p$alpha + data$successes
      b <- p$beta + failures
      list(
        evidence = lbeta(a, b) - lbeta(p$alpha, p$beta),
        mean = a / (a + b), variance = a * b / ((a + b)^2 * (a + b + 1)), cdf = function(q) pbeta(q, a, b)
      )
    }
  )
}

# One component's fields, moved to each row's covariates and standard error.
component_for_rows <- function(prior, k, data, fit) {
  p <- lapply(prior[setdiff(names(prior), c("family", "weight"))], `[`, k)
  if (fit$se_power != 0 && !is.null(data$se)) p <- lapply(p, `*`, data$se^fit$se_power)
  model <- fit$regression
  if (is.null(model)) return(p)
  offset <- 0
  for (j in seq_along(model$terms)) {
    offset <- offset + model$coefficients[j] * (data$covariates[[model$terms[j]]] - model$centre[j])
  }
  move <- function(mean) {
    switch(model$link, identity = mean + offset, log = mean * exp(offset), logit = plogis(qlogis(mean) + offset))
  }
  switch(prior$family,
    atom = list(at = move(p$at)),
    normal = list(mean = move(p$mean), sd = p$sd),
    gamma = list(shape = p$shape, rate = p$rate / exp(offset)),
    beta = {
      log_odds <- log(p$alpha / p$beta) + offset
      list(alpha = (p$alpha + p$beta) * plogis(log_odds), beta = (p$alpha + p$beta) * plogis(-log_odds))
    }
  )
}

posterior_of <- function(prior, data, fit) {
  n <- length(data$frequency)
  parts <- lapply(seq_along(prior$weight), function(k) {
    update_component(prior$family, component_for_rows(prior, k, data, fit), data)
  })
  across <- function(f) matrix(vapply(parts, function(part) rep_len(f(part), n), numeric(n)), n)
  joint <- sweep(across(function(part) part$evidence), 2, log(prior$weight), `+`)
  weight <- if (length(parts) == 1) matrix(1, n) else exp(joint - apply(joint, 1, max))
  weight <- weight / rowSums(weight)
  mean <- rowSums(weight * across(function(part) part$mean))
  list(
    mean = mean,
    sd = sqrt(rowSums(weight * across(function(part) part$variance + (part$mean - mean)^2))),
    cdf = function(q) rowSums(weight * across(function(part) part$cdf(q)))
  )
}

check <- function(data, options, fit) {
  closed_form <- function(prior) prior$family %in% c("atom", "normal", "gamma", "beta")
  # Other families are checked by their method's own package.
  if (!closed_form(fit$prior) || is.null(fit$columns$post_mean)) return()
  against("base R: Bayes' rule", {
    rounding <- "Closed forms at the same prior: only rounding differs."
    posterior <- posterior_of(fit$prior, data, fit)
    size <- abs(posterior$mean) + posterior$sd + 1e-6 * max(abs(posterior$mean), na.rm = TRUE)
    agree("published post_mean", fit$columns$post_mean, posterior$mean, 1e-7, rounding, size)
    if (is.null(fit$columns$post_sd)) return()
    if (!is.null(fit$averaged)) {
      # With covariates the averaged prior also carries each row's leverage, which has no formula here.
      posterior <- if (is.null(fit$regression) && closed_form(fit$averaged)) posterior_of(fit$averaged, data, fit)
    }
    if (is.null(posterior)) {
      not_run("published post_sd", "The adjusted posterior has no closed form here; the plug-in one is checked.")
    } else {
      agree("published post_sd", fit$columns$post_sd, posterior$sd, 1e-7, rounding, size + posterior$sd)
      tail <- (1 - options$level) / 2
      for (end in intersect(c("post_lower", "post_upper"), names(fit$columns))) {
        at <- fit$columns[[end]]
        wanted <- if (end == "post_lower") tail else 1 - tail
        # At a point mass the cdf jumps over the level, so look to both sides.
        nudge <- 1e-9 * abs(at) + 1e-12 * size + 1e-300
        reached <- pmin(pmax(wanted, posterior$cdf(at - nudge)), posterior$cdf(at + nudge))
        free <- which(at != fit$columns$post_mean) # else the interval was stretched to hold the mean
        if (length(free)) {
          agree(
            paste("probability below published", end), rep(wanted, length(free)), reached[free], 1e-6,
            "Quantiles are found by iteration; this is absolute, in probability.", 1
          )
        }
      }
      if (!is.null(options$threshold)) {
        agree("published prob_above", fit$columns$prob_above, 1 - posterior$cdf(options$threshold), 1e-7, rounding, 1)
      }
    }
  })
}
