"""Is the answer right? Error and coverage on tables drawn from known truths.

Usage: python -m benchmarks calibration [--method M] [--units N ...] [--likelihoods L ...] [--each]
"""

import argparse
import itertools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import polars as pl

import ebpipe
from benchmarks.truths import SCALES, TRUTHS, simulate
from ebpipe.catalog import METHODS

TABLES = {15: 40, 100: 16, 1500: 2}  # of each truth, by units
MEASURES = ("all", "top 5%", "least precise fifth")


def measure(method, likelihood, name, n, tables):
    """Squared error over the oracle's, the coverage of 95% intervals, and how often the fit was marked."""
    sums = np.zeros(6)
    for seed in range(tables):
        rng = np.random.default_rng([seed, n, list(TRUTHS).index(name)])
        table, theta, oracle = simulate(likelihood, TRUTHS[name], n, rng)
        result = ebpipe.fit(table, method, **{role: role for role in table})
        mean, lower, upper = (result.rows[f"post_{part}"].to_numpy() for part in ("mean", "lower", "upper"))
        covered = (lower <= theta) & (theta <= upper)
        precision = -table["se"] if "se" in table else table.get("exposure", table.get("trials"))
        top, least = np.argsort(-mean)[: -(-n // 20)], np.argsort(precision)[: n // 5]
        # The oracle's error is orthogonal to any other estimate's distance from it, which spares much noise.
        errors = [np.mean((mean - oracle) ** 2), np.mean((oracle - theta) ** 2)]
        misfit = result.fits["status"].item() == "misfit"
        sums += [*errors, covered.mean(), covered[top].mean(), covered[least].mean(), misfit]
    return likelihood, name, n, 1 + sums[0] / sums[1], *sums[2:] / tables


def main(argv):
    parser = argparse.ArgumentParser(prog="python -m benchmarks calibration")
    parser.add_argument(
        "--method", default="auto", choices=[name for name, m in METHODS.items() if m.has_posterior]
    )
    parser.add_argument("--units", type=int, nargs="+", default=list(TABLES))
    parser.add_argument("--likelihoods", nargs="+", default=list(SCALES), choices=list(SCALES))
    parser.add_argument("--truths", nargs="+", default=list(TRUTHS), choices=list(TRUTHS), metavar="NAME")
    parser.add_argument("--repeats", type=float, default=1, help="times the usual number of tables")
    parser.add_argument("--each", action="store_true", help="a row for each truth")
    given = parser.parse_args(argv)
    cases = [
        (given.method, likelihood, name, n, max(round(TABLES.get(n, 1) * given.repeats), 1))
        for likelihood, n, name in itertools.product(given.likelihoods, given.units, given.truths)
    ]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the processes fill the cores
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        rows = list(pool.map(measure, *zip(*cases, strict=True)))
    found = pl.DataFrame(rows, ["likelihood", "truth", "units", "error", *MEASURES, "misfit"], orient="row")
    if given.each:
        _print(
            found.columns,
            [(*row[:3], f"{row[3]:.3f}", *(f"{v:.1%}" for v in row[4:])) for row in found.rows()],
        )
    summary = [
        (
            *key,
            f"{part['error'].median():.2f}; {part['error'].max():.2f}",
            *(
                f"{part[name].mean():.1%}; {part[name].min():.0%} to {part[name].max():.0%}"
                for name in MEASURES
            ),
            f"{part['misfit'].mean():.1%}",
        )
        for key, part in found.group_by("likelihood", "units", maintain_order=True)
    ]
    covers = (f"covers {name}: mean; range" for name in MEASURES)
    _print(["likelihood", "units", "error over the oracle's: median; worst", *covers, "misfit"], summary)


def _print(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()
