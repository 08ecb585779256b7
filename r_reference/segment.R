# The published columns that depend on every row of a segment: running means, and ranks by simulation.

source("model.R", local = TRUE)

RANKS <- c("expected_rank", "rank_lower", "rank_upper", "prob_top")

# The mean of the rates that are no larger, over units. Neighbours that are equal to rounding are tied.
mean_up_to <- function(rate, units) {
  by_rate <- order(rate)
  rising <- rate[by_rate]
  ends <- which(c(rising[-1] > utils::head(rising, -1) * (1 + 1e-12), TRUE))
  last <- rep(ends, diff(c(0, ends)))
  through <- cumsum(units[by_rate])[last]
  ifelse(through > 0, cumsum(units[by_rate] * rising)[last] / through, rising)[order(by_rate)]
}

check_ranks <- function(data, options, fit) {
  counted <- which(data$frequency > 0 & !is.na(fit$columns$post_mean))
  units <- sum(data$frequency[counted])
  draws <- min(floor(fit$effort / units / if (is.null(data[["df"]])) 1 else 2), 4000)
  group <- if (draws >= 50) groups_of(keep_rows(data, counted), fit$labels[counted], fit$model)[[1]]
  if (is.null(group) || cells_of(group) * length(counted) > 8 * fit$effort) {
    for (name in RANKS) not_run(name, "R would take too long to simulate the ranks of so many units.")
    return()
  }
  posterior <- fitted_posterior(group)
  row <- rep(seq_along(counted), data$frequency[counted])
  theta <- posterior$draw(rep(row, draws))
  ranks <- matrix(0, units, draws)
  ranks[order(col(ranks), -theta, runif(length(theta)))] <- seq_len(units) # ties fall at random
  python <- keep_rows(fit$columns, counted[row])
  compare <- function(name, python, r, allowed, reason) {
    agree(name, python, r, 1, sprintf("As a share of what is allowed: six standard errors of R's %d draws, %s.", draws, reason), allowed)
  }
  spread <- sqrt(rowMeans((ranks - rowMeans(ranks))^2))
  compare(
    "expected_rank", python$expected_rank, rowMeans(ranks), spread * (6 / sqrt(draws) + 0.05) + units * 12 / draws,
    "jumps too rare for them to show, and 5% of the rank's sd for Python's broken lines"
  )
  chance_error <- function(p) 6 * sqrt(pmax(p * (1 - p), 0) / draws) + 12 / draws + 0.03
  cumulants <- "and 0.03 for Python's use of three cumulants"
  top <- rowMeans(ranks <= options$top)
  compare("prob_top", python$prob_top, top, pmax(chance_error(top), chance_error(python$prob_top)), cumulants)
  for (end in c("rank_lower", "rank_upper")) {
    level <- (1 + if (end == "rank_lower") -options$level else options$level) / 2
    short <- ranks < python[[end]]
    reached <- ranks <= python[[end]]
    # Ranks are whole, so the cdf steps over the level.
    compare(end, rep(level, units), pmin(pmax(level, rowMeans(short)), rowMeans(reached)), chance_error(level), cumulants)
    error <- max(sd(colMeans(short)), sd(colMeans(reached)), sqrt(level * (1 - level) / units)) / sqrt(draws)
    compare(
      end, level, min(max(level, mean(short)), mean(reached)), 6 * error + 0.002 + min(level, 1 - level) / 5,
      "and a fifth of the tail for Python's three cumulants. This is the chance of a better rank, averaged over units"
    )
  }
}

check <- function(data, options, fit) {
  if (!is.null(fit$columns[["q_value"]])) against("base R: running means", {
    reason <- "Means of the published rates: only rounding differs."
    agree("q_value", fit$columns$q_value, mean_up_to(fit$columns$lfdr, data$frequency), 1e-9, reason, 1)
    agree("s_value", fit$columns$s_value, mean_up_to(fit$columns$lfsr, data$frequency), 1e-9, reason, 1)
  })
  if (!is.null(options$top) && fit$effort > 0) against("base R: simulated ranks", check_ranks(data, options, fit))
}
