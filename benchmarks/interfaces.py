"""Every method through Python, the command line and the flow, on data that nothing was tuned to.

Usage: python -m benchmarks.interfaces [ROWS ...] [METHOD ...]   Prints a Markdown table of seconds.

Python is `ebpipe.fit(...).rows`, warm. The command is a whole `ebpipe fit --no-validate` process on a Parquet
file. The flow is what the analysis takes within `ebpipe run`, with its check against R.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.calls import OPTIONS, ROLES, fitted_rows, simulate
from benchmarks.harness import time_process, time_python

GIVEN_PRIOR = "{ shape = 2, rate = 1 }"


def measure(n, methods, folder):
    """Seconds by method, through each interface."""
    seconds, config = {}, ""
    for method in methods:
        given, table, roles = method in OPTIONS, simulate(method, n), {role: role for role in ROLES[method]}
        python, _ = time_python(partial(fitted_rows, method, table), patience=0.5)
        path = folder / f"{'-'.join(roles)}.parquet"
        table.write_parquet(path)
        flags = [word for role in roles for word in (f"--{role}", role)]
        flags += ["--set", f"prior={GIVEN_PRIOR}"] if given else []
        with tempfile.TemporaryDirectory() as warehouse:
            command, _ = time_process(
                ["ebpipe", "fit", path, method, *flags, "--no-validate", "--warehouse", warehouse]
            )
        seconds[method] = [python, command]
        config += f'[datasets.{method}]\npath = "{path.name}"\n[analyses.{method}]\n'
        config += "".join(f'{k} = "{v}"\n' for k, v in {"dataset": method, "method": method, **roles}.items())
        config += f"options.prior = {GIVEN_PRIOR}\n" if given else ""
    (folder / "ebpipe.toml").write_text(config)
    time_process(["ebpipe", "run"], cwd=folder)
    with duckdb.connect(folder / "warehouse" / "ebpipe.duckdb", read_only=True) as connection:
        for method, flow in connection.execute("select analysis, seconds from analyses").fetchall():
            seconds[method].append(flow)
    return seconds


if __name__ == "__main__":
    methods = [word for word in sys.argv[1:] if word in ROLES] or list(ROLES)
    sizes = [int(float(word)) for word in sys.argv[1:] if word not in ROLES] or [100, 100_000, 10_000_000]
    measured = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            measured.append(measure(size, methods, Path(scratch)))
    print(
        "| method | "
        + " | ".join(f"{size:,} rows" for size in sizes)
        + " |\n"
        + "| --- " * (len(sizes) + 1)
        + "|"
    )
    for name in methods:
        print(f"| `{name}` | " + " | ".join(" / ".join(f"{s:.2g}" for s in m[name]) for m in measured) + " |")
