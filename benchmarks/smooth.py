"""g-modelling, Tweedie's formula, James-Stein and Robbins."""

from functools import partial

import numpy as np
import polars as pl

import ebpipe
from benchmarks.harness import Timing, frequencies, time_python, time_r

ROWS = 10_000_000
DECONV = """
    if (is.numeric(frequency)) {
      # Its binomial family takes no frequencies, so it is given the two matrices that it would make.
      Q <- scale(splines::ns(grid, 5), scale = FALSE)
      Q <- sweep(Q, 2, sqrt(colSums(Q^2)), "/")
      P <- vapply(grid, function(theta) dbinom(successes, trials, theta), frequency)
      deconvolveR::deconv(tau = grid, y = frequency, P = P, Q = Q)$stats[, "g"]
    } else {
      deconvolveR::deconv(tau = grid, X = cbind(trials, successes), family = "Binomial")$stats[, "g"]
    }
"""


def g_model_binomial(tabulated, n=100_000):
    """ebpipe groups equal rows by itself, and deconvolveR does not: only the table is like for like."""
    rng = np.random.default_rng(1)
    trials = rng.integers(1, 61, n)
    roles, job = frequencies(
        {"trials": trials, "successes": rng.binomial(trials, rng.beta(2, 5, n))}, tabulated
    )
    table, grid = pl.DataFrame(roles), (np.arange(1, 100) / 100).tolist()
    arguments = {role: role for role in roles} | {"grid": grid, "intervals": "none"}
    seconds, result = time_python(lambda: ebpipe.fit(table, "g_model", **arguments))
    peer_seconds, g = time_r(DECONV, ["deconvolveR"], grid=grid, **roles)
    gap = np.abs(result.segment_fits[0].curves["prior"]["g"] - g).max()
    note = f"g differs by {gap:.0e}"
    return Timing(f"`g_model`, binomial, {job}", seconds, "", "deconvolveR", peer_seconds, gap < 1e-5, note)


def _ten_million(method, role, values):
    table = pl.DataFrame({role: values})
    seconds, _ = time_python(lambda: ebpipe.fit(table, method, **{role: role}).rows, repeats=2)
    return Timing(f"`{method}`, 1e7 rows of {role}, with every row's result", seconds, "2 s")


def _z():
    rng = np.random.default_rng(1)
    return rng.normal(rng.standard_t(3, ROWS) * (rng.random(ROWS) < 0.2))


def tweedie():
    return _ten_million("tweedie", "z", _z())


def james_stein():
    return _ten_million("james_stein", "z", _z())


def robbins():
    return _ten_million("robbins", "count", np.random.default_rng(1).negative_binomial(0.7, 0.75, ROWS))


JOBS = [
    partial(g_model_binomial, tabulated=True),
    partial(g_model_binomial, tabulated=False),
    tweedie,
    james_stein,
    robbins,
]
