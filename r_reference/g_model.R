# g-modelling, against deconvolveR. It is handed the likelihood matrix, which lets it take exposure,
# unequal standard errors and frequencies, and keeps it from binning or dropping any row.

max_rows <- 1500

# A row for each observation and a column for each grid point.
log_likelihoods <- function(data, theta, truncated) {
  vapply(theta, function(t) {
    if (!is.null(data$count)) {
      mean <- t * data$exposure
      dpois(data$count, mean, log = TRUE) - if (truncated) log(-expm1(-mean)) else 0
    } else if (!is.null(data$trials)) {
      dbinom(data$successes, data$trials, t, log = TRUE)
    } else if (is.null(data$z)) {
      dnorm(data$estimate, t, data$se, log = TRUE)
    } else {
      dnorm(data$z, t, log = TRUE)
    }
  }, data$frequency) |> matrix(ncol = length(theta))
}

informative_rows <- function(data, options) {
  if (!is.null(data$count) && is.null(data$exposure)) data$exposure <- rep(1, length(data$count))
  kept <- data$frequency > 0
  for (size in data[intersect(c("exposure", "trials"), names(data))]) kept <- kept & size > 0
  if (!is.null(options$max_count)) kept <- kept & data$count <= options$max_count
  lapply(data, `[`, kept)
}

check_basis <- function(Q, theta, options) {
  degree <- if (is.null(options$degree)) 5 else options$degree
  is_spline <- options$basis == "spline"
  against(if (is_spline) "splines::ns" else "stats::poly", {
    own <- if (is_spline) splines::ns(theta, degree) else poly(theta / max(abs(theta)), degree)
    own <- scale(own) / sqrt(length(theta) - 1)
    agree("basis", Q[, ncol(Q) - degree + seq_len(degree)], own, 1e-6, "A QR factorisation's rounding.", 1)
  })
}

check <- function(data, options, fit) {
  data <- informative_rows(data, options)
  prior <- fit$curves$prior
  theta <- prior$theta
  Q <- matrix(fit$curves$basis$q, length(theta))
  alpha <- unlist(fit$parameters[paste0("coefficient_", seq_len(ncol(Q)))], use.names = FALSE)
  named_basis <- is.character(options$basis)
  if (named_basis && length(options$grid) == length(theta)) check_basis(Q, theta, options)

  rounding <- "The same formula at the same coefficients: only rounding differs."
  log_p <- log_likelihoods(data, theta, options$zero_truncated)
  peak <- apply(log_p, 1, max)
  P <- exp(log_p - peak)
  y <- data$frequency
  g_at <- function(a) proportions(exp(c(Q %*% a) - max(Q %*% a)))
  log_likelihood <- function(a) sum(y * (log(P %*% g_at(a)) + peak))
  objective <- function(a) options$penalty * sqrt(sum(a^2)) - log_likelihood(a)
  size <- 1 + abs(objective(alpha))
  against("base R: the penalised likelihood", {
    agree("g", prior$g, g_at(alpha), 1e-8, rounding, max(prior$g))
    agree("log_likelihood", fit$log_likelihood, log_likelihood(alpha), 1e-7, rounding, size)
    agree("objective", fit$parameters$objective, objective(alpha), 1e-7, rounding, size)
    seen <- if (options$zero_truncated) -expm1(-theta * data$exposure[1]) else 1
    agree("prior", fit$prior$weight, proportions(g_at(alpha) / seen), 1e-8, rounding, 1)
  })

  no_worse_than <- function(a) {
    stopping <- "Both optimisers stop on a small relative change."
    no_worse("penalised log-likelihood", -objective(alpha), -objective(a), 1e-6 + 1e-9 * size, stopping)
  }
  if (length(theta) > 500) {
    return(against("stats::nlm", {
      no_worse_than(nlm(objective, 0 * alpha + 0.01, iterlim = 30)$estimate)
      not_run("standard errors", "deconv's time grows as the cube of the grid, and this has over 500 points.")
    }))
  }

  # deconv sums the information over the rows of P, weighted by their fitted frequencies. A table of
  # counts is listed in full. Other rows are rescaled so that those weights are the observed ones.
  table <- fit$curves$frequencies
  if (is.null(table)) {
    given <- list(y = y, P = P * c(y / sum(y) / (P %*% g_at(alpha))))
  } else {
    counts <- list(count = table$count, exposure = data$exposure[1], frequency = table$count)
    observed <- vapply(table$count, function(x) sum(y[data$count == x]), 0)
    given <- list(y = observed, P = pmax(exp(log_likelihoods(counts, theta, options$zero_truncated)), 1e-200))
  }
  # Its own basis for counts has a constant column, which the penalty holds at 0 and S counts.
  constant <- if (!is.null(table) && named_basis && options$penalty > 0) length(theta)^-0.5
  deconv_from <- function(start) {
    arguments <- list(tau = theta, Q = cbind(constant, Q), c0 = options$penalty, aStart = start)
    tryCatch(do.call(deconvolveR::deconv, c(arguments, given)), simpleError = function(e) NULL)
  }

  against("deconvolveR::deconv", {
    ours <- c(0 * constant, alpha)
    theirs <- deconv_from(1)
    if (is.null(theirs)) theirs <- deconv_from(ours)
    if (is.null(theirs)) return(not_run("optimum", "deconv stops where the information is singular."))
    no_worse_than(utils::tail(theirs$mle, ncol(Q)))
    at_ours <- tryCatch(theirs$statsFunction(ours), simpleError = function(e) NULL)
    singular <- is.null(at_ours) || !all(is.finite(at_ours$cov)) || (options$penalty == 0 && rcond(at_ours$cov) < 1e-11) ||
      any(at_ours$mat[, "SE.g"] > 1, na.rm = TRUE) # no probability has such an se
    if (singular || all(alpha == 0)) {
      return(not_run("standard errors", "At the penalty's kink, or with singular information, there are none."))
    }
    inverse <- "The same formula at the same coefficients, through an ill-conditioned inverse."
    columns <- c(g_se = "SE.g", cdf_se = "SE.G", g_bias = "Bias.g", cdf = "G")
    for (name in names(columns)) {
      r <- at_ours$mat[, columns[[name]]]
      agree(name, prior[[name]][!is.na(r)], r[!is.na(r)], 1e-4, inverse, max(abs(r), 1e-4, na.rm = TRUE))
    }
    agree("S", fit$parameters$S, at_ours$S, 1e-6, rounding)
  })
}
