"""How a job is timed and reported.

A benchmark module lists its jobs in `JOBS`. A job is a function that times both sides, checks that their
answers agree, and returns a `Timing`.
"""

import os
import subprocess
import time
from dataclasses import dataclass

import polars as pl

from benchmarks.calls import time_python as time_python
from ebpipe.validation.bridge import R

# Validation holds R to one BLAS thread. As a peer it gets them all.
os.environ.setdefault("OPENBLAS_NUM_THREADS", str(os.cpu_count()))


@dataclass(frozen=True)
class Timing:
    job: str
    seconds: float
    goal: str  # such as "100x" or "2 s"
    peer: str = ""
    peer_seconds: float | None = None
    agrees: bool | None = None  # None where there is no peer to agree with
    note: str = ""  # such as the difference in log-likelihood, or peak memory

    def row(self):
        against = f"{self.peer}, {self.peer_seconds:.3g} s" if self.peer_seconds else ""
        ratio = (
            f"{self.peer_seconds / self.seconds:,.{1 if self.peer_seconds < 20 * self.seconds else 0}f}x"
            if self.peer_seconds
            else ""
        )
        agrees = "" if self.agrees is None else "yes" if self.agrees else "NO"
        cells = [self.job, f"{self.seconds:.3g} s", against, ratio, self.goal, agrees, self.note]
        return f"| {' | '.join(cells)} |"


def frequencies(roles, tabulated):
    """The roles' arrays, as they are or as a frequency table; and the words for which."""
    table = pl.DataFrame(roles)
    if not tabulated:
        return roles, f"{len(table):,} rows, the peer's default call"
    table, n = table.group_by(table.columns).len("frequency").sort(table.columns), len(table)
    words = f"{n:,} units, both given a frequency table of {len(table):,} rows"
    return {column.name: column.cast(float).to_numpy() for column in table}, words


def time_r(code, packages=(), **variables):
    """The best time of R code, and its value. It is timed inside R, with its packages and data loaded."""
    timed = """
        for (package in .packages) loadNamespace(package)
        .times <- c()
        while (length(.times) < 5 && sum(.times) < 3) {
          .started <- Sys.time()
          utils::capture.output(.value <- suppressWarnings(eval(parse(text = .code), new.env())))
          .times <- c(.times, as.double(Sys.time() - .started, units = "secs"))
        }
        list(seconds = min(.times), value = .value)
    """
    answer = R.evaluate(timed, {".code": code, ".packages": list(packages), **variables}, timeout=1800)
    return answer["seconds"][0], answer["value"]


def time_process(command, **keywords):
    """A whole process: its seconds, and its peak memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **keywords)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, usage.ru_maxrss / 1e6
