# The model of docs/model.md: from its stored form to each row's prior and posterior.
#
# A `group` holds the rows that share a shape and a predictor. A `place` has each row's `shift`, `stretch`,
# `variance` of the shift, and change in the spike's log `odds`.

source("bayes_rule.R", local = TRUE)

LINKS <- list(
  poisson = list(of = log, inverse = exp, limit = 100, stride = 3),
  binomial = list(of = qlogis, inverse = plogis, limit = 100, stride = 3),
  normal = list(of = identity, inverse = identity, limit = Inf, stride = Inf)
)

log_precision <- function(rows) if (rows$kind == "normal") -2 * log(rows$size) else log(pmax(rows$size, 1e-300))

# The variance of a row's own estimate, on the link's scale.
noise <- function(rows, theta) {
  switch(rows$kind,
    poisson = 1 / pmax(theta * rows$size, 1e-150),
    binomial = 1 / pmax(theta * (1 - theta) * rows$size, 1e-150),
    normal = rows$size^2 * (1 + 2 / pmax((rows$df %||% Inf) - 2, 1))
  )
}

# `labels` gives each row's segment, by which its model is looked up.
groups_of <- function(data, labels, stored) {
  entries <- stored$models[match(labels, names(stored$models))]
  key <- vapply(entries, function(entry) paste(entry$shape, entry$predictor), "")
  key <- paste(key, data$frequency > 0)
  lapply(unname(split(seq_along(labels), key)), function(index) {
    first <- entries[[index[1]]]
    some <- keep_rows(data, index)
    list(
      index = index, rows = rows_of(some), covariates = some$covariates, effects = entries[index], is_new = some$frequency[1] == 0,
      shape = stored$shapes[[first$shape + 1]],
      predictor = if (!is.null(first$predictor)) stored$predictors[[first$predictor + 1]]
    )
  })
}

# Apply f to each group, and put the vectors that it gives back in the rows' order.
over_groups <- function(groups, f) {
  found <- lapply(groups, f)
  back <- order(unlist(lapply(groups, `[[`, "index")))
  names <- Reduce(intersect, lapply(found, function(one) names(Filter(Negate(is.null), one))))
  sapply(names, function(name) unlist(lapply(found, `[[`, name), use.names = FALSE)[back], simplify = FALSE)
}

trend_position <- function(trend, rows) pmin(pmax((log_precision(rows) - trend$low) / (trend$high - trend$low), 0), 1)

design_matrix <- function(group) {
  model <- group$predictor
  x <- do.call(cbind, c(list(1 + 0 * group$rows$x), unname(group$covariates[as.character(model$terms)])))
  if (!is.null(model$trend)) {
    u <- trend_position(model$trend, group$rows)
    x <- cbind(x, u, abs(outer(u, model$trend$knots, `-`))^3)
  }
  sweep(x, 2, c(0, model$centre))
}

place_of <- function(group, plugin = FALSE) {
  model <- group$predictor
  if (is.null(model)) return(NULL)
  x <- design_matrix(group)
  effect <- function(name, field) vapply(group$effects, function(entry) entry[[name]][[field]], 0)
  variance <- function(name) {
    anchors <- vapply(group$effects, function(entry) entry[[name]]$anchor %||% numeric(ncol(x)), numeric(ncol(x)))
    apart <- x - matrix(anchors, nrow(x), byrow = TRUE)
    pmax(rowSums(apart %*% model[[name]]$covariance * apart), 0) + effect(name, "variance")
  }
  list(
    pivot = model$pivot, keeps_strength = model$keeps_strength,
    shift = drop(x %*% if (plugin) model$plugin else model$location$coefficients) + effect("location", "mean"),
    stretch = exp(drop(x %*% model$scale$coefficients) + effect("scale", "mean") + if (plugin) 0 else variance("scale") / 2),
    variance = if (plugin) 0 else variance("location"), odds = effect("spike", "mean")
  )
}

NOWHERE <- list(pivot = 0, keeps_strength = TRUE, shift = 0, stretch = 1, variance = 0, odds = 0)

moved_level <- function(level, place, link) {
  level + pmin(pmax(place$shift + (place$stretch - 1) * (level - place$pivot), -link$limit), link$limit)
}

# Each kernel with its centre moved, its width stretched, and the shift's variance added.
moved <- function(p, place, link) {
  to <- function(level) moved_level(level, place, link)
  stretch <- place$stretch
  variance <- place$variance
  capped <- pmin(variance, 4)
  switch(p$family,
    atom = list(at = ifelse(is.finite(link$of(p$at)), link$inverse(to(link$of(p$at))), p$at)),
    normal = list(mean = to(p$mean), sd = sqrt((p$sd * stretch)^2 + variance)),
    laplace = list(mean = to(p$mean), scale = sqrt((p$scale * stretch)^2 + variance / 2)),
    uniform = {
      half <- (p$upper - p$lower) / 2 * stretch
      more <- sqrt(half^2 + 3 * variance) - half
      list(lower = to(p$lower) - more, upper = to(p$upper) + more)
    },
    gamma = {
      shape <- p$shape / stretch^2
      shape <- shape / (1 + (1 + shape) * capped)
      list(shape = shape, rate = shape / exp(to(log(p$shape / p$rate))))
    },
    beta = {
      level <- to(log(p$alpha / p$beta))
      both <- plogis(level) * plogis(-level)
      strength <- if (place$keeps_strength) p$alpha + p$beta else 1 / (1 / p$alpha + 1 / p$beta) / both
      strength <- strength / stretch^2
      strength <- strength / (1 + (1 + strength) * both * capped)
      list(alpha = strength * plogis(level), beta = strength * plogis(-level))
    }
  )
}

