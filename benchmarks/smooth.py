"""g-modelling, Tweedie's formula, James-Stein and Robbins."""

import sys

import numpy as np
import polars as pl

import ebpipe
from benchmarks.harness import Timing, time_process, time_python, time_r

ROWS = 10_000_000


def g_model_binomial():
    rng = np.random.default_rng(1)
    trials = rng.integers(1, 61, 100_000)
    table = pl.DataFrame({"n": trials, "s": rng.binomial(trials, rng.beta(2, 5, len(trials)))})
    grid = (np.arange(1, 100) / 100).tolist()
    seconds, result = time_python(lambda: ebpipe.fit(table, "g_model", successes="s", trials="n", grid=grid))
    peer_seconds, g = time_r(
        'deconvolveR::deconv(tau = grid, X = cbind(n, s), family = "Binomial")$stats[, "g"]',
        ["deconvolveR"],
        grid=grid,
        n=trials,
        s=table["s"].to_numpy(),
    )
    gap = np.abs(result.segment_fits[0].curves["prior"]["g"] - g).max()
    job = "`g_model`, 1e5 binomial rows"
    return Timing(job, seconds, "200x", "deconvolveR", peer_seconds, gap < 1e-5, f"g differs by {gap:.0e}")


def g_model_continuous():
    code = (
        "import ebpipe, numpy as np; rng = np.random.default_rng(1);"
        f"se = rng.uniform(0.5, 2, {ROWS}); ebpipe.g_model(estimate=rng.normal(0, np.hypot(se, 1)), se=se)"
    )
    seconds, memory = time_process([sys.executable, "-c", code])
    return Timing("`g_model` fit, 1e7 distinct rows", seconds, "bounded memory", note=f"{memory:.1f} GB")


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


JOBS = [g_model_binomial, g_model_continuous, tweedie, james_stein, robbins]
