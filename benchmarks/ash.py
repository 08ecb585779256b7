"""Adaptive shrinkage against ashr. Both sides give mean, sd, lfdr, lfsr, q and s; ebpipe an interval too."""

import sys
from functools import partial

import numpy as np
import polars as pl

import ebpipe
from benchmarks.harness import Timing, time_process, time_python, time_r


def table(n, shape="sparse"):
    rng = np.random.default_rng(1)
    se = 10 ** rng.uniform(-2, 2, n) if shape == "se over four orders" else rng.uniform(0.5, 2, n)
    theta = np.where(rng.random(n) < 0.8, 0, 2 * rng.standard_t(3, n))
    if shape == "two far clusters":
        theta = rng.choice([-50.0, 50.0], n)
    elif shape == "all null":
        theta[:] = 0
    elif shape == "one outlier at 1e6":
        theta[0] = 1e6
    return pl.DataFrame({"estimate": rng.normal(theta, se), "se": se})


def fitted(data, **options):
    result = ebpipe.fit(data, "ash", estimate="estimate", se="se", **options)
    return result, result.rows


def against_ashr(n, goal, shape="sparse", components="normal"):
    data = table(n, shape)
    seconds, (result, rows) = time_python(lambda: fitted(data, components=components))
    code = "a <- ashr::ash(x, se, mixcompdist = components); list(loglik = a$loglik, mean = ashr::get_pm(a))"
    x, se = data["estimate"].to_numpy(), data["se"].to_numpy()
    r_seconds, r = time_r(code, ["ashr", "mixsqp"], x=x, se=se, components=components)
    gain = result.fits["log_likelihood"][0] - r["loglik"][0]
    apart = np.abs((rows["post_mean"].to_numpy() - r["mean"]) / se).max()
    note = f"log-likelihood {gain:+.2g}; means within {apart:.1g} se"
    job = f"ash, {components} components, {n:,} rows, {shape}"
    return Timing(job, seconds, goal, "ashr", r_seconds, bool(gain > -1e-6 * n and apart < 0.05), note)


def default_intervals():
    data = table(100_000)
    plugin, default = (
        time_python(partial(fitted, data, intervals=kind))[0] for kind in ("plugin", "adjusted")
    )
    return Timing("ash, 100,000 rows, default intervals", default, "0.5x", "plug-in intervals", plugin)


def ten_million_rows():
    code = "from benchmarks.ash import fitted, table; fitted(table(10_000_000))"
    seconds, memory = time_process([sys.executable, "-c", code])
    return Timing("ash, 10,000,000 rows, whole process", seconds, "30 s, 2 GB", note=f"{memory:.2f} GB")


def many_segments():
    segment = pl.int_range(pl.len()) // 100
    data = table(1_000_000).with_columns(pl.col("estimate") * (1 + segment % 3), segment=segment)
    seconds, _ = time_python(lambda: fitted(data, by="segment"), repeats=1)
    return Timing("ash, 10,000 segments of 100 rows", seconds, "30 s")


UNTUNED = ("two far clusters", "all null", "se over four orders", "one outlier at 1e6")
JOBS = [
    partial(against_ashr, 100_000, "50x"),
    partial(against_ashr, 1000, "10x"),
    *(partial(against_ashr, 100_000, "", shape) for shape in UNTUNED),
    partial(against_ashr, 100_000, "", components="uniform"),
    default_intervals,
    ten_million_rows,
    many_segments,
]
