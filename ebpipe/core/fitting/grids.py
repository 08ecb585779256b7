"""Where a prior's atoms may lie: close together near precise rows, and nowhere that no row needs them."""

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.fitting.bins import Binned

USUAL_SIZE = 300
LARGEST_SIZE = 3000
# Spacings in standard errors, finest first, each with the most points that it is worth.
SPACINGS = (
    *((2 ** (-k / 2), USUAL_SIZE) for k in range(10, 4, -1)),
    (0.25, 1000),
    (0.5, 2000),
    (1.0, LARGEST_SIZE),
)


def adaptive_grid(bins: Binned) -> Array:
    """Points that follow the data, whose bins must all say something about θ."""
    position, se = bins.means.stabilised()
    precision = bins.totals * (se.min() / se) ** 2
    pooled = np.average(bins.means.raw, weights=precision)  # the best single atom
    points: list[Array] = [bins.means.unstabilised(lattice(position, se, bins.totals)), np.array([pooled])]
    if bins.means.is_discrete:  # rare events: the whole prior is within one se of an end
        ladder = 2.0 ** np.arange(-3, 7)
        near_one = bins.means.link.high == 1 and pooled > 0.5
        points.append(1 - (1 - pooled) * ladder if near_one else pooled * ladder)
    grid = np.unique(np.clip(np.concatenate(points), bins.means.raw.min(), bins.means.raw.max()))
    return grid[np.append(True, np.diff(grid) > 1e-14 * np.abs(grid[1:]))]


def lattice(position: Array, se: Array, units: Array) -> Array:
    """Points among the positions, at the finest of the spacings that gives few enough."""
    order = np.argsort(position)
    position, se, units = position[order], se[order], units[order]
    lengths = _lengths(position, se)
    for spacing, most in SPACINGS:
        if (points := _spaced(position, lengths, spacing, most)) is not None:
            return points
    # Too many precise rows to give each an atom. Blur them, but keep the places where they crowd.
    blur = max(se.min(), np.sort(np.diff(position))[-min(most, len(position) - 1)] / 4)
    while (points := _spaced(position, _lengths(position, np.maximum(se, blur)), spacing, most)) is None:
        blur *= 1.3
    crowding = np.cumsum(units * (se <= blur))
    return np.union1d(points, position[np.searchsorted(crowding, np.arange(0.5, 100) / 100 * crowding[-1])])


def _lengths(position: Array, se: Array) -> Array:
    """Each gap, in the resolution that is needed there: the least se + distance to any row."""
    from_left = np.minimum.accumulate(se - position) + position
    from_right = np.minimum.accumulate((se + position)[::-1])[::-1] - position
    resolution = np.clip(np.minimum(from_left, from_right), se.min(), se)
    return np.diff(position) / np.minimum(resolution[:-1], resolution[1:])


def _spaced(position: Array, lengths: Array, spacing: float, most: int) -> Array | None:
    """Even steps along each run of near rows, with both its ends; a lone row gets its own position."""
    slack = 1e-6  # so that rounding cannot tip a round number either way
    apart = lengths > 1 + 1 / spacing + slack
    along = np.append(0, np.cumsum(np.where(apart, 1, lengths)))
    first, last = along[np.append(True, apart)], along[np.append(apart, True)]
    counts = np.ceil((last - first) / spacing - slack).astype(int) + 1
    if counts.sum() > most:
        return None
    step = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    stride = (last - first) / np.maximum(counts - 1, 1)
    points = np.interp(np.repeat(first, counts) + step * np.repeat(stride, counts), along, position)
    return np.unique(points)
