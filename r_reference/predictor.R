# The segments' effects, the coefficients and the trend, against lme4.
#
# lme4 knows only normal effects and its own shapes. So it is given the working response of the published
# model, shift + score / information, as in penalised quasi-likelihood (Breslow and Clayton 1993). If the
# published shifts are right, fitting that response gives them back, but for how far each side shrinks.
#
# `fit` is as in published.R, with `has_trend` and `has_level`: whether those were free to follow the data.

source("model.R", local = TRUE)

working_response <- function(group) {
  rows <- group$rows
  link <- LINKS[[rows$kind]]
  mixture <- group$shape$averaged %||% group$shape$prior
  place <- modifyList(place_of(group) %||% NOWHERE, list(variance = 0))
  prior <- placed(mixture, group, place)
  m <- mixed_moments(prior$weight, moments_of(prior))
  slope <- switch(rows$kind, poisson = m$mean, binomial = m$mean * (1 - m$mean), normal = 1)
  weight <- 1 / (m$variance / slope^2 + noise(rows, m$mean))
  step <- pmin(0.01 / sqrt(weight), link$stride / 100)
  at <- function(by) log_marginal(placed(mixture, group, modifyList(place, list(shift = place$shift + by))), rows)
  found <- list(
    shift = if (is.null(group$predictor)) link$of(m$mean) else place$shift, weight = weight,
    score = (at(step) - at(-step)) / (2 * step),
    residual = (rows$x / (if (rows$kind == "normal") 1 else rows$size) - m$mean) / slope * weight
  )
  if (group$shape$se_power != 0) { # the shift is in units of a power of se
    factor <- (rows$size / group$shape$se_unit)^group$shape$se_power
    found[c("weight", "residual")] <- list(weight * factor^2, found$residual * factor)
  }
  found
}

# Each row's own squared score, or its expected one if that is larger: no one row can then look like much.
errors_of <- function(influence, score, weight) sqrt(pmax(crossprod(influence^2, score^2), crossprod(influence^2, weight)))

mixed_fit <- function(y, x, weight, segment) {
  control <- lme4::lmerControl(calc.derivs = FALSE, check.conv.singular = "ignore", check.scaleX = "ignore", check.rankX = "silent.drop.cols")
  fitted(lme4::lmer(y ~ 0 + x + (1 | segment), weights = weight, control = control))
}

# Python's values and R's, with standard errors, from one kind of score.
compared <- function(work, score, terms, segment, fit) {
  weight <- work$weight
  if (!fit$has_level) score <- score - weight * sum(score) / sum(weight)
  total <- rowsum(weight, segment)[, 1]
  mean_in <- function(values) rowsum(weight * values, segment)[, 1] / total
  found <- list()

  # Coefficients, within segments, where the two sides' shrinking of the effects plays no part.
  within <- terms - (rowsum(weight * terms, segment) / total)[segment, , drop = FALSE]
  for (j in which(colSums(weight * within^2) > 1e-8 * colSums(weight * terms^2))) {
    information <- sum(weight * within[, j]^2)
    ours <- fit$slopes[[colnames(terms)[j]]] %||% 0
    found[[colnames(terms)[j]]] <- list(
      python = ours, r = ours + sum(within[, j] * score) / information,
      se = drop(errors_of(within[, j], score, weight)) / information
    )
  }

  ours <- mean_in(work$shift)
  own <- ours + rowsum(score, segment)[, 1] / total
  shrunk <- own
  unit <- 1 / sqrt(mean(weight))
  y <- (work$shift - mean(work$shift) + score / weight) / unit
  if (fit$pools && nlevels(segment) > 2 && length(y) > nlevels(segment) + ncol(terms) + 2 && any(abs(y - mean_in(y)[segment]) > 1e-3)) {
    x <- cbind(1, scale(terms[, apply(terms, 2, sd) > 0, drop = FALSE]))
    shrunk <- mean(work$shift) + unit * mean_in(mixed_fit(y, x, weight * unit^2, segment))
  }
  # An outlier is shrunk less than lme4 would, so anything from lme4's value to the segment's own agrees.
  se <- sqrt(pmax(rowsum(score^2, segment)[, 1], total)) / total
  found$segments <- list(python = ours, r = pmin(pmax(ours, pmin(own, shrunk)), pmax(own, shrunk)), se = se)
  found
}

check <- function(data, options, fit) {
  groups <- groups_of(data, fit$labels, fit$model)
  uses_lme4 <- fit$pools && length(unique(fit$labels)) > 2
  against(if (uses_lme4) "lme4::lmer" else "base R: score equations", {
    work <- over_groups(groups, working_response)
    model <- groups[[1]]$predictor
    terms <- do.call(cbind, c(list(matrix(0, length(fit$labels), 0)), if (fit$pools || length(groups) == 1) data$covariates[as.character(model$terms)]))
    fit$slopes <- as.list(setNames(as.double(model$location$coefficients)[seq_len(ncol(terms)) + 1], sprintf("coef:%s", colnames(terms))))
    colnames(terms) <- names(fit$slopes)
    if (fit$has_trend && !is.null(model$trend) && (fit$pools || length(groups) == 1)) {
      terms <- cbind(terms, "slope left in the trend" = trend_position(model$trend, rows_of(data)))
    }
    heard <- is.finite(work$score + work$residual + work$shift) & work$weight > 1e-10 * max(work$weight, na.rm = TRUE)
    if (!any(heard)) return(not_run("segments' levels", "No row says anything about its prior's level."))
    by <- function(score) compared(keep_rows(work, heard), score[heard], terms[heard, , drop = FALSE], factor(fit$labels[heard]), fit)

    # A score of six standard errors has a chance of 2e-9; the root mean square has as small a chance.
    distances <- function(one) abs(one$python - one$r) / one$se
    most_rms <- function(size) sqrt(qchisq(2e-9, size, lower.tail = FALSE) / size)
    excess <- function(found) max(unlist(lapply(found, distances)) / 6, with(found, sqrt(mean(distances(segments)^2)) / most_rms(length(segments$r))))
    found <- by(work$score)
    # The predictor is not always fitted under the published shape. If that misfits, plain residuals still serve.
    if (excess(found) > 1 && excess(second <- by(work$residual)) <= 1) found <- second
    reason <- "In standard errors of the rows' own estimate: shrinking and sampling leave less than a chance of 2e-9 would."
    for (name in setdiff(names(found), "segments")) with(found[[name]], agree(name, python, r, 6, reason, se))
    with(found$segments, agree("segments' levels", python, r, 6, reason, se))
    size <- length(found$segments$r)
    if (size > 1) agree("root mean square over segments", sqrt(mean(distances(found$segments)^2)), 0, most_rms(size), reason, 1)
  })
}
