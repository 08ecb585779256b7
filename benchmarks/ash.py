"""`ash` and `auto` against ashr. All give mean, sd, lfdr and lfsr; ebpipe gives an interval too."""

from functools import partial

import numpy as np
import polars as pl

import ebpipe
from benchmarks.harness import Timing, time_python, time_r


def table(n, shape="sparse", df=None):
    rng = np.random.default_rng(1)
    se = 10 ** rng.uniform(-2, 2, n) if shape == "se over four orders" else rng.uniform(0.5, 2, n)
    theta = np.where(rng.random(n) < 0.8, 0, 2 * rng.standard_t(3, n))
    if shape == "two far clusters":
        theta = rng.choice([-50.0, 50.0], n)
    elif shape == "all null":
        theta[:] = 0
    elif shape == "one outlier at 1e6":
        theta[0] = 1e6
    estimate = theta + se * rng.standard_t(df, n) if df else rng.normal(theta, se)
    return pl.DataFrame({"theta": theta, "estimate": estimate, "se": se, "df": df})


def fitted(data, method="ash", **options):
    result = ebpipe.fit(data, method, estimate="estimate", se="se", **options)
    return result, result.rows


def time_ashr(data, components="normal", df=None):
    code = """
        a <- ashr::ash(x, se, mixcompdist = components, df = if (df > 0) df)
        list(loglik = a$loglik, mean = ashr::get_pm(a))
    """
    x, se = data["estimate"].to_numpy(), data["se"].to_numpy()
    return time_r(code, ["ashr", "mixsqp"], x=x, se=se, components=components, df=df or 0)


def against_ashr(n, goal, shape="sparse", components="normal", df=None):
    data = table(n, shape, df)
    seconds, (result, rows) = time_python(lambda: fitted(data, components=components, df=df and "df"))
    r_seconds, r = time_ashr(data, components, df)
    gain = result.fits["log_likelihood"][0] - r["loglik"][0]
    apart = np.abs((rows["post_mean"].to_numpy() - r["mean"]) / data["se"].to_numpy()).max()
    note = f"log-likelihood {gain:+.2g}; means within {apart:.1g} se"
    job = f"ash, {components} components, {n:,} rows, {shape}" + (f", t with {df} df" if df else "")
    return Timing(job, seconds, goal, "ashr", r_seconds, bool(gain > -1e-6 * n and apart < 0.05), note)


def auto_against_ashr(n=1000):
    """The priors differ, so each side is scored against the truth."""
    data = table(n)
    seconds, (_, rows) = time_python(lambda: fitted(data, "auto"))
    r_seconds, r = time_ashr(data)
    ours, theirs = (
        np.mean((mean - data["theta"].to_numpy()) ** 2) for mean in (rows["post_mean"].to_numpy(), r["mean"])
    )
    note = f"squared error {ours:.3f} against {theirs:.3f}"
    return Timing(f"`auto`, {n:,} rows, sparse", seconds, "1x", "ashr", r_seconds, note=note)


def default_intervals():
    data = table(100_000)
    plugin, default = (
        time_python(partial(fitted, data, intervals=kind))[0] for kind in ("plugin", "adjusted")
    )
    return Timing("ash, 100,000 rows, default intervals", default, "0.5x", "plug-in intervals", plugin)


UNTUNED = ("two far clusters", "all null", "se over four orders", "one outlier at 1e6")
JOBS = [
    partial(against_ashr, 100_000, "50x"),
    partial(against_ashr, 1000, "10x"),
    *(partial(against_ashr, 100_000, "", shape) for shape in UNTUNED),
    partial(against_ashr, 100_000, "50x", components="uniform"),
    partial(against_ashr, 100_000, "50x", components="uniform", df=5),
    auto_against_ashr,
    default_intervals,
]
