# The default posterior, against R's own integration over the shape: none of Python's draws go into R's side.
# The predictor, if there is one, is taken as it stands; predictor.R checks it.
#
# `fit` is as in published.R, with the number of the predictor's `parts`. For a Dirichlet shape, `kernels` has
# the components and the hyperprior.

source("model.R", local = TRUE)

CHAINS <- 6
SWEEPS <- 160

# Blocked Gibbs: each unit picks an atom; then each atom picks a kernel, and a gamma mass, given its units.
# Gives, for each chain, each unit's chance of each kernel.
gibbs <- function(evidence, hyperprior, sweeps) {
  evidence <- pmax(evidence - row_max(evidence), -200)
  likelihood <- exp(evidence)
  n <- nrow(evidence)
  fixed <- which(hyperprior$counts > 0)
  shapes <- c(hyperprior$counts[fixed], rep(hyperprior$total / hyperprior$atoms, hyperprior$atoms))
  free <- length(fixed) + seq_len(hyperprior$atoms)
  log_base <- log(hyperprior$base)
  lapply(seq_len(CHAINS), function(chain) {
    kernel <- c(fixed, sample.int(length(log_base), length(free), TRUE, hyperprior$base))
    mass <- rep(1, length(shapes))
    total <- 0 * evidence
    for (sweep in seq(-sweeps %/% 4, sweeps)) {
      mass <- exchanged(mass, shapes, likelihood[, kernel, drop = FALSE])
      chance <- likelihood[, kernel, drop = FALSE] * rep(mass, each = n)
      chance <- chance / rowSums(chance)
      if (sweep > 0) for (j in which(mass > 1e-9 * sum(mass))) total[, kernel[j]] <- total[, kernel[j]] + chance[, j]
      atom <- pick(chance)
      members <- tabulate(atom, length(shapes))
      kernel[free] <- sample.int(length(log_base), length(free), TRUE, hyperprior$base)
      if (length(used <- free[members[free] > 0])) {
        logs <- rowsum(evidence, atom)[as.character(used), , drop = FALSE] + rep(log_base, each = length(used))
        kernel[used] <- pick(exp(logs - row_max(logs)))
      }
      mass <- rgamma(length(shapes), shapes + members) + 1e-200
    }
    total / rowSums(total)
  })
}

# Where kernels overlap, Gibbs moves mass between them slowly. So pairs of atoms also propose to share their
# mass afresh, as the prior would, with the units summed out.
exchanged <- function(mass, shapes, likelihood) {
  for (turn in 1:3) {
    pair <- sample.int(length(mass), 2)
    if (turn > 1) pair[1] <- sample.int(length(mass), 1, prob = mass)
    if (pair[1] == pair[2]) next
    share <- rgamma(2, shapes[pair]) + 1e-200
    trial <- replace(mass, pair, sum(mass[pair]) * share / sum(share))
    chosen <- if (turn > 1) log(trial[pair[1]] / mass[pair[1]]) else 0
    if (log(runif(1)) < chosen + sum(log(likelihood %*% trial / likelihood %*% mass))) mass <- trial
  }
  mass
}

by_sampling <- function(group, kernels, sweeps) {
  base <- c(list(weight = 1 + 0 * kernels$hyperprior$base), kernels$components)
  prior <- placed(base, group, others_place(group$shape$averaged, group))
  part <- updated(prior, group$rows)
  list(part = part, weights = gibbs(part$evidence + log(prior$weight), kernels$hyperprior, sweeps))
}

# Over the level and the root of the dispersion, on a grid that closes in on where the posterior lies.
by_quadrature <- function(group) {
  rows <- group$rows
  link <- LINKS[[rows$kind]]
  place <- others_place(group$shape$averaged, group)
  pooled <- if (rows$kind == "normal") weighted.mean(rows$x, (min(rows$size) / rows$size)^2) else sum(rows$x) / sum(rows$size)
  keeps_strength <- is.null(group$predictor) || all(group$predictor$scale$covariance == 0)
  plausible <- switch(rows$kind,
    poisson = 1,
    binomial = if (keeps_strength) sqrt(min(pooled, 1 - pooled)) else 1,
    normal = sqrt(diff(range(rows$x))^2 + 100 * exp(2 * mean(log(rows$size))))
  )
  kernels <- function(level, root) {
    strength <- if (keeps_strength) 1 / root^2 else 1 / (root^2 * plogis(level) * plogis(-level))
    c(list(weight = 1 + 0 * level), switch(rows$kind,
      poisson = list(family = "gamma", shape = 1 / root^2, rate = exp(-level) / root^2),
      binomial = list(family = "beta", alpha = strength * plogis(level), beta = strength * plogis(-level)),
      normal = list(family = "normal", mean = level, sd = root)
    ))
  }
  errors <- noise(rows, pooled)
  width <- function(root) if (rows$kind == "binomial" && keeps_strength) root / sqrt(pooled * (1 - pooled)) else root
  knee <- 1 / sqrt(sum(1 / errors)) / width(1)
  levels <- sinh(seq(-3, 3, length.out = 15)) # in rough sds
  on_grid <- function(nodes) {
    root <- knee * sinh(nodes)
    precision <- 1 / outer(errors, width(root)^2, `+`)
    sd <- pmin(1 / sqrt(colSums(precision)), link$stride)
    centre <- rep(link$of(mixture_mean(group$shape$prior)), length(root))
    for (turn in 1:3) { # each dispersion's best level, by parabolas
      logs <- colSums(updated(placed(kernels(c(centre - sd, centre, centre + sd), rep(root, 3)), group, place), rows)$evidence)
      logs <- matrix(logs, ncol = 3)
      bend <- pmax(2 * logs[, 2] - logs[, 1] - logs[, 3], 0.1)
      centre <- centre + sd * pmin(pmax((logs[, 3] - logs[, 1]) / 2 / bend, -6), 6)
      sd <- pmin(sd / sqrt(bend), link$stride)
    }
    part <- updated(placed(kernels(c(centre + outer(sd, levels)), rep(root, length(levels))), group, place), rows)
    logs <- colSums(part$evidence) + log(c(outer(sd * cosh(nodes) / (1 + (root / plausible)^2), sqrt(1 + levels^2))))
    list(part = part, mass = matrix(proportions(exp(logs - max(logs))), length(nodes)))
  }
  ends <- c(0, asinh(100 * plausible / knee))
  for (pass in 1:4) {
    step <- diff(ends) / 24
    nodes <- ends[1] + step * (1:24 - 0.5)
    grid <- on_grid(nodes)
    kept <- nodes[rowSums(grid$mass) > 1e-6]
    if (length(kept) >= 10) break
    ends <- c(max(min(kept) - step, 0), max(kept) + step)
  }
  list(part = grid$part, weights = list(matrix(grid$mass, length(rows$x), length(grid$mass), byrow = TRUE)))
}

