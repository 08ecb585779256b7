# Bayes' rule for mixtures, from R's own densities.
#
# `rows` has a `kind` of likelihood, the observation `x`, its `size` (exposure, trials or se) and perhaps `df`.
# A `prior` has a `family`, and `weight` and the family's fields as matrices of rows by components.
# A `part` is the posterior in each cell of such a matrix: its log `evidence`, `mean` and `variance`; and, for
# chosen cells, `cdf`, `below`, which is E[theta; theta <= q], and `draw`.

rows_of <- function(data) {
  kind <- if (!is.null(data[["count"]])) "poisson" else if (!is.null(data[["trials"]])) "binomial" else "normal"
  x <- data[["count"]] %||% data[["successes"]] %||% data[["estimate"]] %||% data[["z"]]
  size <- data[["exposure"]] %||% data[["trials"]] %||% data[["se"]] %||% rep(1, length(x))
  list(kind = kind, x = x, size = size, df = data[["df"]])
}

row_max <- function(m) m[cbind(seq_len(nrow(m)), max.col(m, "first"))]

log_row_sums <- function(logs) {
  peak <- pmax(row_max(logs), -1e300)
  peak + log(rowSums(exp(logs - peak)))
}

row_shares <- function(logs) exp(logs - log_row_sums(logs))

# For each of `rows` of a matrix of probabilities, one column at random.
pick <- function(chances, rows = seq_len(nrow(chances))) {
  through <- cumsum(t(chances / rowSums(chances)))
  found <- findInterval(rows - 1 + runif(length(rows)), through) + 1 - (rows - 1) * ncol(chances)
  pmin(pmax(found, 1), ncol(chances))
}

# Gauss-Legendre on (0, 1), by Golub and Welsch.
legendre <- local({
  jacobi <- matrix(0, 32, 32)
  jacobi[cbind(2:32, 1:31)] <- 1:31 / sqrt(4 * (1:31)^2 - 1)
  rule <- eigen(jacobi, symmetric = TRUE)
  list(at = (rule$values + 1) / 2, weight = rule$vectors[1, ]^2)
})

log_density <- function(rows, theta) {
  switch(rows$kind,
    poisson = dpois(rows$x, theta * rows$size, log = TRUE),
    binomial = dbinom(rows$x, rows$size, theta, log = TRUE),
    normal = dt((rows$x - theta) / rows$size, rows$df %||% Inf, log = TRUE) - log(rows$size)
  )
}

# Where each component is a point mass, and NA where it is not.
points_of <- function(p) {
  switch(p$family,
    atom = p$at,
    normal = ifelse(p$sd == 0, p$mean, NA),
    laplace = ifelse(p$scale == 0, p$mean, NA),
    uniform = ifelse(p$lower == p$upper, p$lower, NA),
    gamma = ifelse(p$shape == 0, 0, NA),
    beta = ifelse(p$alpha == 0, 0, ifelse(p$beta == 0, 1, NA))
  )
}

moments_of <- function(p) {
  switch(p$family,
    atom = list(mean = p$at, variance = 0 * p$at),
    normal = list(mean = p$mean, variance = p$sd^2),
    laplace = list(mean = p$mean, variance = 2 * p$scale^2),
    uniform = list(mean = (p$lower + p$upper) / 2, variance = (p$upper - p$lower)^2 / 12),
    gamma = list(mean = p$shape / p$rate, variance = p$shape / p$rate^2),
    beta = with(p, list(mean = alpha / (alpha + beta), variance = alpha * beta / (alpha + beta)^2 / (alpha + beta + 1)))
  )
}

mixed_moments <- function(weight, parts) {
  mean <- rowSums(weight * parts$mean)
  list(mean = mean, variance = rowSums(weight * (parts$variance + (parts$mean - mean)^2)))
}

normal_part <- function(centre, sd, x, se, log_weight = 0) {
  gain <- sd^2 / (sd^2 + se^2)
  mean <- centre + gain * (x - centre)
  spread <- sqrt(gain) * se
  list(
    evidence = log_weight + dnorm(x, centre, sqrt(sd^2 + se^2), log = TRUE), mean = mean, variance = spread^2,
    cdf = function(q, i) pnorm(q, mean[i], spread[i]),
    below = function(q, i) mean[i] * pnorm(q, mean[i], spread[i]) - spread[i] * dnorm((q - mean[i]) / spread[i]),
    draw = function(i) rnorm(length(i), mean[i], spread[i])
  )
}

