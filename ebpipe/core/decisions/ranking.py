"""Where each unit stands among all, given independent posteriors. Rank 1 is the largest θ.

A unit's rank is 1 plus the number of others above it. Given its own θ that number is a sum of independent
Bernoulli variables, whose law follows closely from three cumulants. These are summed once over all units; a
row takes its own part out again and integrates over its θ. Nothing is simulated, and the work is linear.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from ebpipe.core.arrays import BLOCK_CELLS, Array, Columns, Rows, map_blocks
from ebpipe.core.checks import frequencies
from ebpipe.core.decisions.rank_scale import RankScale
from ebpipe.core.errors import require
from ebpipe.core.fit import Parameter
from ebpipe.core.mixture import Mixture
from ebpipe.core.special import LOG_ROOT_2PI


def rank_columns(
    posterior_of: Callable[[Rows], Mixture],
    n: int,
    frequency: Array | None,
    *,
    top: int,
    level: float,
    shared: Callable[[Array, Array], float] = lambda rows, units: 0.0,
) -> tuple[Columns, dict[str, Parameter]]:
    """Rank `n` rows, where `posterior_of(block)` gives a block's posteriors.

    `shared(rows, units)` gives the covariance among those units' θ, summed over pairs.

    Returns
    -------
    columns
        `expected_rank`; `rank_lower` and `rank_upper`, an interval at `level`; and `prob_top`, the chance of
        being among the `top` largest. A row with frequency 0 or no posterior has none.
    parameters
        `top_total`: the sum of θ over the `top` units with the largest posterior means. Choosing by the
        data does not bias a posterior mean, so it is free of the winner's curse.

    References
    ----------
    Laird and Louis (1989), Empirical Bayes ranking methods.

    Examples
    --------
    >>> from ebpipe.core.families import Normals
    >>> posterior = Mixture(np.ones((1, 1)), Normals(np.array([[0.0, 0.0, 9.0]]), np.ones((1, 1))))
    >>> rank_columns(posterior.take, 3, None, top=1, level=0.95)[0]["expected_rank"].round(2)
    array([2.5, 2.5, 1. ])
    """
    require(top >= 1, f"top must be at least 1, not {top}.")
    width = posterior_of(slice(0, 1)).size
    mean, sd = map_blocks(lambda rows: _moments(posterior_of(rows), len(range(n)[rows])), n, width).values()
    units = np.where(np.isfinite(mean + sd), frequencies(frequency, n), 0)
    require(units.any(), "No row has a posterior, so there is nothing to rank.")
    ranked = units > 0
    mean, sd = np.where(ranked, mean, 0), np.where(ranked, sd, 0)
    top = min(top, int(units.sum()))

    detail = int(
        np.clip(16_384 // (units.sum() * width), 1, 8)
    )  # a few units can afford more marks, and need them
    scale = RankScale.of(posterior_of, mean, sd, units, detail)
    n_marks = len(scale.shared) + len(scale.offsets)
    above = np.empty((n_marks, n), np.float32)

    def trace(rows: slice) -> Columns:
        chances = scale.above(posterior_of(rows), scale.marks(mean[rows], sd[rows]))
        above[:, rows] = np.where(ranked[rows], chances, 0)
        return {}

    def curves(rows: slice) -> Curves:
        return Curves.of(scale.marks(mean[rows], sd[rows]), above[:, rows], detail)

    map_blocks(trace, n, width)
    field = Field.of(curves, units, max(BLOCK_CELLS, len(scale.points)) * 8 // (n_marks * detail))
    columns = map_blocks(lambda rows: _ranks(field, curves(rows), top, level, 14 * detail), n, n_marks)
    columns["prob_top"] = _adding_up(columns["prob_top"], units, top)
    columns = {name: np.where(ranked, values, np.nan) for name, values in columns.items()}
    return columns, {"top_total": _top_total(mean, sd, units, top, shared)}


@dataclass(frozen=True)
class Curves:
    """For a block of rows, the chance of lying above each of some places: both are (rows, places)."""

    places: Array
    above: Array

    @classmethod
    def of(cls, marks: Array, above: Array, parts: int) -> Self:
        """Each step is cut into parts, as a variance is no straight line where its chance is one."""
        above = np.minimum(np.maximum.accumulate(above.astype(float)), 1)
        above[0], above[-1] = 0, 1

        def cut(values: Array) -> Array:
            inner = values[:-1, None] * parts + np.diff(values, axis=0)[:, None] * np.arange(parts)[:, None]
            return np.vstack([inner.reshape(-1, values.shape[1]), values[-1] * parts]).T.copy()

        return cls(cut(marks), cut(above) / parts)

    def above_at(self, places: Array) -> Array:
        shift = np.arange(len(self.places))[:, None] * (self.places[0, -1] + 1)  # lays the rows end to end
        return np.interp(places + shift, (self.places + shift).ravel(), self.above.ravel())

    def place_of(self, chance: float) -> Array:
        step = (self.above < chance).sum(axis=1)[:, None] + np.array([-1, 0])
        (start, end), (low, high) = (np.take_along_axis(v, step, 1).T for v in (self.places, self.above))
        return start + (end - start) * (chance - low) / (high - low)


@dataclass(frozen=True)
class Field:
    """At every place: the three cumulants of the number of units above it, and the area under the first."""

    cumulants: Array
    area: Array
    units: float

    @classmethod
    def of(cls, curves: Callable[[slice], Curves], units: Array, block: int) -> Self:
        size = curves(slice(0, 1)).places[0, -1] + 1
        bends = np.zeros((3, size))  # a sum of broken lines bends wherever one of them does
        for start in range(0, len(units), block):
            rows = slice(start, start + block)
            part = curves(rows)
            per_place = units[rows, None] / np.maximum(np.diff(part.places), 1)
            for total, cumulant in zip(bends, _bernoulli_cumulants(part.above), strict=True):
                bend = np.diff(np.diff(cumulant) * per_place, prepend=0, append=0)
                total += np.bincount(part.places.ravel(), bend.ravel(), size)
        cumulants = np.cumsum(np.cumsum(np.insert(bends[:, :-1], 0, 0, axis=1), axis=1), axis=1)
        cumulants[0] = np.maximum.accumulate(cumulants[0])
        return cls(cumulants, np.cumsum(cumulants[0]) - cumulants[0] / 2, units.sum())

    def at(self, places: Array) -> Array:
        index = np.minimum(places.astype(np.intp), len(self.area) - 2)
        start = self.cumulants.take(index, axis=1)
        return start + (self.cumulants.take(index + 1, axis=1) - start) * (places - index)

    def window(self, place: Array, steps: int) -> tuple[Array, Array]:
        """Evenly spaced counts, past which chance will not carry the count at `place`; and their places."""
        count, variance, _ = self.at(place)[..., None]
        reach = 5 * np.sqrt(np.abs(variance)) + 5
        low, high = np.maximum(count - reach, 0), np.minimum(count + reach, self.units)
        counts = low + (high - low) * np.linspace(0, 1, steps + 1)
        return counts, self.place_of(counts)

    def place_of(self, counts: Array) -> Array:
        expected = self.cumulants[0]
        index = np.clip(np.searchsorted(expected, counts), 1, len(expected) - 1)
        rise = np.maximum(expected[index] - expected[index - 1], np.finfo(float).eps)
        return index - np.clip((expected[index] - counts) / rise, 0, 1)


def _ranks(field: Field, curves: Curves, top: int, level: float, steps: int) -> Columns:
    count = np.diff(field.area[curves.places]) / np.maximum(np.diff(curves.places), 1)
    expected = 0.5 + (np.diff(curves.above) * count).sum(axis=1)  # the count includes half of the row itself
    cutoff = field.window(field.place_of(np.array([float(top)])), 3 * steps)[1]
    return {
        "expected_rank": np.clip(expected, 1, field.units),
        "rank_lower": _rank_quantile(field, curves, (1 - level) / 2, steps),
        "rank_upper": _rank_quantile(field, curves, (1 + level) / 2, steps),
        "prob_top": _prob_top(field, curves, cutoff, top),
    }


def _others(field: Field, curves: Curves, window: Array) -> tuple[Array, Array, Array]:
    """A row's chance of being above a window of places and in each step; and how many others are above."""
    above = curves.above_at(window)
    middle = (window[:, 1:] + window[:, :-1]) / 2
    mean, variance, third = field.at(middle) - _bernoulli_cumulants(curves.above_at(middle))
    variance = np.maximum(variance, 1e-6)
    return above[:, 0], np.diff(above), np.array([mean, variance, np.clip(third / variance, -0.999, 0.999)])


