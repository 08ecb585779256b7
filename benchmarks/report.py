"""The report of a large warehouse: `ebpipe report` as a whole process, with nothing drawn beforehand."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Timing, time_process

EBPIPE = str(Path(sys.executable).with_name("ebpipe"))


def _report(job, table, fit):
    with tempfile.TemporaryDirectory() as folder:
        table.write_parquet(Path(folder, "table.parquet"))
        time_process([EBPIPE, "fit", "table.parquet", *fit.split()], cwd=folder)
        reports = Path(folder, "warehouse", "reports")
        shutil.rmtree(reports, ignore_errors=True)
        seconds, memory = time_process([EBPIPE, "report"], cwd=folder)
        again, _ = time_process([EBPIPE, "report"], cwd=folder)
        size = (reports / "report.html").stat().st_size / 1e6
    note = f"{size:.2f} MB; {memory:.1f} GB of memory; {again:.1f} s when nothing has changed"
    return Timing(f"`ebpipe report`, {job}", seconds, "5 s, 5 MB", note=note)


def _claims(n, segments=1):
    rng = np.random.default_rng(1)
    years = rng.integers(1, 9, n) / 2
    claims = rng.poisson(rng.gamma(2, 0.5, n) * years)
    return pl.DataFrame({"claims": claims, "years": years, "region": rng.integers(segments, size=n)})


def many_counts():
    return _report("1e7 counts", _claims(10**7), "gamma_poisson --count claims --exposure years")


def many_tests():
    z = np.random.default_rng(1).normal(0, 1.1, 10**7)
    return _report("1e7 tests", pl.DataFrame({"z": z}), "p_adjust --z z")


def many_segments():
    fit = "gamma_poisson --count claims --exposure years --by region"
    return _report("10,000 segments", _claims(10**6, 10_000), fit)


JOBS = [many_counts, many_tests, many_segments]
