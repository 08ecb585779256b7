# The beta-binomial fit, against VGAM and the likelihood in base R.

source("conjugate.R", local = TRUE)

max_rows <- 3000

check <- function(data, options, fit) {
  used <- data$frequency > 0 & data$trials > 0
  p <- fit$parameters$prior_mean
  two_points <- fit$prior$family == "beta" && is.null(fit$parameters$alpha)
  strength <- if (two_points) 0 else (fit$parameters$alpha %||% Inf) + (fit$parameters$beta %||% Inf)
  mean <- plogis(row_levels(qlogis, data, fit, used))
  credibility <- ifelse(data$trials > 0, data$trials / (data$trials + strength), 0)
  check_rows(fit, credibility, data$successes / data$trials, mean, data$trials)

  data <- keep_rows(data, used)
  won <- data$successes
  trials <- data$trials
  lost <- trials - won
  if (two_points || p %in% 0:1) {
    return(against("base R: marginal likelihood", {
      share <- weighted.mean(won > 0, data$frequency)
      limit <- sum(data$frequency * dbinom(won > 0, 1, share, log = TRUE))
      closed <- "With no mixed row, each unit is one Bernoulli trial: only rounding differs."
      agree("prior_mean", p, share, 1e-12, closed, 1)
      agree("log_likelihood", fit$log_likelihood, limit, 1e-12, closed, 1 + abs(limit))
    }))
  }
  model <- list(
    link = qlogis, unit = 1, dispersion = 0.1, rounding = trials * log1p(trials),
    level = qlogis(sum(data$frequency * won) / sum(data$frequency * trials)),
    errors = c(NA, fit$se$prior_mean / (p * (1 - p))),
    log_density = function(level, dispersion) {
      binomial <- lchoose(trials, won) + won * plogis(level, log.p = TRUE) + lost * plogis(-level, log.p = TRUE)
      if (dispersion == 0) return(binomial)
      binomial + log_rising(plogis(level) / dispersion, won) + log_rising(plogis(-level) / dispersion, lost) -
        log_rising(1 / dispersion, trials)
    }
  )
  if (is.finite(strength)) {
    # var(log(alpha + beta)), from the variances of log(alpha), log(beta) and their difference, the level.
    relative <- c(fit$se$alpha / fit$parameters$alpha, fit$se$beta / fit$parameters$beta)
    model$errors[1] <- sqrt(sum(c(p, 1 - p) * relative^2) - p * (1 - p) * model$errors[2]^2)
  }
  # VGAM's correlation has a logit link, so it cannot reach the boundary. Its limit there is glm.
  peers <- if (is.infinite(strength)) {
    list("stats::glm" = function(x) {
      r <- glm.fit(x, won / trials, data$frequency * trials, family = binomial())
      list(coefficients = r$coefficients, dispersion = 0)
    })
  } else {
    list("VGAM::vglm" = function(x) {
      if (sum(data$frequency * trials) > 1e6 || sum(data$frequency) * ncol(x)^2 > 1e6 || sum(data$frequency) > 3e4) {
        return("VGAM takes a row for each unit and sums over its possible counts: too slow here.")
      }
      rows <- expand(seq_along(won), data)
      terms <- data.frame(x[rows, -1, drop = FALSE], check.names = FALSE)
      names(terms) <- sprintf("term%d", seq_along(terms))
      formula <- reformulate(c("1", names(terms)), quote(cbind(won, lost)))
      r <- VGAM::vglm(formula, VGAM::betabinomial(zero = 2), cbind(terms, won = won[rows], lost = lost[rows]))
      both <- VGAM::coefvlm(r, matrix.out = TRUE)
      list(coefficients = both[, 1], dispersion = exp(both[1, 2]))
    })
  }
  check_optimum(model, data, fit, 1 / strength, peers)
}
