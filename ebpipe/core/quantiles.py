"""Quantiles of mixtures."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.expansions import Expansion, expansion_of
from ebpipe.core.families import Atoms
from ebpipe.core.mixture import Mixture
from ebpipe.core.special import LOG_ROOT_2PI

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
    if mixture.size == 1:
        return [mixture.components.quantile(q)[0] for q in levels]
    if isinstance(mixture.components, Atoms):
        return _of_atoms(mixture.weights, mixture.components.at, levels)
    points = mixture.components.is_point()
    if points.any():
        return _beside_points(mixture, points, levels)
    smooth = _part(mixture, mixture.weights)
    return [_of_smooth(smooth, np.array([q])) for q in levels]


def _of_atoms(weights: Array, at: Array, levels: Sequence[float]) -> list[Array]:
    through = weights.copy()
    for k in range(1, len(through)):  # several times faster than cumsum down columns
        through[k] += through[k - 1]
    indices = [(through[:-1] < q * through[-1]).sum(axis=0, dtype=np.int32) for q in levels]
    return [np.take_along_axis(at, index[None], axis=0)[0] + 0 * through[-1] for index in indices]


def _beside_points(mixture: Mixture, points: Array, levels: Sequence[float]) -> list[Array]:
    """A quantile is at a point mass, or else it is a quantile of the rest, at a level that allows for them."""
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
        found[rows] = _of_smooth(smooth.take(rows), np.clip(level[rows], 1e-300, 1 - 1e-16))
        return found

    return [solve(q) for q in levels]


def _part(mixture: Mixture, weights: Array) -> Mixture:
    """The mixture with these weights, less the components that count for nothing."""
    heaviest = np.fmax.reduce(weights, axis=1, initial=0)
    kept = heaviest >= min(NEGLIGIBLE, heaviest.max())
    if kept.all():
        return mixture if weights is mixture.weights else Mixture(weights, mixture.components)
    return Mixture(weights[kept], mixture.components.select(kept))


def _of_smooth(mixture: Mixture, q: Array) -> Array:
    if mixture.size == 1:
        return mixture.components.quantile(q)[0] + 0 * mixture.weights[0]
    expansion = expansion_of(mixture.components)
    mean, sd, score = np.broadcast_arrays(mixture.mean, mixture.sd, special.ndtri(q))
    odds = np.sqrt(q / (1 - q))
    low, high = expansion.link(mean - sd / odds), expansion.link(mean + sd * odds)  # Cantelli's bounds
    start = np.fmin(np.fmax(expansion.start(mean, sd, score), low), high)
    return expansion.inverse(_halley(expansion, mixture, score, start, low, high))


def _halley(expansion: Expansion, mixture: Mixture, goal: Array, x: Array, low: Array, high: Array) -> Array:
    """Solve Φ⁻¹(cdf(x)) = goal, which is nearly a straight line. A step that leaves the bracket bisects."""
    found, rows = x.copy(), np.arange(len(x))
    for count in range(MOST_STEPS):
        cdf, density, slope = expansion.at(mixture, x)
        score = special.ndtri(np.minimum(cdf, 1))
        excess, rise = score - goal, density * np.exp(0.5 * score**2 + LOG_ROOT_2PI)
        bend = excess * (slope / (density * rise) + score) / 2
        step = x - excess / (rise * (1 - np.clip(bend, -1, 0.5)))
        done = (np.abs(excess) < expansion.last_step) & (np.abs(bend) < expansion.last_step)
        low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
        middle = (low + high) / 2
        trusted = (low < step) & (step < high) & (count < FREE_STEPS or count % 2 == 0)
        found[rows] = np.where(done, step, high)
        left = np.flatnonzero(~done & (low < middle) & (middle < high))
        if not len(left):
            break
        x = np.where(trusted, step, middle)
        if len(left) < len(rows):
            rows, goal, x, low, high = (values[left] for values in (rows, goal, x, low, high))
            mixture = mixture.take(left)
    return found