# A t is a normal whose precision is gamma: the trapezoid rule in its log, as far down as each cell needs.
t_part <- function(centre, sd, x, se, df) {
  df <- pmin(df, 1e10)
  low <- -log1p(((x - centre) / se)^2 / df) * (abs(x - centre) < 1e150) - sqrt(60 / df) - 30 / df
  high <- log1p(sqrt(60 / df) + 30 / df)
  nodes <- min(max(ceiling((high - low) / pmin(sqrt(2 / df), 0.7)), 16), 64)
  blended(lapply(seq(0, 1, length.out = nodes), function(share) {
    precision <- exp(low + share * (high - low))
    log_weight <- dgamma(precision, df / 2, df / 2, log = TRUE) + log(precision * (high - low) / (nodes - 1))
    normal_part(centre, sd, x, se / sqrt(precision), log_weight)
  }))
}

# A normal or t density about `centre`, cut to (lower, upper), by quadrature outward from its highest point.
# `log_height` gives prior x likelihood there.
cut_part <- function(centre, se, df, lower, upper, log_height) {
  top <- pmin(pmax(centre, lower), upper)
  z <- (top - centre) / se
  df <- pmin(df, 1e14)
  base <- df + z^2
  unit <- 1 / pmax((df + 1) * abs(z) / base, sqrt((df + 1) / base))
  room <- base * expm1(80 / pmax(df - 2, 0.5))
  reach <- room / (sqrt(z^2 + room) + abs(z))
  # The integrals of 1, d and d^2 from the top to q, where d is in standard errors.
  outward <- function(q, i = seq_along(top)) {
    sums <- matrix(0, length(i), 3)
    far <- pmin(pmax((q - top[i]) / se[i], -reach[i]), reach[i])
    some <- which(far != 0)
    if (!length(some)) return(sums)
    i <- i[some]
    span <- asinh(far[some] / unit[i])
    steps <- sinh(outer(span, legendre$at))
    d <- unit[i] * steps
    mass <- exp(-(df[i] + 1) / 2 * log1p(d * (2 * z[i] + d) / base[i])) * sqrt(1 + steps^2) * (unit[i] * span)
    sums[some, ] <- c(mass %*% legendre$weight, (mass * d) %*% legendre$weight, (mass * d^2) %*% legendre$weight)
    sums
  }
  start <- outward(lower)
  whole <- outward(upper) - start
  up_to <- function(q, i) {
    sums <- whole[i, , drop = FALSE] * (q >= upper[i])
    inside <- which(q > lower[i] & q < upper[i])
    sums[inside, ] <- outward(q[inside], i[inside]) - start[i[inside], ]
    sums / whole[i, 1]
  }
  away <- whole[, 2] / whole[, 1]
  list(
    evidence = log_height(top) + log(whole[, 1] * se), mean = top + se * away,
    variance = se^2 * (whole[, 3] / whole[, 1] - away^2),
    cdf = function(q, i) up_to(q, i)[, 1],
    below = function(q, i) rowSums(up_to(q, i) * cbind(top[i], se[i], 0)),
    draw = function(i) {
      side <- ifelse(lower[i] + upper[i] > 2 * centre[i], -1, 1) # the lower tail keeps its digits
      ends <- lapply(list(lower[i], upper[i]), function(end) side * (end - centre[i]) / se[i])
      nu <- ifelse(df[i] > 1e8, Inf, df[i])
      near <- pt(do.call(pmax, ends), nu, log.p = TRUE)
      u <- runif(length(i))
      level <- near + log1p(u * expm1(pt(do.call(pmin, ends), nu, log.p = TRUE) - near))
      flat <- (upper[i] - lower[i]) / se[i] < 1e-4 * unit[i]
      drawn <- ifelse(flat, lower[i] + u * (upper[i] - lower[i]), centre[i] + side * se[i] * qt(level, nu, log.p = TRUE))
      pmin(pmax(drawn, lower[i]), upper[i])
    }
  )
}

blended <- function(parts) {
  across <- function(f) do.call(cbind, lapply(parts, f))
  logs <- across(function(part) part$evidence)
  share <- row_shares(logs)
  averaged <- function(name) function(q, i) rowSums(share[i, , drop = FALSE] * across(function(part) part[[name]](q, i)))
  c(
    mixed_moments(share, list(mean = across(function(part) part$mean), variance = across(function(part) part$variance))),
    list(evidence = log_row_sums(logs), cdf = averaged("cdf"), below = averaged("below"), draw = function(i) {
      chosen <- pick(share, i)
      drawn <- numeric(length(i))
      for (k in unique(chosen)) drawn[chosen == k] <- parts[[k]]$draw(i[chosen == k])
      drawn
    })
  )
}

