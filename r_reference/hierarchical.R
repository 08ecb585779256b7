# The hierarchical Poisson-gamma model, by a quadrature of its own: dnbinom on every row, in log shape and
# log mean, with limits found by optimize and uniroot, and Simpson's rule.

max_rows <- 100

# The log density of t = log x, and the range of t.
hyper_law <- function(choice) {
  p <- choice[[1]]
  switch(names(choice),
    uniform = list(log = function(t) t - log(diff(p)), range = log(c(max(p[1], p[2] * exp(-100) * !p[1]), p[2]))),
    gamma = list(log = function(t) t + dgamma(exp(t), p[1], p[2], log = TRUE), range = log(p[1] / p[2]) + c(-100, 100)),
    lognormal = list(log = function(t) dnorm(t, log(p[1]), p[2], log = TRUE), range = log(p[1]) + c(-100, 100))
  )
}

# Simpson's nodes and weights over the part of the range where exp(f) is not negligible.
# They are even in asinh, so that they crowd at the peak and still reach down a long tail.
simpson <- function(f, range, n = 81) {
  peak <- optimize(f, range, maximum = TRUE, tol = 1e-7)
  ends <- vapply(range, function(end) {
    excess <- function(t) max(f(t) - peak$objective + 30, -1e3)
    if (excess(end) >= 0) end else uniroot(excess, sort(c(end, peak$maximum)), tol = 1e-7)$root
  }, 0)
  width <- diff(ends) / 30
  u <- seq(asinh((ends[1] - peak$maximum) / width), asinh((ends[2] - peak$maximum) / width), length.out = n)
  weight <- c(1, rep(c(4, 2), length.out = n - 2), 1) * (u[2] - u[1]) / 3
  list(t = peak$maximum + width * sinh(u), weight = weight * width * cosh(u))
}

log_sum <- function(x) max(x) + log(sum(exp(x - max(x))))

check <- function(data, options, fit) {
  against("base R: quadrature", {
    seen <- data$frequency > 0
    y <- data$count[seen]
    units <- data$frequency[seen]
    exposure <- if (is.null(data$exposure)) rep(1, length(y)) else data$exposure[seen]
    pooled <- (sum(units * y) + 0.5) / sum(units * exposure)
    chosen <- c(options$hyperprior, list(shape = list(lognormal = c(2, 2)), mean = list(lognormal = c(pooled, 2))))
    of_rate <- !is.null(chosen$rate)
    shape_law <- hyper_law(chosen$shape)
    scale_law <- hyper_law(if (of_rate) chosen$rate else chosen$mean)

    slice <- function(s, n = 81) {
      joint <- function(m) {
        mu <- outer(exposure, exp(m))
        rows <- if (s > 30) dpois(y, mu, log = TRUE) else dnbinom(y, size = exp(s), mu = mu, log = TRUE)
        colSums(matrix(units * rows, length(y))) + shape_law$log(s) + scale_law$log(if (of_rate) s - m else m)
      }
      rule <- simpson(joint, if (of_rate) s - rev(scale_law$range) else scale_law$range, n)
      cbind(shape = exp(s), mean = exp(rule$t), log_mass = joint(rule$t) + log(rule$weight))
    }
    outer_rule <- simpson(function(s) log_sum(slice(s, 31)[, "log_mass"]), shape_law$range)
    nodes <- do.call(rbind, lapply(outer_rule$t, slice))
    log_mass <- nodes[, "log_mass"] + rep(log(outer_rule$weight), each = 81)
    mass <- exp(log_mass - log_sum(log_mass))
    shape <- nodes[, "shape"]
    rate <- shape / nodes[, "mean"]

    vague <- any(vapply(options$hyperprior, function(law) isTRUE(law$lognormal[2] > 2.5) || isTRUE(law$gamma[1] < 0.01), TRUE))
    agree_sd <- function(quantity, ...) {
      if (vague) not_run(quantity, "Under so vague a hyperprior an sd can rest on tails that both rules cut off.") else agree(quantity, ...)
    }
    rules <- "Two quadrature rules, each right to about 1e-4; this is in posterior sds."
    hyper <- list(shape = shape, rate = rate, prior_mean = nodes[, "mean"])
    for (name in names(fit$parameters)) {
      centre <- sum(mass * hyper[[name]])
      sd <- sqrt(sum(mass * (hyper[[name]] - centre)^2))
      agree(name, fit$parameters[[name]], centre, 1e-3, rules, sd)
      agree_sd(paste("sd of", name), fit$se[[name]], sd, 1e-2, "A variance rests on the far tail, where both rules are cut off.")
    }
    agree("log evidence", fit$log_likelihood, log_sum(log_mass), 1e-3, "The same two rules; this is absolute, and grows with the sum's size.", 1 + abs(fit$log_likelihood) / 1e3)

    kept <- mass > 1e-10
    unit <- mapply(function(y, exposure, lower, upper) {
      a <- shape + y
      b <- rate + exposure
      centre <- sum(mass * a / b)
      below <- function(q) sum(mass[kept] * pgamma(q, a[kept], b[kept]))
      c(centre, sqrt(sum(mass * (a / b^2 + (a / b - centre)^2))), below(lower), below(upper))
    }, y, exposure, fit$columns$post_lower[seen], fit$columns$post_upper[seen])
    # With no exposure a unit has the prior alone, whose moments some hyperpriors make infinite.
    if (is.null(fit$parameters$prior_mean)) unit[, exposure == 0] <- NA
    short <- "Python averages each unit over a short Gauss rule"
    agree("post_mean", fit$columns$post_mean[seen], unit[1, ], 2e-3, paste0(short, "; this is in posterior sds."), unit[2, ])
    agree_sd("post_sd", fit$columns$post_sd[seen], unit[2, ], 1e-2, paste0(short, ", which has few nodes in the tails."))
    # A quantile below the smallest double cannot be checked.
    held <- which(c(rbind(fit$columns$post_lower[seen], fit$columns$post_upper[seen])) > 1e-290)
    levels <- rep((1 + c(-1, 1) * fit$level) / 2, length(y))
    ends <- "probability below the interval's ends"
    if (sum(mass[shape > 30 * (sum(units * y) + 1)]) > 0.1) {
      not_run(ends, "The shape is so large that each node is nearly a point mass, and both rules give a staircase.")
    } else {
      agree(ends, levels[held], c(unit[3:4, ])[held], 3e-3, paste0(short, "; this is absolute."), 1)
    }
  })
}
