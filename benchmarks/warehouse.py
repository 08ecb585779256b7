"""Whole processes: the command line and the flow, from a file to a published warehouse."""

import os
import shutil
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Timing, time_process
from ebpipe.pipeline.ingest import SETTLED_SECONDS
from ebpipe.pipeline.project import load_project
from ebpipe.pipeline.run import run_project
from ebpipe.warehouse.database import Warehouse, reading

EBPIPE = str(Path(sys.executable).with_name("ebpipe"))
FIT_COUNTS = ["gamma_poisson", "--count", "claims", "--name", "claims"]
PROJECT = """
[datasets.policies]
path = "{path}"

[analyses.claims]
dataset = "policies"
method = "gamma_poisson"
count = "claims"
"""
# The same job as ebpipe's: a negative binomial on the frequency table, and each row's mean, sd and interval.
R_SCRIPT = """
library(data.table)
setDTthreads(0)
arguments <- commandArgs(TRUE)
rows <- fread(arguments[1])
table <- rows[, .N, by = claims]
fit <- suppressWarnings(MASS::glm.nb(claims ~ 1, table, weights = N))
shape <- fit$theta + table$claims
rate <- fit$theta / exp(coef(fit)[[1]]) + 1
table[, `:=`(post_mean = shape / rate, post_sd = sqrt(shape) / rate,
             post_lower = qgamma(0.025, shape, rate), post_upper = qgamma(0.975, shape, rate))]
rows[table, on = "claims", `:=`(post_mean = i.post_mean, post_sd = i.post_sd,
                                post_lower = i.post_lower, post_upper = i.post_upper)]
fwrite(rows, arguments[2])
"""


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="ebpipe-benchmark-")


def _folder():
    return Path(tempfile.mkdtemp(dir=_scratch().name))


def _write_counts(path, n, seed=1):
    """In blocks: a child process's peak memory starts from its parent's."""
    rng = np.random.default_rng(seed)
    with path.open("wb") as file:
        for start in range(0, n, 1_000_000):
            policy = np.arange(start, min(start + 1_000_000, n))
            block = pl.DataFrame({"policy": policy, "claims": rng.poisson(rng.gamma(0.7, 0.3, len(policy)))})
            block.write_csv(file, include_header=not start)
    return path


def _best(command, folder, repeats=3, before=lambda: None):
    return min((before(), time_process(command, cwd=folder))[1] for _ in range(repeats))


def _first_fit(folder, *arguments, repeats=1):
    """Into a new warehouse each time, so that nothing is found unchanged."""

    def clear():
        shutil.rmtree(folder / "warehouse", ignore_errors=True)

    return _best([EBPIPE, "fit", *arguments], folder, repeats, clear)


@cache
def _counts(n):
    folder = _folder()
    _write_counts(folder / "claims.csv", n)
    return folder, *_first_fit(folder, "claims.csv", *FIT_COUNTS, "--no-validate")


@cache
def _estimates(n):
    folder, rng = _folder(), np.random.default_rng(1)
    se = rng.uniform(0.5, 2, n)
    estimate = rng.normal(np.where(rng.random(n) < 0.8, 0, 2 * rng.standard_t(3, n)), se)
    pl.DataFrame({"test": np.arange(n), "lift": estimate, "se": se}).write_parquet(folder / "tests.parquet")
    return folder, *_first_fit(folder, "tests.parquet", "ash", "--estimate", "lift", "--se", "se")


def _ask(folder, query):
    with reading(Warehouse(folder / "warehouse")) as connection:
        return connection.execute(query).fetchall()


def small_fit():
    folder = _folder()
    _write_counts(folder / "claims.csv", 1000)
    seconds, _ = _first_fit(folder, "claims.csv", *FIT_COUNTS, "--no-validate", repeats=5)
    return Timing("`ebpipe fit --no-validate`, a small CSV, a new warehouse", seconds, "1.5 s")