# What is compared, as functions of the cells' weights, for the cells' posteriors in `part`.
summaries <- function(part, python, size, level) {
  cells <- seq_along(part$mean)
  lower <- python$post_lower[row(part$mean)]
  upper <- python$post_upper[row(part$mean)]
  outside <- ifelse(is.na(part$at), 1 - part$cdf(upper, cells) + part$cdf(lower, cells), part$at < lower | part$at > upper)
  function(weight) {
    m <- mixed_moments(weight, part)
    # Point masses and stretching can leave far less outside than 1 - level, where a ratio would be all noise.
    missed <- max(sum(weight * outside) / nrow(weight), (1 - level) / 2)
    list(mean = m$mean / size, sd = mean(sqrt(m$variance) / size), width = -qnorm(missed / 2))
  }
}

# Over all the chains, with the squared standard errors that their differences show.
pooled <- function(weights, summary) {
  found <- summary(Reduce(`+`, weights) / length(weights))
  each <- lapply(weights, summary)
  error <- function(name) mean((unlist(lapply(each, `[[`, name)) - found[[name]])^2) / max(length(each) - 1, 1)
  c(found, list(errors = sapply(names(found), error)))
}

check <- function(data, options, fit) {
  group <- groups_of(data, fit$labels, fit$model)[[1]]
  rows <- group$rows
  is_sampled <- !is.null(fit$kernels)
  # Laplace's method puts a level at its mode. That is exact for a normal; from k units with events, a rate's
  # mean is up to k / (k - 1) times as large, and under 3 it may have no variance.
  informative <- switch(rows$kind, normal = Inf, poisson = sum(rows$x > 0), binomial = min(sum(rows$x > 0), sum(rows$x < rows$size)))
  if (!is_sampled && informative < 3) {
    return(not_run("coverage of the intervals", "With under three units that have events, the error of Laplace's method has no bound."))
  }
  against(if (is_sampled) "base R: a Gibbs sampler for the shape" else "base R: quadrature over the shape", {
    size <- sqrt(fit$columns$post_sd^2 + mean(fit$columns$post_sd^2) / 100)
    summary_of <- function(part) summaries(part, fit$columns, size, options$level)
    stored <- fitted_posterior(group)
    draws <- seq_along(group$shape$draws$weights)
    quarters <- if (is_sampled && group$shape$draws$for_rows) lapply(split(draws, cut(draws, 4)), stored$weight_from)
    python <- pooled(quarters %||% list(stored$weight), summary_of(stored$part))
    python$sd <- mean(fit$columns$post_sd / size)
    python$width <- max(python$width, qnorm((1 + options$level) / 2))

    # A row is taken out of a predictor only to first order.
    parts <- fit$parts * c(mean = 1, sd = 0.5, width = 0.5) # an sd changes half as much as a variance
    approximate <- if (is_sampled) 0.05 + parts / length(size) else 0.02 + 1 / (informative - 1) + parts / min(length(size), informative)
    why <- if (is_sampled) {
      "Five standard errors, as measured between each side's chains; 0.05 for Python's bins and merged kernels; and the predictor's parts over the units."
    } else {
      "0.02 for Python's eight nodes; 1 / (k - 1) for Laplace's method, with k units that have events; and the predictor's parts over the units."
    }
    comparisons <- function(own) {
      r <- pooled(own$weights, summary_of(own$part))
      allowed <- approximate + 5 * sqrt(r$errors + python$errors) / c(1, r$sd, python$width)
      one <- function(quantity, python, r, name, unit, scale) {
        list(quantity = quantity, python = python, r = r, tolerance = allowed[[name]], reason = paste(why, unit), scale = scale)
      }
      list(
        one("mean posterior sd", python$sd, r$sd, "sd", "Relative.", r$sd),
        one("distance between posterior means", sqrt(mean((python$mean - r$mean)^2)), 0, "mean", "In sds, as a root mean square.", 1),
        one("coverage of the intervals", python$width, r$width, "width", "As the half-width of a normal interval that covers as much; relative.", python$width)
      )
    }
    found <- comparisons(if (is_sampled) by_sampling(group, fit$kernels, SWEEPS) else by_quadrature(group))
    agrees <- function(one) isTRUE(abs(one$python - one$r) <= one$tolerance * one$scale)
    if (is_sampled && !all(vapply(found, agrees, TRUE))) { # short chains may not have mixed
      found <- comparisons(by_sampling(group, fit$kernels, 4 * SWEEPS))
    }
    for (one in found) do.call(agree, one)
  })
}