# For vectors of cells, none of them a point mass.
slab_part <- function(p, rows) {
  x <- rows$x
  size <- rows$size
  df <- rows$df %||% rep(Inf, length(x))
  switch(p$family,
    normal = if (is.null(rows$df)) normal_part(p$mean, p$sd, x, size) else t_part(p$mean, p$sd, x, size, df),
    uniform = cut_part(x, size, df, p$lower, p$upper, function(at) log_density(rows, at) - log(p$upper - p$lower)),
    laplace = {
      log_height <- function(at) log_density(rows, at) - abs(at - p$mean) / p$scale - log(2 * p$scale)
      blended(list(
        cut_part(x + size^2 / p$scale, size, df, p$mean - Inf, p$mean, log_height),
        cut_part(x - size^2 / p$scale, size, df, p$mean, p$mean + Inf, log_height)
      ))
    },
    gamma = {
      shape <- p$shape + x
      rate <- p$rate + size
      list(
        evidence = log_rising(p$shape, x) + ifelse(x > 0, x * log(p$shape / p$rate * size), 0) - lgamma(x + 1) -
          shape * log1p(size / p$rate),
        mean = shape / rate, variance = shape / rate^2,
        cdf = function(q, i) pgamma(q * rate[i], shape[i]),
        below = function(q, i) shape[i] / rate[i] * pgamma(q * rate[i], shape[i] + 1),
        draw = function(i) rgamma(length(i), shape[i]) / rate[i]
      )
    },
    beta = {
      lost <- size - x
      a <- p$alpha + x
      b <- p$beta + lost
      c(moments_of(list(family = "beta", alpha = a, beta = b)), list(
        evidence = lchoose(size, x) - x * log1p(p$beta / p$alpha) - lost * log1p(p$alpha / p$beta) +
          log_rising(p$alpha, x) + log_rising(p$beta, lost) - log_rising(p$alpha + p$beta, size),
        cdf = function(q, i) pbeta(q, a[i], b[i]),
        below = function(q, i) a[i] / (a[i] + b[i]) * pbeta(q, a[i] + 1, b[i]),
        draw = function(i) rbeta(length(i), a[i], b[i])
      ))
    }
  )
}

updated <- function(prior, rows) {
  at <- points_of(prior)
  rows_at <- function(cells) c(rows["kind"], lapply(rows[-1], function(v) v[row(at)[cells]]))
  spread <- which(is.na(at))
  points <- which(!is.na(at))
  evidence <- mean <- variance <- matrix(0, nrow(at), ncol(at))
  mean[points] <- at[points]
  evidence[points] <- log_density(rows_at(points), at[points])
  if (length(spread)) {
    slab <- slab_part(lapply(prior, function(v) if (is.matrix(v)) v[spread] else v), rows_at(spread))
    evidence[spread] <- slab$evidence
    mean[spread] <- slab$mean
    variance[spread] <- slab$variance
  }
  place <- cumsum(is.na(at))
  either <- function(values, i, f) {
    some <- is.na(at[i])
    if (any(some)) values[some] <- f(some, place[i[some]])
    values
  }
  list(
    evidence = evidence, mean = mean, variance = variance, at = at,
    cdf = function(q, i) either(as.double(at[i] <= q), i, function(some, j) slab$cdf(q[some], j)),
    below = function(q, i) either(at[i] * (at[i] <= q), i, function(some, j) slab$below(q[some], j)),
    draw = function(i) either(at[i], i, function(some, j) slab$draw(j))
  )
}

log_marginal <- function(prior, rows) log_row_sums(log(prior$weight) + updated(prior, rows)$evidence)

# Each row's posterior, given the weight of each cell. A row whose q is NA is skipped.
mixture_of <- function(weight, part) {
  n <- nrow(weight)
  live <- which(weight > 1e-15)
  of_row <- row(weight)[live]
  summed <- function(f) function(q) {
    q <- rep_len(q, n)
    asked <- !is.na(q[of_row])
    terms <- 0 * weight
    terms[live[asked]] <- weight[live[asked]] * f(q[of_row[asked]], live[asked])
    rowSums(terms) + ifelse(is.na(q), NA, 0)
  }
  moments <- mixed_moments(weight, part)
  list(
    weight = weight, part = part, mean = moments$mean, sd = sqrt(moments$variance),
    cdf = summed(part$cdf), below = summed(part$below),
    mass_at = summed(function(q, i) !is.na(part$at[i]) & part$at[i] == q),
    draw = function(rows) part$draw(rows + n * (pick(weight, rows) - 1))
  )
}

bayes_rule <- function(prior, rows) {
  part <- updated(prior, rows)
  mixture_of(row_shares(log(prior$weight) + part$evidence), part)
}