def _prob_top(field: Field, curves: Curves, window: Array, top: int) -> Array:
    """Takes the count as a shifted binomial: exact for one rival, like rivals or many remote ones."""
    surely, mass, (mean, variance, skew) = _others(field, curves, window)
    p = (1 - skew) / 2
    spare = top - mean + variance / (1 - p)  # the successes that would put the row out of the top
    failures = variance / (p * (1 - p)) - spare + 1
    given_place = (spare > 0).astype(float)
    doubt = (spare > 0) & (failures > 0) & (mass > 1e-12)
    given_place[doubt] = special.betainc(failures[doubt], spare[doubt], 1 - p[doubt])
    return np.minimum(surely + (mass * given_place).sum(axis=1) + (top >= field.units), 1)


def _rank_quantile(field: Field, curves: Curves, q: float, steps: int) -> Array:
    """The least rank r with P(rank ≤ r) ≥ q, by bisection. For whole ranks Edgeworth's series will do."""
    counts, window = field.window(curves.place_of(q), steps)
    surely, mass, (mean, variance, skew) = _others(field, curves, window)
    sd = np.sqrt(variance)
    bend = mass * skew / (6 * sd)
    missed, met = np.floor(counts[:, 0]), np.ceil(counts[:, -1])
    while (met - missed > 1).any():
        rank = np.ceil((missed + met) / 2)
        z = np.clip((rank[:, None] - 0.5 - mean) / sd, -9, 9)
        within = mass * special.ndtr(z) + bend * (1 - z * z) * np.exp(-0.5 * z * z - LOG_ROOT_2PI)
        is_met = (surely + within.sum(axis=1) >= q) | (rank == met)
        missed, met = np.where(is_met, missed, rank), np.where(is_met, rank, met)
    return met


def _bernoulli_cumulants(p: Array) -> Array:
    variance = p * (1 - p)
    return np.array([p, variance, variance * (1 - 2 * p)])


def _adding_up(chance: Array, units: Array, top: int) -> Array:
    """Exactly `top` units are in the top. The small excess is taken from the rows that are in doubt."""
    doubt = chance * (1 - chance)
    return chance - doubt * np.clip((units @ chance - top) / max(units @ doubt, 1e-9), -1, 1)


def _moments(posterior: Mixture, rows: int) -> Columns:
    return {"mean": np.broadcast_to(posterior.mean, rows), "sd": np.broadcast_to(posterior.sd, rows)}


def _top_total(
    mean: Array, sd: Array, units: Array, top: int, shared: Callable[[Array, Array], float]
) -> Parameter:
    order = np.lexsort((sd, -mean))
    taken = np.diff(np.minimum(np.cumsum(units[order]), top), prepend=0)
    rows, taken = order[taken > 0], taken[taken > 0]
    return Parameter(
        float(taken @ mean[rows]), float(np.sqrt(max(taken @ sd[rows] ** 2 + shared(rows, taken), 0)))
    )
