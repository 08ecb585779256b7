# Bayes' rule with a given prior. Named states are updated one observation at a time; the evidence of a
# number is likelihood x prior / posterior, from R's own densities.

max_rows <- 2000
rounding <- "The same arithmetic in another order: only rounding differs."

check_states <- function(data, options, fit) {
  states <- names(options$likelihood)
  listed <- unique(unlist(lapply(options$likelihood, names)))
  chance <- function(seen) vapply(options$likelihood, function(given) c(given[[seen]], 0)[1], 0)
  start <- if (length(options$prior)) unlist(options$prior)[states] else rep(1, length(states))
  start <- list(log_belief = log(start / sum(start)), evidence = 0)
  observed <- matrix(data$observed, length(data$frequency))
  posterior <- matrix(NA_real_, nrow(observed), length(states))
  evidence <- rep(NA_real_, nrow(observed))
  now <- start
  for (i in which(apply(observed, 1, function(row) all(row %in% listed)))) {
    times <- if (options$sequential) data$frequency[i] else 1
    if (!options$sequential) now <- start
    for (seen in observed[i, times > 0]) {
      if (now$evidence == -Inf) break
      joint <- now$log_belief + times * log(chance(seen))
      total <- if (all(joint == -Inf)) -Inf else max(joint) + log(sum(exp(joint - max(joint))))
      now <- list(log_belief = joint - total, evidence = now$evidence + total)
    }
    posterior[i, ] <- exp(now$log_belief)
    evidence[i] <- now$evidence
  }
  for (k in seq_along(states)) {
    agree(paste0("prob_", states[k]), fit$columns[[paste0("prob_", states[k])]], posterior[, k], 1e-8, rounding, 1)
  }
  # Choices may tie, so it is the value at Python's choice that must be the best.
  at <- function(values, chosen, names) values[cbind(seq_len(nrow(values)), match(chosen, names))]
  agree("post_state", at(posterior, fit$columns$post_state, states), apply(posterior, 1, max), 1e-8, rounding, 1)
  agree("log_evidence", fit$columns$log_evidence, evidence, 1e-9, rounding, 1 + abs(evidence))
  if (length(options$actions)) {
    losses <- posterior %*% sapply(options$actions, function(loss) unlist(loss)[states])
    size <- max(abs(unlist(options$actions)))
    agree("expected_loss", fit$columns$expected_loss, apply(losses, 1, min), 1e-8, rounding, size)
    agree("action", at(losses, fit$columns$action, names(options$actions)), apply(losses, 1, min), 1e-8, rounding, size)
  }
}

check_numbers <- function(data, options, fit) {
  p <- options$prior
  exposure <- if (is.null(data$exposure)) 1 else data$exposure
  x <- if (is.null(data$z)) data$estimate else data$z
  se <- if (is.null(data$se)) 1 else data$se
  likelihood <- function(theta) {
    if (!is.null(data$count)) return(dpois(data$count, theta * exposure, log = TRUE))
    if (!is.null(data$trials)) return(dbinom(data$successes, data$trials, theta, log = TRUE))
    dt((x - theta) / se, if (is.null(data$df)) Inf else data$df, log = TRUE) - log(se)
  }
  if (!is.null(p$at)) {
    weight <- if (is.null(p$weight)) rep(1, length(p$at)) else p$weight
    at <- sort(unique(p$at))
    weight <- rowsum(weight, match(p$at, at))[, 1] / sum(weight)
    joint <- sweep(matrix(sapply(at, likelihood), ncol = length(at)), 2, log(weight), `+`)
    peak <- apply(joint, 1, max)
    evidence <- ifelse(peak == -Inf, -Inf, peak + log(rowSums(exp(joint - peak))))
    # Points may tie, so it is the height at Python's mode that must be the greatest.
    height <- joint[cbind(seq_along(peak), match(fit$columns$post_mode, at))]
    agree("post_mode", height, ifelse(peak == -Inf, NA, peak), 1e-9, rounding, 1 + abs(peak))
  } else {
    if (!is.null(p$shape)) {
      a <- p$shape + data$count
      b <- p$rate + exposure
      centre <- a / b
      ratio <- dgamma(centre, p$shape, p$rate, log = TRUE) - dgamma(centre, a, b, log = TRUE)
      mode <- pmax(a - 1, 0) / b
    } else if (!is.null(p$alpha)) {
      a <- p$alpha + data$successes
      b <- p$beta + (data$trials - data$successes)
      centre <- a / (a + b)
      ratio <- dbeta(centre, p$alpha, p$beta, log = TRUE) - dbeta(centre, a, b, log = TRUE)
      mode <- ifelse(a > 1 & b > 1, (a - 1) / (a + b - 2), ifelse(a == b | pmax(a, b) < 1, NA, as.double(a > b)))
    } else {
      variance <- 1 / (1 / p$sd^2 + 1 / se^2)
      centre <- mode <- variance * (p$mean / p$sd^2 + x / se^2)
      ratio <- dnorm(centre, p$mean, p$sd, log = TRUE) - dnorm(0, 0, sqrt(variance), log = TRUE)
    }
    evidence <- likelihood(centre) + ratio
    agree("post_mode", fit$columns$post_mode, mode, 1e-9, rounding, abs(mode) + fit$columns$post_sd)
  }
  large <- 1 + abs(evidence) + 1e-6 * max(0, data$count, data$trials)
  agree("log_evidence", fit$columns$log_evidence, evidence, 1e-7, "Log gammas of large counts cancel.", large)
}

check <- function(data, options, fit) {
  against("base R: Bayes' rule", (if (is.null(data$observed)) check_numbers else check_states)(data, options, fit))
}
