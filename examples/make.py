"""Simulate the small tables that the guides use: `./run python examples/make.py [FOLDER]`."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy import special


def labels(prefix, n):
    return [f"{prefix}{i:04d}" for i in range(1, n + 1)]


def claims(rng, n=1200):
    """Fleets in four regions, one of them small, with the next year's claims to test against."""
    region = rng.choice(["north", "south", "west", "islands"], n, p=[0.4, 0.35, 0.23, 0.02])
    rate = rng.gamma(2, 0.15, n) * np.select([region == "south", region == "west"], [1.6, 0.7], 1)
    years = np.round(rng.gamma(2, 3, n) + 0.3, 1)
    later_years = np.round(years * rng.uniform(0.7, 1.3, n), 1)
    table = {"fleet": labels("F", n), "region": region, "years": years, "claims": rng.poisson(rate * years)}
    return table | {"next_years": later_years, "next_claims": rng.poisson(rate * later_years)}


def experiments(rng, n=1500):
    """Lifts in percentage points: most are nothing, and a few are large."""
    lift = (rng.random(n) < 0.35) * rng.laplace(0, 1, n)
    se = np.round(rng.lognormal(-0.4, 0.4, n), 3)
    return {"experiment": labels("E", n), "lift": np.round(rng.normal(lift, se), 3), "se": se}


def expression(rng, n=1300):
    """A table in DESeq2's layout, where a gene with no reads has no estimate."""
    mean = np.round(rng.lognormal(4, 2, n)).astype(int)
    se = np.where(mean > 0, np.sqrt(0.03 + 2 / np.maximum(mean, 1)), np.nan)
    change = (rng.random(n) < 0.2) * rng.normal(0, 1.2, n) + se * rng.standard_normal(n)
    return {"gene": labels("G", n), "baseMean": mean, "log2FoldChange": change.round(3), "lfcSE": se.round(3)}


def abundance(rng, n=900):
    """A survey of a community of 900 species. Those that were missed have no row."""
    seen = rng.poisson(rng.lognormal(0.3, 1.3, n))
    return {"species": labels("S", np.count_nonzero(seen)), "individuals": seen[seen > 0]}


def sellers(rng, n=1000):
    """Most sellers have few reviews."""
    reviews = np.ceil(rng.lognormal(2.8, 1.3, n)).astype(int)
    positive = rng.binomial(reviews, special.expit(rng.normal(1.7, 0.7, n)))
    return {"seller": labels("S", n), "positive": positive, "reviews": reviews}


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent)
    for seed, job in enumerate([claims, experiments, expression, abundance, sellers]):
        table = pl.DataFrame(job(np.random.default_rng(seed))).fill_nan(None)
        table.write_csv(folder / f"{job.__name__}.csv", null_value="NA")
