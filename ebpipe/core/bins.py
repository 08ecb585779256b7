"""Where each observation lies and how precise it is, on one footing for every likelihood."""

from dataclasses import dataclass

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.likelihoods import Binomial, Likelihood, Normal, Poisson, StudentT

BIN_WIDTH = np.pi / 16  # in standard errors; not round, so that round data do not fall on an edge
FAR = 2.0**32  # past this many bins from the centre they widen, so that a key fits in 64 bits
LEVELS_PER_OCTAVE = 4  # of the standard error
FINER_FROM = 300_000  # units; bins half the size then save a sweep over the exact rows


def stabilised(data: Likelihood) -> tuple[Array, Array]:
    """Estimates and standard errors on the scale where the error does not depend on θ."""
    match data:
        case Poisson(count, exposure):
            exposure = np.maximum(exposure, 1e-300)
            return np.sqrt(count / exposure), 0.5 / np.sqrt(exposure)
        case Binomial(successes, trials):
            trials = np.maximum(trials, 1e-300)
            return np.arcsin(np.sqrt(np.minimum(successes / trials, 1))), 0.5 / np.sqrt(trials)
    assert isinstance(data, Normal | StudentT)
    return data.estimate, data.se


def unstabilised(data: Likelihood, position: Array) -> Array:
    """θ at these positions on the scale of `stabilised`."""
    if isinstance(data, Poisson):
        return position**2
    return np.sin(position) ** 2 if isinstance(data, Binomial) else position


@dataclass(frozen=True)
class Binned:
    """The rows that have units, with like ones side by side; and each bin of them as one mean row."""

    data: Likelihood
    units: Array
    means: Likelihood
    totals: Array


def binned(data: Likelihood, units: Array, fineness: float | None = None) -> Binned:
    if fineness is None:
        fineness = 2 if units.sum() > FINER_FROM else 1
    if not units.all():
        data, units = data.take(units > 0), units[units > 0]
    key = _bin_key(data, BIN_WIDTH / fineness, LEVELS_PER_OCTAVE * max(fineness, 1))
    order = np.argsort(key)
    key, data, units = key[order], data.take(order), units[order]
    starts = np.flatnonzero(np.append(True, key[1:] != key[:-1]))
    totals = np.add.reduceat(units, starts)
    means = {name: np.add.reduceat(values * units, starts) / totals for name, values in vars(data).items()}
    return Binned(data, units, type(data)(**means), totals)


def outline(bins: Binned, most: int = 5000) -> tuple[Likelihood, Array]:
    """The bins' means and totals, in wider bins if there are too many."""
    fineness = 2.0
    while len(bins.totals) > most and fineness > 1e-30:
        fineness /= max(len(bins.totals) / most, 2)
        bins = binned(bins.means, bins.totals, fineness)
    return bins.means, bins.totals


def _bin_key(data: Likelihood, width: float, per_octave: float) -> Array:
    """An integer that sorts rows by the level of their standard error, then by position."""
    position, se = stabilised(data)
    least = se.min()
    level = ((np.log2(se) - np.log2(least)) * per_octave + 0.5).astype(np.int64)
    widths = width * np.exp2(np.log2(least) + np.arange(level.max() + 1) / per_octave)
    low, high = position.min(), position.max()
    if high - low < FAR * widths[0]:
        cell = (position - (low + high) / 2) / widths[level]
    else:
        cell = FAR * np.arcsinh((position - np.clip(0, low, high)) / widths[level] / FAR)
    if isinstance(data, StudentT):
        level = level * 16 + np.minimum(12 / data.df, 15).astype(np.int64)
    return (level << 46) + np.rint(cell).astype(np.int64)
