"""The one type of priors and posteriors, and Bayes' rule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Rows, map_blocks
from ebpipe.core.families import Atoms, Family, Normals

if TYPE_CHECKING:
    from ebpipe.core.likelihoods import Likelihood

# A component this far below a row's best, in logs, gets no weight: subnormal numbers are slow. Most atoms of
# a grid are far from any one row, and no tail probability rests on them, so they are passed over sooner.
DEPTH, ATOM_DEPTH = 650.0, 50.0


@dataclass(frozen=True)
class Mixture:
    """A distribution for each row. Arrays are (components, rows), or (components, 1) if rows share them."""

    weights: Array
    components: Family

    @classmethod
    def of(cls, family: type[Family], weights: ArrayLike = 1.0, **fields: ArrayLike) -> Self:
        """One distribution, from a scalar or a vector for each field.

        >>> from ebpipe.core.families import Gammas
        >>> Mixture.of(Gammas, shape=2, rate=4).mean
        array([0.5])
        """
        shares, *values = np.broadcast_arrays(
            *(np.asarray(v, dtype=float).reshape(-1, 1) for v in (weights, *fields.values()))
        )
        return cls(shares / shares.sum(), family(**dict(zip(fields, values, strict=True))))

    @property
    def size(self) -> int:
        return len(self.weights)

    def take(self, rows: Rows) -> Self:
        def pick(values: Array) -> Array:
            if values.shape[1] == 1:
                return values
            if isinstance(rows, np.ndarray) and rows.dtype != bool:
                return values.take(rows, axis=1)  # unlike indexing, this keeps each component contiguous
            return values[:, rows]

        return type(self)(pick(self.weights), self.components.map(pick))

    def average(self, values: Array) -> Array:
        """The weighted mean over components."""
        return np.einsum("k...,k...->...", self.weights, values)

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        means, variances = self.components.moments_under(self.weights)
        mean = self.average(means)
        spread = means - mean
        spread *= spread
        return mean, self.average(variances) + self.average(spread)

    @property
    def mean(self) -> Array:
        return self.moments[0]

    @property
    def sd(self) -> Array:
        return np.sqrt(self.moments[1])

    def cdf(self, x: Array | float) -> Array:
        return self.average(self.components.cdf(x))

    def sf(self, x: Array | float) -> Array:
        return self.average(self.components.sf(x))

    def pdf(self, x: Array | float) -> Array:
        return self.average(self.components.pdf(x))

    def mean_below(self, x: Array | float) -> Array:
        return self.average(self.components.mean_below(x))

    def mass_at(self, x: Array | float) -> Array:
        points = self.components.is_point()
        some = points.any(axis=1)
        at = self.components.select(some).moments()[0]
        return (self.weights[some] * (points[some] & (at == x))).sum(axis=0)


@dataclass(frozen=True)
class Blend(Family):
    """Components that are each a mixture of normals, along a last axis."""

    name = "blend"
    shares: Array
    parts: Normals

    def moments(self) -> tuple[Array, Array]:
        means, variances = self.parts.moments()
        mean = means[..., 0] + self._sum(means - means[..., :1])  # so that a point stays where it is
        return mean, self._sum(variances + (means - mean[..., None]) ** 2)

    def cdf(self, x: Array | float) -> Array:
        return self._sum(self.parts.cdf(np.expand_dims(x, -1)))

    def sf(self, x: Array | float) -> Array:
        return self._sum(self.parts.sf(np.expand_dims(x, -1)))

    def pdf(self, x: Array | float) -> Array:
        return self._sum(self.parts.pdf(np.expand_dims(x, -1)))

    def quantile(self, q: Array | float) -> Array:
        """Of the normal with the same moments. `quantiles` takes a mixture of these apart instead."""
        mean, variance = self.moments()
        return Normals(mean, np.sqrt(variance)).quantile(q)

    def mean_below(self, x: Array | float) -> Array:
        return self._sum(self.parts.mean_below(np.expand_dims(x, -1)))

    def is_point(self) -> Array:
        return self.parts.is_point()[..., 0]

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(function(self.shares), self.parts.map(function))

    def flattened(self, weights: Array) -> Mixture:
        def flat(values: Array) -> Array:
            return np.moveaxis(np.broadcast_to(values, self.shares.shape), -1, 1).reshape(
                -1, self.shares.shape[1]
            )

        return Mixture(flat(weights[..., None] * self.shares), self.parts.map(flat))

    def _sum(self, values: Array) -> Array:
        return np.einsum("...m,...m->...", self.shares, values)


def update(prior: Mixture, data: "Likelihood") -> Mixture:
    """Bayes' rule: each row's posterior. It holds components × rows cells, so give it a block of rows."""
    if prior.size == 1:
        return Mixture(prior.weights, prior.components.given(data))
    log_evidence, components = prior.components.updated(data)
    return Mixture(weigh(prior, log_evidence)[0], components)


def log_marginal(prior: Mixture, data: "Likelihood") -> Array:
    """The log density of each observation, with θ integrated out."""

    def block(rows: slice) -> dict[str, Array]:
        part = prior.take(rows)
        return {"log_density": weigh(part, part.components.log_evidence(data.take(rows)))[1]}

    return map_blocks(block, len(data), prior.size)["log_density"]


def weigh(prior: Mixture, log_evidence: Array) -> tuple[Array, Array]:
    """Posterior weights and the log marginal. The weights are NaN for a row that the prior rules out."""
    with np.errstate(divide="ignore", invalid="ignore"):
        joint = log_evidence + np.log(prior.weights)
        peak = np.maximum(joint.max(axis=0), np.finfo(float).min)
        joint -= peak
        depth = ATOM_DEPTH if isinstance(prior.components, Atoms) else DEPTH
        is_kept = ~(joint < -depth)
        weights = np.exp(np.maximum(joint, -depth, out=joint), out=joint)
        weights *= is_kept
        total = weights.sum(axis=0)
        weights *= 1 / total
        return weights, peak + np.log(total)
