"""Rows that lie close together and are about as precise, as bins."""

from dataclasses import dataclass

import numpy as np

from ebpipe.core.arrays import Array, map_blocks
from ebpipe.core.likelihoods import Likelihood

BIN_WIDTH = np.pi / 16  # in standard errors; not round, so that round data do not fall on an edge
FAR = 2.0**30  # past this many bins from the centre they widen, so that a key fits in 64 bits
CELL_BITS, KINDS = 42, 128
LEVELS_PER_OCTAVE = 4  # of the standard error
FINER_FROM = 300_000  # units; bins half the size then save a sweep over the exact rows
HUGE, FINEST = (
    2_000_000,
    12,
)  # so many rows are first fitted in bins this much finer, which err 100 times less


@dataclass(frozen=True)
class Binned:
    """The rows that have units, with like ones side by side; and each bin of them as one mean row."""

    data: Likelihood
    units: Array
    means: Likelihood
    totals: Array
    fine: tuple[Likelihood, Array] | None = None  # for a huge table, the same of much finer bins


def binned(data: Likelihood, units: Array) -> Binned:
    if not units.all():
        data, units = data.take(units > 0), units[units > 0]
    is_huge = len(units) > HUGE
    key = _key(data, FINEST, FINEST) if is_huge else _key(data, 2 if units.sum() > FINER_FROM else 1)
    order = np.argsort(key)
    key, data, units = key[order], data.take(order), units[order]
    bins = _means(data, units, np.cumsum(np.append(0, key[1:] != key[:-1])))
    if not is_huge:
        return Binned(data, units, *bins)
    is_worthwhile = len(bins[1]) < len(units) / 4
    return Binned(data, units, *_means(*bins, numbered(_key(bins[0], 2))), bins if is_worthwhile else None)


def outline(data: Likelihood, units: Array, most: int) -> tuple[Likelihood, Array]:
    """The means and totals of the finest bins that are few enough."""
    fineness = 4.0
    while len(units) > most and fineness > 1e-30:
        data, units = _means(data, units, numbered(_key(data, fineness)))
        fineness /= max(len(units) / most, 2) ** 0.75
    return data, units


def bin_key(
    position: Array, se: Array, kinds: Array | int, width: float, per_octave: float
) -> tuple[Array, Array]:
    """An integer that sorts rows by kind, level of error and position; and that position."""
    least = se.min()
    level = ((np.log2(se) - np.log2(least)) * per_octave + 0.5).astype(np.int64)
    widths = width * np.exp2(np.log2(least) + np.arange(level.max() + 1) / per_octave)
    low, high = position.min(), position.max()
    if high - low < FAR * widths[0]:
        cell = (position - (low + high) / 2) / widths[level]
    else:
        cell = FAR * np.arcsinh((position - np.clip(0, low, high)) / widths[level] / FAR)
    return ((level * KINDS + kinds) << CELL_BITS) + np.rint(cell).astype(np.int64), cell


def _key(data: Likelihood, fineness: float, finest_in_se: float = 2) -> Array:
    position, se = data.stabilised()
    is_at_bound = (data.raw == data.link.low) | (data.raw == data.link.high) if data.is_discrete else 0
    per_octave = LEVELS_PER_OCTAVE * float(np.clip(fineness, 1, finest_in_se))
    return bin_key(position, se, data.tail_class + 16 * is_at_bound, BIN_WIDTH / fineness, per_octave)[0]


def numbered(key: Array) -> Array:
    """Each key's place among the distinct ones. Most are among those of a sample, which spares a sort."""
    seen = np.unique(key[:: len(key) // 100_000 + 1])

    def look_up(rows: slice) -> dict[str, Array]:
        place = np.minimum(np.searchsorted(seen, key[rows]), len(seen) - 1)
        return {"place": np.where(seen[place] == key[rows], place, -1)}

    place = map_blocks(look_up, len(key))["place"]
    new = place < 0
    place[new] = len(seen) + np.unique(key[new], return_inverse=True)[1]
    return place


def _means(data: Likelihood, units: Array, index: Array) -> tuple[Likelihood, Array]:
    totals = np.bincount(index, units)
    return type(data)(
        **{name: np.bincount(index, v * units) / totals for name, v in vars(data).items()}
    ), totals
