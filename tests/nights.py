"""Simulated nights for the gate: kinds of table, and ways to break them.

`python tests/nights.py [KIND]` runs ten ordinary nights of each through the pipeline, then the broken ones.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from projects import UNCHECKED, Folder

RATES = {"count": "x", "exposure": "size"}
SHARES = {"successes": "x", "trials": "size"}
MEASUREMENTS = {"estimate": "x", "se": "size"}


def wobbling(rng, rows):
    return round(rows * rng.uniform(0.85, 1.15))


def rates(rng, rows=1200, mean=1.0, shape=2.0, drift=0.05):
    size = rng.uniform(0.5, 3, n := wobbling(rng, rows))
    theta = mean * rng.lognormal(0, drift) * rng.gamma(shape, 1 / shape, n)
    return pl.DataFrame({"x": rng.poisson(theta * size), "size": size})


def shares(rng):
    size = rng.integers(1, 60, n := wobbling(rng, 1200))
    return pl.DataFrame({"x": rng.binomial(size, rng.beta(3, 12, n)), "size": size})


def measurements(rng, rows=1200, effects=lambda rng, n: rng.normal(0.5, 1, n)):
    size = rng.uniform(0.5, 1.5, n := wobbling(rng, rows))
    return pl.DataFrame({"x": rng.normal(effects(rng, n), size), "size": size})


def sparse_effects(rng, n):
    return rng.normal(0, 8, n) * (rng.random(n) < 0.002)


def heavy_tails(rng, n):
    return rng.standard_t(1.5, n) * (rng.random(n) < 0.3)


def skewed_rates(rng):
    """A third are 0, and the rest are log-normal, and lower where the exposure is great."""
    size = rng.lognormal(2, 1.5, n := wobbling(rng, 1200))
    theta = rng.lognormal(0, 1.5, n) * size**-0.3 * (rng.random(n) < 2 / 3)
    return pl.DataFrame({"x": rng.poisson(theta * size), "size": size})


def segments(rng):
    """Three large ones, one small one whose level swings, and one far off that comes and goes."""
    parts = {name: rates(rng, 380, mean) for name, mean in (("a", 0.7), ("b", 1), ("c", 1.5))}
    parts["swings"] = rates(rng, 30, rng.lognormal(0, 1.5), shape=50)
    if rng.random() < 0.5:
        parts["visits"] = rates(rng, 60, 40)
    return pl.concat(part.with_columns(group=pl.lit(name)) for name, part in parts.items())


def small_segments(rng):
    table = rates(rng)
    return table.with_columns(group=rng.integers(0, 100, len(table)))


def covariates(rng):
    """They explain all of the spread, their mix drifts, and the first category comes and goes."""
    n = wobbling(rng, 1200)
    age, size = rng.normal(rng.normal(0, 0.5), 1, n), rng.uniform(0.5, 3, n)
    group = rng.choice(list("abc")[rng.integers(2) :], n)
    x = rng.poisson(size * np.exp(0.6 * age + 0.5 * (group == "c")))
    return pl.DataFrame({"x": x, "size": size, "age": age, "group": group})


def frequencies(rng):
    return rates(rng, 9000).group_by("x").len("units").sort("x")


@dataclass(frozen=True)
class Kind:
    method: str
    roles: dict
    table: Callable

    def project(self, path, more=""):
        roles = "\n".join(f"{role} = {json.dumps(column)}" for role, column in self.roles.items())
        analysis = (
            f'dataset = "t"\nmethod = "{self.method}"\n{roles}\noptions = {{ backtest = false }}\n{more}'
        )
        config = f'{UNCHECKED}[datasets.t]\npath = "night*.csv"\n[analyses.a]\n{analysis}'
        return Folder.make(path, config)


KINDS = {
    "rates": Kind("gamma_poisson", RATES, rates),
    "40 rows": Kind("gamma_poisson", RATES, lambda rng: rates(rng, 40)),
    "rare events": Kind("gamma_poisson", RATES, lambda rng: rates(rng, mean=0.02)),
    "no true spread": Kind("gamma_poisson", RATES, lambda rng: rates(rng, shape=1e9, drift=0)),
    "little spread": Kind("gamma_poisson", RATES, lambda rng: rates(rng, shape=40, drift=0.02)),
    "binomial": Kind("beta_binomial", SHARES, shares),
    "normal": Kind("normal", MEASUREMENTS, measurements),
    "sparse effects": Kind("ash", MEASUREMENTS, lambda rng: measurements(rng, effects=sparse_effects)),
    "free prior": Kind("npmle", RATES, rates),
    "segments": Kind("gamma_poisson", RATES | {"by": "group"}, segments),
    "100 segments": Kind("gamma_poisson", RATES | {"by": "group"}, small_segments),
    "covariates": Kind("gamma_poisson", RATES | {"covariates": ["age", "group"]}, covariates),
    "frequency table": Kind("gamma_poisson", {"count": "x", "frequency": "units"}, frequencies),
}
KINDS |= {
    f"auto: {name}": replace(kind, method="auto") for name, kind in KINDS.items() if name != "free prior"
}
KINDS |= {
    "auto: heavy tails": Kind("auto", MEASUREMENTS, lambda rng: measurements(rng, effects=heavy_tails)),
    "auto: no effects": Kind("auto", MEASUREMENTS, lambda rng: measurements(rng, effects=lambda rng, n: 0)),
    "auto: skewed rates": Kind("auto", RATES, skewed_rates),
}

BREAKS = {
    "half the rows": lambda table: [table.head(len(table) // 2)],
    "3 rows": lambda table: [table.head(3)],
    "99% blank": lambda table: [table.with_columns(x=pl.when(pl.row_index() % 100 == 0).then("x"))],
    "all 0": lambda table: [table.with_columns(x=0)],
    "a renamed column": lambda table: [table, table.rename({"x": "y"})],
}


def night(folder, *tables, **keywords):
    """The outcome of a run on these files."""
    for file in folder.path.glob("night*.csv"):
        file.unlink()
    for number, table in enumerate(tables):
        table.write_csv(folder.path / f"night{number}.csv")
    return folder.run(**keywords).outcomes[0]


def simulate(name, n_nights=10):
    kind, rng = KINDS[name], np.random.default_rng(list(KINDS).index(name))
    with tempfile.TemporaryDirectory() as scratch:
        folder = kind.project(Path(scratch))
        ordinary = [night(folder, kind.table(rng)) for _ in range(n_nights)]
        broken = {how: night(folder, *spoil(kind.table(rng))).kind for how, spoil in BREAKS.items()}
    stopped = [outcome.message for outcome in ordinary if outcome.is_failure]
    print(f"{name}: {len(stopped)} of {n_nights} ordinary nights stopped", broken, *stopped, flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or KINDS:
        simulate(name)
