"""Quantiles of mixtures."""

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.families import Atoms
from ebpipe.core.mixture import Mixture

TOLERANCE = 1e-10  # in probability


def quantile(mixture: Mixture, q: float) -> Array:
    """For each row, the least x with P(θ ≤ x) ≥ q."""
    if mixture.size == 1:
        return mixture.components.quantile(q)[0]
    if isinstance(mixture.components, Atoms):
        index = np.minimum((np.cumsum(mixture.weights, axis=0) < q).sum(axis=0), mixture.size - 1)
        return np.take_along_axis(mixture.components.at, index[None], axis=0)[0]
    low, high = _bracket(mixture, q)
    return _newton(mixture, q, low, high)


def _bracket(mixture: Mixture, q: float) -> tuple[Array, Array]:
    """Cantelli's bounds, narrowed at each point mass so that the cdf is smooth between them."""
    low = mixture.mean - mixture.sd * np.sqrt((1 - q) / q)
    high = mixture.mean + mixture.sd * np.sqrt(q / (1 - q))
    means, variances = mixture.components.moments()
    for at in means[(variances == 0).any(axis=1)]:
        through = mixture.cdf(at)
        low = np.where(through - mixture.mass_at(at) < q, np.maximum(low, at), low)
        high = np.where(through >= q, np.minimum(high, at), high)
    return low, high


def _newton(mixture: Mixture, q: float, low: Array, high: Array) -> Array:
    """Newton's steps on the rows still open, with bisection where a step leaves the bracket."""
    found = np.clip(mixture.mean + mixture.sd * special.ndtri(q), low, high)
    rows = np.flatnonzero(low < high)
    low, high = low[rows], high[rows]
    x = np.where((low < found[rows]) & (found[rows] < high), found[rows], (low + high) / 2)
    for _ in range(100):
        if not len(rows):
            break
        part = mixture.take(rows)
        with np.errstate(all="ignore"):
            excess = part.cdf(x) - q
            step = x - excess / part.pdf(x)
        found[rows] = x
        low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
        x = np.where((low < step) & (step < high), step, (low + high) / 2)
        still = (np.abs(excess) > TOLERANCE) & (low < x) & (x < high)
        rows, x, low, high = rows[still], x[still], low[still], high[still]
    return found