# A stored mixture as the prior of each of the group's rows.
placed <- function(mixture, group, place) {
  rows <- group$rows
  shape <- group$shape
  link <- LINKS[[rows$kind]]
  prior <- lapply(mixture, function(v) if (is.character(v)) v else matrix(v, length(rows$x), length(v), byrow = TRUE))
  if (!is.null(place)) {
    at <- points_of(prior)
    is_spike <- !is.na(at) & at %in% shape$spike
    stays <- is_spike | (!is.na(at) & prior$family %in% c("gamma", "beta"))
    fields <- moved(prior, place, link)
    for (name in names(fields)) prior[[name]][!stays] <- fields[[name]][!stays]
    prior$weight <- proportions(prior$weight * exp(is_spike * place$odds), 1)
  }
  if (shape$se_power != 0) {
    for (name in setdiff(names(prior), c("family", "weight"))) {
      prior[[name]] <- prior[[name]] * (rows$size / shape$se_unit)^shape$se_power
    }
  }
  prior
}

# Where the other rows put each row's prior. `log_of(place)` is its log marginal, and `mean` the shape's.
left_out <- function(place, rows, mean, log_of) {
  link <- LINKS[[rows$kind]]
  matters <- place$variance > 1e-3 * noise(rows, link$inverse(moved_level(link$of(mean), place, link)))
  if (!any(matters, na.rm = TRUE)) return(place)
  step <- sqrt(place$variance * matters) / 4
  at <- lapply(-1:1, function(k) log_of(modifyList(place, list(variance = 0, shift = place$shift + k * step))))
  known <- function(v) ifelse(is.na(v), 0, v)
  leverage <- pmin(pmax(known(16 * (2 * at[[2]] - at[[1]] - at[[3]])), 0), 0.99) # v h
  pull <- known(8 * step * (at[[3]] - at[[1]])) / (1 - leverage) # v' g
  modifyList(place, list(
    variance = place$variance / (1 - leverage), shift = place$shift - pmin(pmax(pull, -link$stride), link$stride)
  ))
}

mixture_mean <- function(mixture) sum(mixture$weight * moments_of(mixture)$mean)

# The place of fitted rows under a mixture.
others_place <- function(mixture, group) {
  place <- place_of(group)
  if (is.null(place)) return(NULL)
  left_out(place, group$rows, mixture_mean(mixture), function(at) log_marginal(placed(mixture, group, at), group$rows))
}

plugin_prior <- function(group) placed(group$shape$prior, group, place_of(group, plugin = TRUE))

averaged_prior <- function(group) {
  if (is.null(group$shape$averaged)) plugin_prior(group) else placed(group$shape$averaged, group, place_of(group))
}

# A fitted row's posterior: the sum over draws of weight x p(theta | row, draw). A row of frequency 0 is new.
fitted_posterior <- function(group) {
  draws <- group$shape$draws
  rows <- group$rows
  if (is.null(draws) || group$is_new) return(bayes_rule(averaged_prior(group), rows))
  if (!draws$for_rows) {
    return(bayes_rule(placed(group$shape$averaged, group, others_place(group$shape$averaged, group)), rows))
  }
  if (is.null(draws$shares)) { # each draw is one kernel, with a level of its own
    shape <- c(list(weight = draws$weights), draws$components)
    place <- place_of(group) %||% NOWHERE
    place$variance <- place$variance + matrix(draws$level_variance, length(rows$x), length(draws$weights), byrow = TRUE)
    place <- left_out(place, rows, mixture_mean(shape), function(at) updated(placed(shape, group, at), rows)$evidence)
    prior <- placed(shape, group, place)
    return(mixture_of(prior$weight, updated(prior, rows)))
  }
  shape <- c(list(weight = drop(draws$weights %*% draws$shares)), draws$components)
  prior <- placed(shape, group, others_place(shape, group))
  part <- updated(prior, rows)
  evidence <- pmax(row_shares(part$evidence), 1e-260) * is.finite(part$evidence) * sweep(prior$weight, 2, shape$weight, `/`)
  weight_from <- function(some) {
    shares <- draws$shares[some, , drop = FALSE]
    evidence * ((1 / tcrossprod(evidence, shares)) %*% (proportions(draws$weights[some]) * shares))
  }
  c(mixture_of(weight_from(TRUE), part), list(weight_from = weight_from))
}

# Roughly the work of one row's posterior, in cells.
cells_of <- function(group) {
  shape <- group$shape$draws$components %||% group$shape$averaged %||% group$shape$prior
  by_quadrature <- shape$family %in% c("uniform", "laplace") || (shape$family == "normal" && !is.null(group$rows$df))
  length(shape[[length(shape)]]) * (if (by_quadrature) 24 else 1) * (if (is.null(group$predictor)) 1 else 3)
}
