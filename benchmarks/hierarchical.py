"""The hierarchical model against Stan, and rankings.

Stan runs if its environment is there: micromamba env create --prefix ./.env-stan --file environment-stan.yml
"""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import ebpipe
from benchmarks.harness import Timing, time_python
from ebpipe.validation.bridge import R

ROOT = Path(__file__).parent.parent
STAN_BIN = ROOT / ".env-stan" / "bin"
FLAT = {"shape": {"uniform": [0, 10]}, "rate": {"uniform": [0, 10]}}
DRAWS = 4000


def run_stan():
    """Stan's summary of both sales studies, with its seconds of sampling, less compiling and warm-up."""
    files = [ROOT / "r_reference" / name for name in ("hierarchical_stan.R", "hierarchical.stan")]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("R_", "LD_"))}
    environment["PATH"] = f"{STAN_BIN}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "stan.csv"
        subprocess.run([STAN_BIN / "Rscript", *files, out], env=environment, check=True, capture_output=True)
        return pl.read_csv(out)


def fit_sales(count, exposure):
    table = pl.DataFrame({"sales": count, "days": exposure})
    result = ebpipe.fit(table, "hierarchical", count="sales", exposure="days", hyperprior=FLAT, draws=DRAWS)
    return result.rows, {row["name"]: row for row in result.parameters.to_dicts()}


def sales():
    count = R.evaluate("set.seed(1); rpois(5000, rgamma(5000, 5, 1))", {})
    seconds, (_, each_day) = time_python(lambda: fit_sales(count, 1.0))
    job = f"`hierarchical`, 5,000 units, {DRAWS:,} effective draws"
    if not STAN_BIN.exists():
        return Timing(job, seconds, "1,000x", note="Stan's environment is not installed")
    stan = run_stan()
    ours = {"each day": each_day, "one unit": fit_sales([25250], 5000.0)[1]}
    agrees = all(
        abs(ours[row["study"]][row["parameter"]]["value"] - row["mean"]) < 4 * row["se_mean"]
        and abs(ours[row["study"]][row["parameter"]]["se"] / row["sd"] - 1) < 4 / row["n_eff"] ** 0.5
        for row in stan.to_dicts()
    )
    pace = stan.filter(study="each day").select(pl.min("n_eff") / pl.first("seconds")).item()
    note = f"Stan's time is extrapolated to {DRAWS:,} effective draws, from {pace:.1f} a second"
    return Timing(job, seconds, "1,000x", "rstan, extrapolated", DRAWS / pace, agrees, note)


def rankings():
    rng = np.random.default_rng(1)
    se = rng.uniform(0.5, 2, 100_000)
    table = pl.DataFrame({"x": rng.normal(0, np.hypot(1, se)), "se": se})
    seconds, _ = time_python(lambda: ebpipe.fit(table, "normal", estimate="x", se="se", top=100).rows)
    return Timing("`normal` with ranks, 1e5 units", seconds, "5 s")


JOBS = [sales, rankings]
