"""Quantiles of mixtures."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.expansions import Expansion, expansion_of, halley
from ebpipe.core.mixture import Blend, Mixture

NEGLIGIBLE = 1e-16  # a component with no more weight than this in any row cannot move a cdf
FREE_STEPS = 10  # after these, every other step halves the bracket, so that no row can cycle
MOST_STEPS = 400


def quantile(mixture: Mixture, q: float) -> Array:
    """For each row, the least x with P(θ ≤ x) ≥ q."""
    return quantiles(mixture, [q])[0]


@np.errstate(all="ignore")
def quantiles(mixture: Mixture, levels: Sequence[float]) -> list[Array]:
    """`quantile` at several levels, which share their groundwork. A row with no weights gets NaN.

    >>> from ebpipe.core.families import Normals
    >>> spike_and_slab = Mixture.of(Normals, [0.9, 0.1], mean=0, sd=[0, 1])
    >>> np.round(quantiles(spike_and_slab, [0.025, 0.5]), 5)
    array([[-0.67449],
           [ 0.     ]])
    """
    if isinstance(mixture.components, Blend):
        mixture = mixture.components.flattened(mixture.weights)
    if mixture.size == 1:
        return [mixture.components.quantile(q)[0] for q in levels]
    if mixture.components.in_order():
        return _of_ordered(mixture, levels)
    points = mixture.components.is_point()
    if points.any():
        return _beside_points(mixture, points, levels)
    smooth = _part(mixture, mixture.weights)
    return [_of_smooth(smooth, np.array([q])) for q in levels]


def _of_ordered(mixture: Mixture, levels: Sequence[float]) -> list[Array]:
    """The weights say which component holds the quantile."""
    through = mixture.weights.copy()
    for k in range(1, len(through)):  # several times faster than cumsum down columns
        through[k] += through[k - 1]

    def solve(q: float) -> Array:
        goal = q * through[-1]
        index = (through[:-1] < goal).sum(axis=0, dtype=np.int32, keepdims=True)

        def pick(values: Array) -> Array:
            return values if len(values) == 1 else np.take_along_axis(values, index, axis=0)

        level = np.clip(1 - (pick(through) - goal) / pick(mixture.weights), 0, 1)
        return (mixture.components.map(pick).quantile(level) + 0 * level)[0]

    return [solve(q) for q in levels]


def _beside_points(mixture: Mixture, points: Array, levels: Sequence[float]) -> list[Array]:
    """A quantile is at a point mass, or is one of the rest at a level that allows for the masses."""
    some = points.any(axis=1)
    at, mass = np.broadcast_arrays(
        mixture.components.select(some).moments()[0], mixture.weights[some] * points[some]
    )
    rest = mixture.weights * ~points
    share = rest.sum(axis=0)
    smooth = _part(mixture, rest / np.where(share > 0, share, 1))
    expansion = expansion_of(smooth.components)
    before = np.array([share * expansion.cdf(smooth, x) + (mass * (at < x)).sum(axis=0) for x in at])
    through = before + np.array([(mass * (at == x)).sum(axis=0) for x in at])

    def solve(q: float) -> Array:
        found = np.fmin.reduce(np.where((before < q) & (q <= through), at, np.nan))
        level = (q - (mass * (through < q)).sum(axis=0)) / share
        rows = np.flatnonzero(np.isnan(found) & np.isfinite(level))
        found[rows] = _of_smooth(smooth, np.clip(level[rows], 1e-300, 1 - 1e-16), rows)
        return found

    return [solve(q) for q in levels]


def _part(mixture: Mixture, weights: Array) -> Mixture:
    """The mixture with these weights, less the components that count for nothing."""
    heaviest = np.fmax.reduce(weights, axis=1, initial=0)
    kept = heaviest >= min(NEGLIGIBLE, heaviest.max())
    if kept.all():
        return mixture if weights is mixture.weights else Mixture(weights, mixture.components)
    return Mixture(weights[kept], mixture.components.select(kept))


def _of_smooth(mixture: Mixture, q: Array, rows: Array | None = None) -> Array:
    """The quantiles of some rows, or of all, of a mixture that has no point mass."""
    part = mixture if rows is None else mixture.take(rows)
    if part.size == 1:
        return part.components.quantile(q)[0] + 0 * part.weights[0]
    expansion = expansion_of(part.components)
    mean, variance = mixture.moments if rows is None else (moment[rows] for moment in mixture.moments)
    mean, sd, goal = np.broadcast_arrays(mean, np.sqrt(variance), special.ndtri(q))
    odds = np.sqrt(q / (1 - q))
    low, high = expansion.link(mean - sd / odds), expansion.link(mean + sd * odds)  # Cantelli's bounds
    start = np.fmin(np.fmax(expansion.start(part, mean, sd, goal), low), high)
    return expansion.inverse(_solve(expansion, part, goal, start, low, high))


def _solve(expansion: Expansion, mixture: Mixture, goal: Array, x: Array, low: Array, high: Array) -> Array:
    """Halley's steps on the rows still open, with bisection where a step leaves the bracket."""
    found, rows = x.copy(), np.arange(len(x))
    for count in range(MOST_STEPS):
        step, excess, bend = halley(*expansion.at(mixture, x), goal)
        found[rows] = step = x + step
        left = np.flatnonzero(~(np.maximum(np.abs(excess), np.abs(bend)) < expansion.last_step))
        x, step, short = x[left], step[left], excess[left] < 0
        low, high = np.where(short, x, low[left]), np.where(short, high[left], x)
        middle = (low + high) / 2
        trusted = (low < step) & (step < high) & (count < FREE_STEPS or count % 2 == 0)
        x = np.where(trusted, step, middle)
        found[rows[left]] = high
        if not (has_room := (low < middle) & (middle < high)).all():
            left, x, low, high = left[has_room], x[has_room], low[has_room], high[has_room]
        if not len(left):
            break
        if len(left) < len(rows):
            rows, goal, mixture = rows[left], goal[left], mixture.take(left)
    return found
