# Tweedie's formula. R takes the bins and the spline's size as given, counts the rows itself, fits the
# density with glm, and differentiates it numerically.

max_rows <- 2e5

# The posterior mean and sd at the points `at`, from one group's rows. All is in units of the noise.
group_posterior <- function(x, units, bins, at, counts) {
  observed <- c(tapply(units, factor(findInterval(x, bins$lower), seq_along(bins$x)), sum, default = 0))
  stabilise <- if (counts) function(x) 2 * sqrt(x) else identity
  span <- stabilise(bins$x[seq(min(which(observed > 0)), max(which(observed > 0)))])
  spline <- if (bins$degree[1] > 0) splines::ns(span, bins$degree[1])
  design <- function(at) {
    u <- (at - mean(range(x))) / diff(range(x))
    bend <- if (counts) lgamma(at + 1) - lgamma(max(x) + 1) - (at - max(x)) * log(max(x) + 1) else u^2
    cbind(1, if (counts || is.null(spline)) u, bend, if (!is.null(spline)) predict(spline, stabilise(at)))
  }
  model <- glm.fit(
    design(bins$x), observed,
    offset = log(bins$upper - bins$lower), family = poisson(), control = list(epsilon = 1e-12, maxit = 100)
  )
  log_f <- function(at) c(design(at) %*% model$coefficients)
  within <- function(mean) pmin(pmax(mean, min(x)), max(x))
  if (counts) {
    robbins <- function(at) (at + 1) * exp(log_f(at + 1) - log_f(at))
    mean <- robbins(at)
    slope <- within(robbins(at + 1)) - within(mean)
  } else {
    h <- 2^-12
    mean <- at + (log_f(at + h) - log_f(at - h)) / (2 * h)
    slope <- 1 + (log_f(at + h) - 2 * log_f(at) + log_f(at - h)) / h^2
  }
  middle <- which.min(abs(at - weighted.mean(bins$x, observed)))
  mean <- within(c(rev(cummin(mean[middle:1]))[-middle], cummax(mean[middle:length(at)])))
  list(
    observed = observed, fitted = model$fitted.values, mean = mean,
    sd = sqrt(pmax(slope, sqrt(2 / sum(units))) * if (counts) mean else 1),
    # Where a fitted count runs to 0 the coefficients run to infinity, and each side stops somewhere else.
    settled = model$converged && !anyNA(model$coefficients) && sum(observed > 0) >= length(model$coefficients)
  )
}

check <- function(data, options, fit) {
  counts <- !is.null(data$count)
  unit <- if (!is.null(data$exposure)) 1 / max(data$exposure) else if (is.null(data$se)) 1 else max(data$se)
  x <- if (counts) data$count else c(data$z, data$estimate) / unit
  noise <- function(x) if (counts) sqrt(pmax(x, 1)) else rep(1, length(x))
  part <- function(curve, group, scaled) {
    rows <- as.data.frame(curve)[curve$group == group, ]
    rows[scaled] <- rows[scaled] / unit
    rows
  }

  against("stats::glm.fit", {
    mean <- x
    sd <- noise(x)
    compared <- data$frequency > 0
    python <- r <- list()
    for (group in unique(fit$curves$histogram$group)) {
      bins <- part(fit$curves$histogram, group, c("x", "lower", "upper"))
      at <- part(fit$curves$shrinkage, group, "x")$x
      rows <- data$frequency > 0 & x > min(bins$lower) & x < max(bins$upper)
      found <- tryCatch(
        group_posterior(x[rows], data$frequency[rows], bins, if (counts) round(at) else at, counts),
        simpleError = function(e) list(settled = FALSE)
      )
      if (!found$settled) {
        compared[rows] <- FALSE
        next
      }
      between <- function(values) approx(at, values, x[rows], rule = 2, ties = "ordered")$y
      mean[rows] <- x[rows] + between(found$mean - at)
      sd[rows] <- noise(x[rows]) * between(found$sd / noise(at))
      for (name in c("observed", "fitted")) {
        python[[name]] <- c(python[[name]], bins[[name]])
        r[[name]] <- c(r[[name]], found[[name]])
      }
    }
    if (any(data$frequency > 0 & !compared)) not_run("density", "glm has no finite optimum for some group.")
    if (length(r)) {
      agree("bin counts", python$observed, r$observed, 0, "Whole numbers.", 1)
      agree("fitted counts", python$fitted, r$fitted, 1e-4, "Both stop on a small change in deviance.", sqrt(r$fitted + 1))
    }
    if (!any(compared)) return(invisible())
    numerical <- "R's derivatives are finite differences. Measured in standard errors."
    size <- (noise(x) + 1e-9 * abs(x))[compared]
    agree("post_mean", fit$columns$post_mean[compared] / unit, mean[compared], 1e-3, numerical, size)
    agree("post_sd", fit$columns$post_sd[compared] / unit, sd[compared], 5e-3, numerical, size)
  })
}
