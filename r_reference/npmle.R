# The NPMLE's weights against mixsqp, on the same grid and a likelihood matrix built here.

max_rows <- 2000
max_points <- 320 # mixsqp's time grows as their cube

# Rows by points.
log_likelihoods <- function(data, points) {
  n <- length(data$frequency)
  x <- if (is.null(data$z)) data$estimate else data$z
  se <- if (is.null(data$se)) 1 else data$se
  at <- function(theta) {
    if (!is.null(data$count)) {
      dpois(data$count, theta * (if (is.null(data$exposure)) 1 else data$exposure), log = TRUE)
    } else if (!is.null(data$trials)) {
      dbinom(data$successes, data$trials, theta, log = TRUE)
    } else {
      dt((x - theta) / se, if (is.null(data$df)) Inf else data$df, log = TRUE) - log(se)
    }
  }
  matrix(vapply(points, at, numeric(n)), n)
}

check <- function(data, options, fit) {
  grid <- fit$curves$grid
  counted <- data$frequency > 0
  units <- data$frequency[counted]
  logs <- log_likelihoods(data, grid$theta)[counted, , drop = FALSE]
  peaks <- apply(logs, 1, max)
  L <- exp(logs - peaks)
  score <- function(weights) sum(units * (log(drop(L %*% weights)) + peaks))

  against("base R: Kiefer-Wolfowitz conditions", {
    # The kernels' terms, such as count log(rate), can be far larger than the sum that they cancel to.
    terms <- sum(units * (1 + abs(peaks))) + 1e-4 * sum(data$frequency * c(data$count, data$trials))
    agree(
      "log_likelihood", fit$log_likelihood, score(grid$weight), 1e-9,
      "The same sum at the same prior: only rounding differs.", terms
    )
    gap <- max(crossprod(L, units / drop(L %*% grid$weight))) / sum(units) - 1
    agree(
      "optimality_gap", fit$optimality_gap, max(gap, 0), 1e-9,
      "The same certificate at the same prior, over every point: only rounding differs.", terms / sum(units)
    )
    no_worse("certificate", -max(gap, 0), 0, 1e-6 + 1e-9 * terms / sum(units), "The solver's stopping rule, and rounding.")
  })

  against("mixsqp::mixsqp", {
    # mixsqp wants no column of zeros. Of a finer grid it gets every kth point, and those that rows need.
    offered <- which(colSums(L) > 1e-100)
    offered <- offered[seq(1, length(offered), ceiling(length(offered) / max_points))]
    stranded <- rowSums(L[, offered, drop = FALSE]) < 1e-3
    offered <- union(offered, max.col(L, "first")[stranded])
    if (length(offered) < 2 || nrow(L) < 2) {
      not_run("optimum", "mixsqp needs two rows and two points.")
    } else if (length(offered) > 1.2 * max_points) {
      not_run("optimum", "mixsqp would take minutes on so many points; the certificate is checked.")
    } else {
      control <- list(verbose = FALSE, tol.svd = 0, maxiter.sqp = 30)
      weights <- numeric(ncol(L))
      weights[offered] <- mixsqp::mixsqp(L[, offered], units / sum(units), control = control)$x
      no_worse(
        "optimum", score(grid$weight), score(weights / sum(weights)), 1e-6 * sum(units),
        "A gap of 1e-6 bounds what each unit could still gain."
      )
    }
  })
}
