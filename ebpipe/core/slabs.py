"""Uniform and Laplace components, for priors that fall away from a mode."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.families import Family, Move
from ebpipe.core.likelihoods import Likelihood, Measured, Normal
from ebpipe.core.truncated import Truncated, TruncatedNormals


@dataclass(frozen=True)
class Uniforms(Family):
    """Uniform distributions; one with equal ends is a point mass. They go with normal and t data."""

    name, is_costly = "uniform", True
    lower: Array
    upper: Array

    def moments(self) -> tuple[Array, Array]:
        return (self.lower + self.upper) / 2, (self.upper - self.lower) ** 2 / 12

    def cdf(self, x: Array | float) -> Array:
        return np.where(x >= self.upper, 1, np.clip(x - self.lower, 0, self.upper - self.lower) / self._width)

    def sf(self, x: Array | float) -> Array:
        return np.where(x < self.lower, 1, np.clip(self.upper - x, 0, self.upper - self.lower) / self._width)

    def pdf(self, x: Array | float) -> Array:
        return ((self.lower <= x) & (x < self.upper)) / self._width

    def quantile(self, q: Array | float) -> Array:
        return self.lower + q * (self.upper - self.lower)

    def mean_below(self, x: Array | float) -> Array:
        return self.cdf(x) * (self.lower + np.clip(x, self.lower, self.upper)) / 2

    def log_evidence(self, data: Likelihood) -> Array:
        return self.updated(data)[0]

    def updated(self, data: Likelihood) -> tuple[Array, Truncated]:
        cut = self.given(data)
        return _at_points(cut.log_mass - np.log(self._width), self.is_point(), data, self.lower), cut

    def given(self, data: Likelihood) -> Truncated:
        return Measured.required(data, self).truncated(self.lower, self.upper)

    def moved(self, move: Move) -> Self:
        return self.map(move.level)

    def widened(self, variance: Array | float) -> Self:
        middle, reach = (self.lower + self.upper) / 2, np.sqrt(3 * (self.moments()[1] + variance))
        return type(self)(middle - reach, middle + reach)

    def as_histogram(self) -> tuple[Self, Array]:
        """Pieces that do not overlap, where a quantile takes no search; and each uniform's share in each."""
        lower, upper, points = self.lower[:, 0], self.upper[:, 0], self.is_point()[:, 0]
        edges = np.union1d(lower, upper)
        covers = (self.lower <= edges[:-1]) & (edges[1:] <= self.upper)
        shares = np.hstack([np.eye(len(points))[:, points], covers * np.diff(edges) / self._width])
        lower, upper = np.append(lower[points], edges[:-1]), np.append(upper[points], edges[1:])
        order = np.lexsort((upper, lower))
        return type(self)(lower[order, None], upper[order, None]), shares[:, order]

    @property
    def _width(self) -> Array:
        return np.where(self.upper > self.lower, self.upper - self.lower, 1)


@dataclass(frozen=True)
class Laplaces(Family):
    """Densities exp(-|θ - mean| / scale) / (2 scale); one with scale 0 is a point mass."""

    name = "laplace"
    mean: Array
    scale: Array

    def moments(self) -> tuple[Array, Array]:
        return self.mean, 2 * self.scale**2

    def cdf(self, x: Array | float) -> Array:
        return np.where(x < self.mean, self._tail(x), 1 - self._tail(x))

    def sf(self, x: Array | float) -> Array:
        return np.where(x < self.mean, 1 - self._tail(x), self._tail(x))

    def pdf(self, x: Array | float) -> Array:
        return self._tail(x) / self._divisor

    def quantile(self, q: Array | float) -> Array:
        return self.mean - self.scale * np.sign(q - 0.5) * np.log(2 * np.minimum(q, 1 - q))

    def mean_below(self, x: Array | float) -> Array:
        return self.mean * self.cdf(x) - (np.abs(x - self.mean) + self.scale) * self._tail(x)

    def log_evidence(self, data: Likelihood) -> Array:
        spread = np.logaddexp(*self._log_sides(Normal.required(data, self))) - np.log(2 * self._divisor)
        return _at_points(spread, self.is_point(), data, self.mean)

    def given(self, data: Likelihood) -> "Spliced":
        data = Normal.required(data, self)
        pull, reach = data.se**2 / self._divisor, np.where(self.scale > 0, np.inf, 0)
        return Spliced(
            np.subtract(*self._log_sides(data)),
            TruncatedNormals(data.estimate + pull, data.se[None], self.mean - reach, self.mean),
            TruncatedNormals(data.estimate - pull, data.se[None], self.mean, self.mean + reach),
        )

    def moved(self, move: Move) -> Self:
        return type(self)(move.level(self.mean), self.scale * move.stretch)

    def widened(self, variance: Array | float) -> Self:
        return type(self)(self.mean, np.sqrt(self.scale**2 + variance / 2))

    @property
    def _divisor(self) -> Array:
        return np.where(self.scale > 0, self.scale, 1)

    def _tail(self, x: Array | float) -> Array:
        return (self.scale > 0) * np.exp(-np.abs(x - self.mean) / self._divisor) / 2

    def _log_sides(self, data: Normal) -> tuple[Array, Array]:
        """log ∫ exp(-|θ - mean| / scale) p(estimate | θ) dθ, below the mean and above it."""
        z, rate = (data.estimate - self.mean) / data.se, data.se / self._divisor

        def above(z: Array) -> Array:
            # Each form keeps its digits on its own side of z = rate.
            tail = special.erfcx(np.abs(rate - z) / np.sqrt(2)) / 2
            bulk = rate * (rate / 2 - z) + np.log1p(-tail * np.exp(-0.5 * (rate - z) ** 2))
            return np.where(z > rate, bulk, np.log(tail) - 0.5 * z**2)

        return above(-z), above(z)


@dataclass(frozen=True)
class Spliced(Family):
    """Two pieces that meet at a point, with the log odds of the lower one."""

    name = "spliced"
    log_odds: Array
    below: Family
    above: Family

    def moments(self) -> tuple[Array, Array]:
        (low, low_variance), (high, high_variance) = self.below.moments(), self.above.moments()
        mean = np.where(low == high, low, self._blend(low, high))
        return mean, self._blend(low_variance + (low - mean) ** 2, high_variance + (high - mean) ** 2)

    def cdf(self, x: Array | float) -> Array:
        return self._blend(self.below.cdf(x), self.above.cdf(x))

    def sf(self, x: Array | float) -> Array:
        return self._blend(self.below.sf(x), self.above.sf(x))

    def pdf(self, x: Array | float) -> Array:
        return self._blend(self.below.pdf(x), self.above.pdf(x))

    @np.errstate(all="ignore")
    def quantile(self, q: Array | float) -> Array:
        share = special.expit(self.log_odds)
        low, high = self.below.quantile(q / share), self.above.quantile((q - share) / (1 - share))
        return np.where(q <= share, low, high)

    def mean_below(self, x: Array | float) -> Array:
        return self._blend(self.below.mean_below(x), self.above.mean_below(x))

    def is_point(self) -> Array:
        return self.below.is_point() & self.above.is_point()

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(function(self.log_odds), self.below.map(function), self.above.map(function))

    def _blend(self, below: Array, above: Array) -> Array:
        return special.expit(self.log_odds) * below + special.expit(-self.log_odds) * above


def _at_points(log_evidence: Array, points: Array, data: Likelihood, at: Array) -> Array:
    """The log evidence with that of the point masses filled in."""
    some = points.any(axis=1)
    log_evidence[some] = np.where(points[some], data.log_density(at[some]), log_evidence[some])
    return log_evidence
