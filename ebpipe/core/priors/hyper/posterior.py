"""The posterior of a gamma prior's shape and rate, by quadrature, with the units' rates integrated out.

The outer integral is over log shape. Each shape has its own range of log rate, as the two move together.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.families import Gammas
from ebpipe.core.fitting.quadrature import gauss_rule, spread_of
from ebpipe.core.likelihoods import Poisson
from ebpipe.core.mixture import Mixture
from ebpipe.core.priors.hyper.prior import Hyperprior
from ebpipe.core.special import log_rising_excess

NODES = 96
SEARCH_NODES = 24
NEGLIGIBLE = 32.0  # a log density this far below the peak
EXPOSURE_STEP = 1 / 16  # in logs; cubic interpolation at this step is right to 1e-6 of each term


@dataclass(frozen=True)
class Target:
    """The joint density of the data and of log shape and log rate, from sums over the rows."""

    hyperprior: Hyperprior
    counts: Array
    units_by_count: Array
    exposures: Array
    sums_by_exposure: Array  # of units and of counts
    constant: float

    @classmethod
    def of(cls, hyperprior: Hyperprior, data: Poisson, units: Array) -> Self:
        counts, position = np.unique(data.count, return_inverse=True)
        by_count = np.bincount(position, units)
        constant = units @ special.xlogy(data.count, data.exposure) - by_count @ special.gammaln(counts + 1)
        return cls(hyperprior, counts, by_count, *_by_exposure(data, units), constant)

    def given(self, log_shape: Array) -> Callable[[Array], Array]:
        """The log density as a function of log rate, (shapes, rates)."""
        t = log_shape[:, None]
        shape = np.exp(t)
        fixed = (log_rising_excess(shape, self.counts) @ self.units_by_count)[:, None] + self.constant
        total = self.counts @ self.units_by_count

        def log_density(log_rate: Array) -> Array:
            sums = np.log1p(np.exp(-log_rate)[..., None] * self.exposures) @ self.sums_by_exposure
            likelihood = fixed + total * (t - log_rate) - shape * sums[..., 0] - sums[..., 1]
            return likelihood + self.hyperprior.log_density(t, log_rate)

        return log_density

    def slices(self, log_shape: Array, size: int = NODES) -> tuple[Array, Array]:
        """Each shape's nodes in log rate, and the log of each node's share of the integral."""
        log_density = self.given(log_shape)
        log_rate, weight = _rule(*_zoom(log_density, *self.hyperprior.log_rate_bounds(log_shape)), size)
        return log_rate, log_density(log_rate) + np.log(weight)


@dataclass(frozen=True)
class Hyperposterior:
    target: Target
    log_shape: Array  # (shapes,)
    log_rate: Array  # (shapes, rates)
    log_mass: Array

    @classmethod
    def of(cls, target: Target) -> Self:
        def marginal(log_shape: Array) -> Array:
            return special.logsumexp(target.slices(log_shape[0], SEARCH_NODES)[1], axis=1)[None]

        low, high = np.array(target.hyperprior.shape.bounds)[:, None]
        (log_shape,), weight = _rule(*_zoom(marginal, low, high), NODES)
        log_rate, log_mass = target.slices(log_shape)
        return cls(target, log_shape, log_rate, log_mass + np.log(weight.T))

    @cached_property
    def log_evidence(self) -> float:
        return float(special.logsumexp(self.log_mass))

    @cached_property
    def mass(self) -> Array:
        return special.softmax(self.log_mass)

    def mean_and_sd(self, values: Array) -> tuple[float, float]:
        mean = (self.mass * values).sum()
        return float(mean), float(mean * np.sqrt((self.mass * (values / mean - 1) ** 2).sum()))

    def draw(self, rng: np.random.Generator, size: int) -> tuple[Array, Array]:
        """Independent draws of shape and rate, by inverting the marginal and then the conditional cdf."""
        first, second = rng.random((2, size))
        log_shape = _inverse_cdf(self.log_shape, self.mass.sum(axis=1), first)
        left = np.clip(np.searchsorted(self.log_shape, log_shape) - 1, 0, NODES - 2)
        conditional = special.softmax(self.log_mass, axis=1)
        log_rate = np.empty(size)
        for k in np.unique(left):
            here = left == k
            low, high = (_inverse_cdf(self.log_rate[j], conditional[j], second[here]) for j in (k, k + 1))
            along = (log_shape[here] - self.log_shape[k]) / (self.log_shape[k + 1] - self.log_shape[k])
            log_rate[here] = low + along * (high - low)
        return np.exp(log_shape), np.exp(log_rate)

    def mixture(self) -> Mixture:
        """The gamma prior averaged over this posterior, by a Gauss rule with few nodes."""
        log_shape, weights = _gauss_rule(self.log_shape, self.mass.sum(axis=1))
        log_rates, log_mass = self.target.slices(log_shape)
        rules = list(map(_gauss_rule, log_rates, special.softmax(log_mass, axis=1), np.exp(log_shape)))
        sizes = [len(nodes) for nodes, _ in rules]
        log_rate, shares = np.hstack(rules)
        shape = np.exp(log_shape).repeat(sizes)
        return Mixture.of(Gammas, weights.repeat(sizes) * shares, shape=shape, rate=np.exp(log_rate))


def _by_exposure(data: Poisson, units: Array) -> tuple[Array, Array]:
    """Sums of units and counts by exposure. Many exposures share theirs out over an even grid of logs."""
    exposed = data.exposure > 0
    exposure, amounts = data.exposure[exposed], np.array([units, units * data.count])[:, exposed]
    place = np.log(exposure / exposure.min()) / EXPOSURE_STEP
    size = int(place.max()) + 4
    if len(distinct := np.unique(exposure)) <= size:
        index = np.searchsorted(distinct, exposure)
        return distinct, np.array([np.bincount(index, amount) for amount in amounts]).T
    index = place.astype(np.intp)
    sums = np.zeros((2, size))
    for node in range(4):  # Lagrange's weights
        share = np.prod([(place - index + 1 - k) / (node - k) for k in range(4) if k != node], axis=0)
        sums += [np.bincount(index + node, amount * share, size) for amount in amounts]
    return exposure.min() * np.exp(EXPOSURE_STEP * np.arange(-1, size - 1)), sums.T


def _zoom(log_density: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Narrow each range until the part of it that is not negligible nearly fills it."""
    rows = np.arange(len(low))
    for _ in range(12):
        points = np.linspace(low, high, SEARCH_NODES, axis=1)
        values = log_density(points)
        peak = values.max(axis=1, keepdims=True)
        kept = values >= peak - NEGLIGIBLE - 1e-12 * np.abs(peak)  # a vast log density is that coarse
        first = np.maximum(kept.argmax(axis=1) - 1, 0)
        last = np.minimum(SEARCH_NODES - kept[:, ::-1].argmax(axis=1), SEARCH_NODES - 1)
        settled = (last - first > SEARCH_NODES * 0.7) | (high - low < 1e-9)
        if settled.all():
            break
        low, high = np.where(settled, low, points[rows, first]), np.where(settled, high, points[rows, last])
    return low, high


_legendre = cache(np.polynomial.legendre.leggauss)


def _rule(low: Array, high: Array, size: int) -> tuple[Array, Array]:
    nodes, weights = _legendre(size)
    half = (high - low)[:, None] / 2
    return low[:, None] + half * (nodes + 1), half * weights


def _inverse_cdf(nodes: Array, mass: Array, q: Array) -> Array:
    edges = np.concatenate([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]])
    return np.interp(q, np.append(0, np.cumsum(mass)), edges)


def _gauss_rule(nodes: Array, mass: Array, precision: float = 0.0) -> Array:
    """A few nodes and weights with the same moments.

    There are more if they spread wide, or if each stands for a distribution of high `precision`.
    """
    sd = spread_of(nodes, mass)
    return np.array(gauss_rule(nodes, mass, int(min(3 + min(12 * sd, 13) + 2 * precision * sd**2, 48))))