def counts_to_stored_rows():
    folder, seconds, memory = _counts(50_000_000)
    (folder / "peer.R").write_text(R_SCRIPT)
    peer_seconds, peer_memory = time_process(["Rscript", "peer.R", "claims.csv", "peer.csv"], cwd=folder)
    theirs = pl.read_csv(folder / "peer.csv", n_rows=100_000)["post_mean"]
    (folder / "peer.csv").unlink()
    ours = np.ravel(_ask(folder, "select post_mean from results.claims limit 100000"))
    agrees = np.allclose(ours, theirs, rtol=1e-3)
    job, peer = "5e7 counts in CSV, to each row's posterior stored", "data.table, glm.nb and fwrite"
    note = f"{memory:.2f} GB; R {peer_memory:.2f} GB"
    return Timing(job, seconds, "2x, under 2 GB", peer, peer_seconds, agrees, note)


def ten_times_the_counts():
    small, large = (_counts(n)[1] for n in (5_000_000, 50_000_000))
    return Timing(
        "5e7 counts against 5e6", large, "12 times", note=f"{large / small:.1f} times {small:.3g} s"
    )


def estimates_through_ash():
    folder, seconds, memory = _estimates(10_000_000)
    ((agrees,),) = _ask(
        folder, "select checks_passed > 0 and checks_failed + checks_unfinished = 0 from status"
    )
    job = "1e7 estimates in Parquet, through `ash`, stored, validated and reported"
    return Timing(job, seconds, "60 s, 3 GB", agrees=agrees, note=f"{memory:.2f} GB")


def ten_times_the_estimates():
    small, large = (_estimates(n)[1] for n in (1_000_000, 10_000_000))
    return Timing(
        "1e7 estimates against 1e6", large, "12 times", note=f"{large / small:.1f} times {small:.3g} s"
    )


def one_row_by_sql():
    command = [EBPIPE, "sql", "select * from results.tests where test = 7654321"]
    return Timing(
        "`ebpipe sql`, one row of a 1e7-row result", _best(command, _estimates(10_000_000)[0])[0], "0.5 s"
    )


def nothing_changed():
    """Each side starts its own temporary server."""
    folder = _folder()
    _write_counts(folder / "claims.csv", 5_000_000)
    (folder / "ebpipe.toml").write_text(PROJECT.format(path="claims.csv"))
    (folder / "empty.py").write_text(
        "import ebpipe.flows, prefect\nprefect.flow(lambda: None, name='empty')()"
    )
    time.sleep(SETTLED_SECONDS)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT")}
    where = {"cwd": folder, "env": inherited | {"PREFECT_HOME": str(folder / "prefect")}}
    time_process([EBPIPE, "run"], **where)
    commands = ([EBPIPE, "run"], [sys.executable, "empty.py"])
    ours, empty = np.min(
        [[time_process(command, **where)[0] for command in commands] for _ in range(2)], axis=0
    )
    job, note = "`ebpipe run`, nothing changed, 5e6 rows", f"{ours - empty:+.1f} s"
    return Timing(job, ours, "within 2 s", "an empty Prefect flow", empty, note=note)


def thousandth_run():
    """Every run loads a changed file and publishes a new fit. The untimed ones share a process."""
    folder, seeds = _folder(), iter(range(10_000))
    (folder / "ebpipe.toml").write_text("validate = false\n" + PROJECT.format(path="claims.csv"))
    project, warehouse = load_project(folder / "ebpipe.toml"), Warehouse(folder / "warehouse")

    def change():
        _write_counts(folder / "claims.csv", 1000, next(seeds))

    change()
    first, _ = _first_fit(folder, "claims.csv", *FIT_COUNTS, "--no-validate", repeats=5)
    for _ in range(998):
        change()
        run_project(project, warehouse, "fit")
    last, _ = _best([EBPIPE, "fit", "claims.csv", *FIT_COUNTS, "--no-validate"], folder, 5, change)
    note = f"{last / first - 1:+.0%} on the first, {first:.3g} s"
    return Timing("the 1,000th small run on a warehouse", last, "within 10% of the first", note=note)


JOBS = [
    small_fit,
    counts_to_stored_rows,
    ten_times_the_counts,
    estimates_through_ash,
    ten_times_the_estimates,
    one_row_by_sql,
    nothing_changed,
    thousandth_run,
]
