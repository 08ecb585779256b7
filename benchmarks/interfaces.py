"""Every method through Python, the command line and the flow, on data that nothing was tuned to.

Usage: python -m benchmarks.interfaces [ROWS ...]   Prints a Markdown table of seconds.

Python is `ebpipe.fit(...).rows`, warm. The command is a whole `ebpipe fit --no-validate` process on a Parquet
file. The flow is what the analysis takes within `ebpipe run`, with its check against R.
"""

import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import polars as pl

import ebpipe
from benchmarks.harness import time_process, time_python

COUNTS = {"count": "count"}
EFFECTS = {"estimate": "estimate", "se": "se"}
ROLES = {
    "robbins": COUNTS,
    "gamma_poisson": COUNTS | {"exposure": "exposure"},
    "hierarchical": COUNTS | {"exposure": "exposure"},
    "beta_binomial": {"successes": "successes", "trials": "trials"},
    "james_stein": {"z": "z"},
    "normal": EFFECTS,
    "tweedie": {"z": "z"},
    "g_model": EFFECTS,
    "npmle": EFFECTS,
    "ash": EFFECTS,
    "species": COUNTS,
    "p_adjust": {"z": "z"},
    "q_value": {"z": "z"},
    "local_fdr": {"z": "z"},
    "bayes": COUNTS | {"exposure": "exposure"},
    "auto": EFFECTS,
}
GIVEN_PRIOR = "{ shape = 2, rate = 1 }"


def simulate(n):
    """Skewed effects with log-normal errors, log-normal rates, and two-humped proportions."""
    rng = np.random.default_rng(2027)
    se = rng.lognormal(-1, 0.6, n)
    effect = (rng.gamma(2, 0.7, n) - 0.5) * (rng.random(n) < 0.15)
    exposure = rng.integers(1, 731, n) / 365
    trials = rng.geometric(0.02, n)
    share = np.where(rng.random(n) < 0.7, rng.beta(2, 20, n), rng.beta(9, 6, n))
    return pl.DataFrame(
        {
            "count": rng.poisson(rng.lognormal(0, 1, n) * exposure),
            "exposure": exposure,
            "successes": rng.binomial(trials, share),
            "trials": trials,
            "estimate": rng.normal(effect, se),
            "se": se,
            "z": rng.normal(2 * effect, 1),
        }
    )


def measure(n, folder):
    """Seconds by method, through each interface."""
    table, seconds, config = simulate(n), {}, ""
    for method, roles in ROLES.items():
        given = method == "bayes"
        part = table.select(roles.values())
        options = {"prior": {"shape": 2, "rate": 1}} if given else {}
        python, _ = time_python(lambda: ebpipe.fit(part, method, **roles, **options).rows, patience=0.5)  # noqa: B023
        path = folder / f"{'-'.join(roles)}.parquet"
        part.write_parquet(path)
        flags = [word for role, column in roles.items() for word in (f"--{role}", column)]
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
    sizes = [int(float(size)) for size in sys.argv[1:]] or [100, 100_000, 10_000_000]
    measured = []
    for size in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            measured.append(measure(size, Path(scratch)))
    print(
        "| method | "
        + " | ".join(f"{size:,} rows" for size in sizes)
        + " |\n"
        + "| --- " * (len(sizes) + 1)
        + "|"
    )
    for name in ROLES:
        print(f"| `{name}` | " + " | ".join(" / ".join(f"{s:.2g}" for s in m[name]) for m in measured) + " |")
