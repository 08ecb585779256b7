"""Good and Toulmin's series for the new species that further effort t will find, plain and smoothed.

Each returns the estimates and their standard errors, with the frequencies taken as independent Poissons.
"""

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.species.table import Abundances


def good_toulmin(table: Abundances, t: Array) -> tuple[Array, Array]:
    """Σ (-1)^(x-1) y(x) tˣ. It is unbiased, but diverges past t = 1: NaN where it overflows."""
    estimate, variance = _series(table, t, 1.0)
    if table.max_count and table.species_beyond:  # each has a term no larger than this up to t = 1
        with np.errstate(over="ignore"):
            variance += table.species_beyond * t ** (2 * table.max_count + 2)
    finite = np.isfinite(variance)
    return np.where(finite, estimate, np.nan), np.where(finite, np.sqrt(variance), np.nan)


def efron_thisted(table: Abundances, t: Array, terms: int) -> tuple[Array, Array]:
    """Euler's transformation of the series, stopped after so many terms."""
    return _smoothed(table, t, np.full(len(t), terms), 1 / (1 + t))


def orlitsky_suresh_wu(table: Abundances, t: Array) -> tuple[Array, Array]:
    """The smoothing with the best known worst-case error past t = 1; up to there, the plain series."""
    estimate, se = good_toulmin(table, np.minimum(t, 1))
    far = t[t > 1]
    terms = np.ceil(np.log(table.sightings * far**2 / (far - 1)) / np.log(9))
    estimate[t > 1], se[t > 1] = _smoothed(table, far, terms, 2 / (2 + far))
    return estimate, se


def _smoothed(table: Abundances, t: Array, terms: Array, chance: Array) -> tuple[Array, Array]:
    """The mean of the partial sums, when the number of terms is Binomial(terms, chance)."""
    table = table.up_to(int(terms.max(initial=1)))
    terms = np.minimum(terms, table.max_count or np.inf).astype(int)[:, None]
    reached = special.bdtrc(np.minimum(table.x - 1, terms), terms, chance[:, None])
    estimate, variance = _series(table, t, reached)
    return estimate, np.sqrt(variance)


def _series(table: Abundances, t: Array, weight: Array | float) -> tuple[Array, Array]:
    with np.errstate(over="ignore", invalid="ignore"):
        terms = np.where(table.x % 2, 1, -1) * np.where(weight, t[:, None] ** table.x * weight, 0)
        return terms @ table.y, terms**2 @ table.y
