"""Where a smooth prior lives: a grid laid from the data, and a basis on it.

All is done on the scale where the noise does not depend on θ: √θ for counts, arcsin √θ for proportions.
"""

from dataclasses import dataclass

import numpy as np

from ebpipe.core.arrays import Array, weighted_quantile
from ebpipe.core.errors import require
from ebpipe.core.fitting.splines import natural_spline
from ebpipe.core.likelihoods import Likelihood

FEWEST_POINTS, AMPLE_POINTS, MOST_POINTS = 100, 500, 4000
REACH = 3.5  # posterior standard deviations that the grid covers on each side of a row
OUTLYING = 10.0  # typical deviations past which a row adds no more to the spread
FURTHEST_NOISE = 6.0  # standard errors past which an estimate is taken at its word
# The change in log g, as a root mean square, that costs one unit of penalty. Set by simulation.
CONJUGATE_SCALE, SPLINE_SCALE = 3.0, 0.5


@dataclass(frozen=True)
class Layout:
    theta: Array
    position: Array  # linear in the bulk of the data and logarithmic in the tails
    conjugate: Array
    too_precise: int  # units whose noise is less than the grid's rounding

    def spline(self, degree: int) -> Array:
        """The conjugate family, lightly penalised, then a natural spline for departures from it."""
        size = len(self.theta)
        require(degree + 3 <= size, f"A grid of {size} points is too small for degree {degree}.")
        knots = np.linspace(self.position[0], self.position[-1], size)
        spline = natural_spline(knots, degree)(self.position)
        columns, triangle = np.linalg.qr(np.column_stack([np.ones(size), self.conjugate, spline]))
        columns *= np.where(np.diag(triangle) < 0, -1, 1) * np.sqrt(size)
        return np.column_stack([columns[:, 1:3] * CONJUGATE_SCALE, columns[:, 3:] * SPLINE_SCALE])


def lay_grid(data: Likelihood, units: Array, size: int | None = None) -> Layout:
    """Even points that reach every row, except that long stretches with no data take only a few."""
    value, width = data.stabilised()
    low, high = data.link.low, data.link.high * np.pi / 2
    centre, where, sd = _crude_posteriors(value, width, units, _pooled(data, units))
    require((np.abs(where) < 1e13 * sd).all(), "A standard error is lost in the rounding of its estimate.")
    edges, distance = _stretches(*np.clip([where - REACH * sd, where + REACH * sd], low, high))
    length, typical = distance[-1], weighted_quantile(sd, units, 0.5)
    room = min(centre - low, high - centre)  # rare events crowd against a bound
    if size is None:
        require(
            length / typical < 2 * MOST_POINTS,
            f"The rows lie so many standard errors apart that {MOST_POINTS:,} grid points cannot tell them "
            "apart, and a smooth prior would barely move them. Use a conjugate prior, or give `grid`.",
        )
        ample = np.clip(length / min(sd.min() / 2, room / 4), FEWEST_POINTS, AMPLE_POINTS)
        size = int(min(max(ample, length / typical), MOST_POINTS))
    steps = (np.arange(size) + 0.5) * length / size

    middle = np.interp(centre, edges, distance)
    deviation = weighted_quantile(np.abs(np.interp(where, edges, distance) - middle), units, 0.5)
    bulk = min(3 * max(deviation, weighted_quantile(width, units, 0.25)), 4 * room + 3 * deviation)
    grid, first = np.unique(data.unstabilised(np.interp(steps, distance, edges)), return_index=True)
    position = np.arcsinh((steps[first] - middle) / bulk)
    conjugate = np.column_stack(data.conjugate_statistics(edges[0] + steps[first]))
    return Layout(grid, position, conjugate, int(units @ (sd < length / size / 2)))


def _pooled(data: Likelihood, units: Array) -> float:
    """The estimate from all units together, kept off the bounds by half an event."""
    whole = data.pooled(units)
    (value,), (error,) = whole.stabilised()
    margin = np.sqrt(2) * error * data.is_discrete
    return float(np.clip(value, data.link.low + margin, max(data.link.high * np.pi / 2 - margin, margin)))


def _crude_posteriors(value: Array, width: Array, units: Array, pooled: float) -> tuple[float, Array, Array]:
    """The centre of the data, and each row's place and sd, erring toward too little shrinkage."""
    unit = weighted_quantile(width, units, 0.25)
    median = weighted_quantile(value, units, 0.5)
    centre = median + np.clip(pooled - median, -unit, unit)
    offset, width = (value - centre) / unit, width / unit
    weight = units / np.maximum(width, 1) ** 4
    tamed = np.minimum(
        np.abs(offset), OUTLYING * np.hypot(width, weighted_quantile(np.abs(offset), units, 0.5))
    )
    variance = max(np.average(tamed**2 - width**2, weights=weight), 0) + 2 * np.sqrt(2 / weight.sum())
    # A noisy row's estimate strays far from any true value: draw it in to where a precise row's would be.
    drawn_in = offset * np.minimum(np.sqrt((variance + 1) / (variance + width**2)), 1)
    place = np.clip(drawn_in, offset - FURTHEST_NOISE * width, offset + FURTHEST_NOISE * width)
    sd = np.where(place == drawn_in, width * np.sqrt(variance / (variance + width**2)), 2 * width)
    return centre, centre + unit * place, unit * sd


def _stretches(starts: Array, ends: Array) -> tuple[Array, Array]:
    """The edges of the union of intervals, and the distance to each edge once the gaps are shortened."""
    starts, ends = np.sort(starts), np.sort(ends)
    gap = np.flatnonzero(ends[:-1] < starts[1:])
    edges = np.concatenate([starts[:1], np.column_stack([ends[gap], starts[gap + 1]]).ravel(), ends[-1:]])
    lengths = np.diff(edges)
    lengths[1::2] = np.minimum(lengths[1::2], lengths[::2].sum() / (4 * max(len(gap), 1)))
    return edges, np.append(0, np.cumsum(lengths))
