"""One call of `ebpipe.fit(...).rows`, timed in a process of its own, on the code of any checkout.

The process runs this file alone, so it uses nothing but what every release has: `ebpipe.fit`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import polars as pl

ROOT = Path(__file__).parents[1]
RATES = ("count", "exposure")
EFFECTS = ("estimate", "se")
ROLES = {  # each is played by the column of its name
    "robbins": ("count",),
    "gamma_poisson": RATES,
    "hierarchical": RATES,
    "beta_binomial": ("successes", "trials"),
    "james_stein": ("z",),
    "normal": EFFECTS,
    "tweedie": ("z",),
    "g_model": EFFECTS,
    "npmle": EFFECTS,
    "ash": EFFECTS,
    "species": ("count",),
    "p_adjust": ("z",),
    "q_value": ("z",),
    "local_fdr": ("z",),
    "bayes": RATES,
    "auto": EFFECTS,
}
OPTIONS = {"bayes": {"prior": {"shape": 2, "rate": 1}}}
SEGMENT_ROWS = 100
WARM_UP_ROWS = 3000


def simulate(method, n, segmented=False):
    """Skewed effects with log-normal errors, log-normal rates, or two-humped proportions."""
    rng, roles = np.random.default_rng(2027), ROLES[method]
    columns = {"by": np.arange(n) // SEGMENT_ROWS} if segmented else {}
    level = rng.normal(0, 0.5, n // SEGMENT_ROWS + 1)[columns["by"]] if segmented else 0.0
    if "count" in roles:
        exposure = rng.integers(1, 731, n) / 365
        columns |= {"count": rng.poisson(rng.lognormal(level, 1, n) * exposure), "exposure": exposure}
    elif "trials" in roles:
        trials = rng.geometric(0.02, n)
        share = np.where(rng.random(n) < 0.7, rng.beta(2, 20, n), rng.beta(9, 6, n))
        share /= share + (1 - share) * np.exp(-level)
        columns |= {"successes": rng.binomial(trials, share), "trials": trials}
    else:
        effect = (rng.gamma(2, 0.7, n) - 0.5) * (rng.random(n) < 0.15) + level
        se = rng.lognormal(-1, 0.6, n)
        columns |= (
            {"z": rng.normal(2 * effect, 1)}
            if "z" in roles
            else {"estimate": rng.normal(effect, se), "se": se}
        )
    return pl.DataFrame({name: values for name, values in columns.items() if name in (*roles, "by")})


def fitted_rows(method, table):
    import ebpipe

    return ebpipe.fit(table, method, **{role: role for role in table.columns}, **OPTIONS.get(method, {})).rows


def time_python(function, repeats=5, patience=3.0):
    """The best time of a few calls, and the last value. A slow function is called less often."""
    times = []
    while len(times) < repeats and (len(times) < 2 or sum(times) < patience):
        value = None  # so that two results are never in memory together
        started = time.perf_counter()
        value = function()
        times.append(time.perf_counter() - started)
        if times[-1] > 3 * patience:
            break
    return min(times), value


@dataclass(frozen=True)
class Call:
    method: str
    rows: int
    segmented: bool = False

    def __str__(self):
        size = (
            f"{self.rows // SEGMENT_ROWS:,} segments of {SEGMENT_ROWS}"
            if self.segmented
            else f"{self.rows:,}"
        )
        return f"`{self.method}`, {size} rows"

    def measure(self, checkout=ROOT, timeout=None):
        """Its warm `seconds`, the process's peak `memory` in GB, and the first rows' `post_mean`."""
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder, "measured.json")
            command = [sys.executable, "-P", __file__, json.dumps(asdict(self)), out]
            subprocess.run(
                command, env=os.environ | {"PYTHONPATH": str(checkout)}, timeout=timeout, check=True
            )
            measured = json.loads(out.read_text())
        assert Path(measured["code"]).is_relative_to(checkout), f"{measured['code']} ran, not {checkout}"
        return measured


def _main(call, out):
    import resource

    fitted_rows(call.method, simulate(call.method, WARM_UP_ROWS, call.segmented))  # imports and compiling
    table = simulate(call.method, call.rows, call.segmented)
    seconds, rows = time_python(lambda: fitted_rows(call.method, table))
    measured = {
        "seconds": seconds,
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "post_mean": rows["post_mean"].head(10_000).to_list() if "post_mean" in rows.columns else [],
        "code": sys.modules["ebpipe"].__file__,
    }
    out.write_text(json.dumps(measured))


if __name__ == "__main__":
    _main(Call(**json.loads(sys.argv[1])), Path(sys.argv[2]))
