# The default posterior, against R's own integration over the shape: none of Python's draws go into R's side.
# The predictor, if there is one, is taken as it stands; predictor.R checks it.
#
# `fit` is as in published.R. For a Dirichlet shape, `kernels` has the components and the hyperprior.

source("model.R", local = TRUE)

CHAINS <- 6
SWEEPS <- 160

# Blocked Gibbs: each unit picks an atom; then each atom picks a kernel, and a gamma mass, given its units.
# Gives, for each chain, each unit's chance of each kernel.
gibbs <- function(evidence, hyperprior) {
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
    for (sweep in seq(-SWEEPS %/% 4, SWEEPS)) {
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

by_sampling <- function(group, kernels) {
  base <- c(list(weight = 1 + 0 * kernels$hyperprior$base), kernels$components)
  prior <- placed(base, group, others_place(group$shape$averaged, group))
  part <- updated(prior, group$rows)
  list(part = part, weights = gibbs(part$evidence + log(prior$weight), kernels$hyperprior))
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

check <- function(data, options, fit) {
  group <- groups_of(data, fit$labels, fit$model)[[1]]
  is_sampled <- !is.null(fit$kernels)
  against(if (is_sampled) "base R: a Gibbs sampler for the shape" else "base R: quadrature over the shape", {
    own <- if (is_sampled) by_sampling(group, fit$kernels) else by_quadrature(group)
    n <- length(fit$labels)
    stored <- fitted_posterior(group)
    python <- fit$columns
    size <- sqrt(python$post_sd^2 + mean(python$post_sd^2) / 100)
    outside <- function(part) { # in each cell
      cells <- seq_along(part$mean)
      at <- function(end) end[row(part$mean)]
      ifelse(is.na(part$at), 1 - part$cdf(at(python$post_upper), cells) + part$cdf(at(python$post_lower), cells),
        part$at < at(python$post_lower) | part$at > at(python$post_upper))
    }
    missed <- outside(own$part)
    chains <- lapply(own$weights, function(weight) c(mixed_moments(weight, own$part), list(missed = sum(weight * missed) / n)))
    r <- mixed_moments(Reduce(`+`, own$weights) / length(chains), own$part)
    error <- function(f) if (is_sampled) sd(vapply(chains, f, 0)) / sqrt(length(chains)) else 0

    # Laplace's method is exact for a normal's level. Each fitted part of a predictor costs a unit.
    rows <- group$rows
    informative <- switch(rows$kind, normal = Inf, poisson = sum(rows$x > 0), binomial = min(sum(rows$x > 0), sum(rows$x < rows$size)))
    parts <- if (is.null(group$predictor)) 0 else length(group$predictor$centre) + length(unique(fit$labels))
    approximate <- if (is_sampled) 0.05 else 0.02 + 1 / informative + parts / min(n, informative)
    why <- if (is_sampled) {
      "Five standard errors, as measured between R's chains, and 0.05 for Python's own draws, bins and merged kernels."
    } else {
      "Python uses Laplace's method and up to eight nodes: 0.02, and terms in one over the informative units."
    }
    compare <- function(quantity, python, r, error, unit, scale) agree(quantity, python, r, approximate + 5 * error, paste(why, unit), scale)

    spread <- function(one) mean(sqrt(one$variance) / size)
    compare("mean posterior sd", mean(python$post_sd / size), spread(r), error(spread) / spread(r), "Relative.", spread(r))
    each <- vapply(chains, `[[`, numeric(n), "mean")
    between <- if (is_sampled) sqrt(mean(((each - r$mean) / size)^2) / (length(chains) - 1)) else 0
    compare("distance between posterior means", sqrt(mean(((stored$mean - r$mean) / size)^2)), 0, between, "In sds, as a root mean square.", 1)

    # The chance outside the intervals, as the half-width in sds that would leave as much outside for a normal.
    # Point masses and stretching make it less than 1 - level on both sides.
    reach <- function(missed) -qnorm(max(missed, (1 - options$level) / 2) / 2)
    claimed <- reach(min(sum(stored$weight * outside(stored$part)) / n, 1 - options$level))
    found <- reach(mean(vapply(chains, `[[`, 0, "missed")))
    compare("coverage of the intervals", claimed, found, error(function(one) reach(one$missed)) / claimed, "As a relative error in width.", claimed)
  })
}
