"""npmle against mixsqp, on the data that it was tuned on and on other shapes."""

from functools import partial

import numpy as np
import polars as pl

import ebpipe
from benchmarks.harness import Timing, time_python, time_r

MIXSQP = """
    raw <- if (!is.null(d$count)) d$count / d$exposure else
      if (!is.null(d$trials)) d$successes / d$trials else d$estimate
    logs <- vapply(seq(min(raw), max(raw), length.out = 300), function(theta) {
      if (!is.null(d$count)) dpois(d$count, theta * d$exposure, log = TRUE)
      else if (!is.null(d$trials)) dbinom(d$successes, d$trials, theta, log = TRUE)
      else dnorm(d$estimate, theta, d$se, log = TRUE)
    }, raw)
    peaks <- logs[cbind(seq_along(raw), max.col(logs, "first"))]
    L <- exp(logs - peaks)
    sum(log(L %*% mixsqp::mixsqp(L, control = list(verbose = FALSE))$x) + peaks)
"""


def observations(shape, n):
    """By default 80% zeros and 20% heavy-tailed effects, with standard errors from 0.5 to 2."""
    random = np.random.default_rng(1)
    theta = np.where(random.random(n) < 0.8, 0, 2 * random.standard_t(3, n))
    se = random.uniform(0.5, 2, n)
    match shape:
        case "Poisson":
            return {"count": random.poisson(se * random.gamma(2, 2, n)), "exposure": se}
        case "binomial":
            trials = random.integers(1, 60, n)
            return {"successes": random.binomial(trials, random.beta(2, 5, n)), "trials": trials}
        case "two far clusters":
            theta = random.choice([-50, 50], n)
        case "all null":
            theta *= 0
        case "se over four orders":
            se = 10 ** random.uniform(-2, 2, n)
        case "one outlier at 1e6":
            theta[0] = 1e6
    return {"estimate": theta + se * random.normal(size=n), "se": se}


def fit(table, **options):
    return ebpipe.fit(table, "npmle", **{role: role for role in table.columns}, **options)


def against_mixsqp(shape, n, goal):
    roles = observations(shape, n)
    table = pl.DataFrame(roles)
    seconds, result = time_python(lambda: fit(table, grid=300, intervals="none"))
    peer_seconds, peer = time_r(MIXSQP, ["mixsqp"], d=roles)
    (found,) = result.segment_fits
    gain, gap = found.log_likelihood - peer[0], found.optimality_gap
    job = f"`npmle` fit, {n:,} rows, 300 points, {shape}"
    agrees = gain >= -1e-6 * n and gap <= 1e-6
    return Timing(job, seconds, goal, "mixsqp", peer_seconds, agrees, f"log-likelihood {gain:+.2g}")


def intervals():
    table = pl.DataFrame(observations("sparse effects", 100_000))
    seconds, _ = time_python(lambda: fit(table).rows)
    plugin, _ = time_python(lambda: fit(table, intervals="plugin").rows)
    note = f"{seconds / plugin:.1f} times the plug-in time"
    return Timing("`npmle`, 100,000 rows with default intervals", seconds, "2 times plug-in", note=note)


OTHER_SHAPES = [
    "two far clusters",
    "all null",
    "se over four orders",
    "one outlier at 1e6",
    "Poisson",
    "binomial",
]
JOBS = [
    partial(against_mixsqp, "sparse effects", 100_000, "200x"),
    partial(against_mixsqp, "sparse effects", 1000, "10x"),
    *(partial(against_mixsqp, shape, 10_000, "") for shape in OTHER_SHAPES),
    intervals,
]
