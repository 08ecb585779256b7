"""A smooth stand-in for the NPMLE's few atoms, to take intervals from.

Many priors fit almost as well as the NPMLE, and most are smooth. So the weights are fitted again on bumps
of many widths, with a reward for width that fades as 1/√units, as sampling error does. Each bump is then
widened by the doubt about its place. Bumps are normal on the scale of `bins.stabilised`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.bins import stabilised
from ebpipe.core.families import Atoms, Betas, Family, Gammas, Normals
from ebpipe.core.likelihoods import Binomial, Likelihood, Poisson, StudentT
from ebpipe.core.mixture import Mixture
from ebpipe.core.weights.evidence import Evidence
from ebpipe.core.weights.grids import lattice
from ebpipe.core.weights.solver import maximise

# Both were set by simulation, for coverage near the level from 15 units up.
REWARD = 1.5  # a row's variance is inflated by about REWARD / √units
DOUBT = 3.0  # a bump's variance grows by this many times the variance of its place

WIDTH_STEP = 1.5
CENTRE_STEP = 0.7  # in widths
LEAST_WORTH = 2.3  # units: a bump for one or two rows would only hand them back their own noise
PRUNED_FROM, FEW_BUMPS = 5000, 3  # units; and the bumps that are cheap enough to keep
MEAN_LOSS, WORST_LOSS = 2e-4, 3.0  # of a row's log-likelihood, when a bump is dropped
T_SPACINGS = ((0.15, 80), (0.25, 80), (0.4, 100), (0.6, 300), (0.9, 1000))


@dataclass(frozen=True)
class Bumps:
    """Arrays are (bumps, 1)."""

    centre: Array
    width: Array

    @classmethod
    def for_data(cls, data: Likelihood, units: Array, most: int) -> Self:
        """Bumps from the finest that the data could resolve to the whole range, where there are units."""
        position, se = stabilised(data)
        # A few very precise rows must not decide where the middle is, or what can be resolved there.
        order = np.argsort(se)
        least = se[order[np.searchsorted(np.cumsum(units[order]), min(units.sum(), 5))]]
        precision = units * (least / np.maximum(se, least)) ** 2
        middle = np.average(position, weights=precision)
        finest, widest = (
            max(least / np.sqrt(precision.sum()), 1e-15 * abs(middle)),
            max(np.ptp(position), least),
        )
        order = np.argsort(position)
        position, se, units = position[order], se[order], units[order]
        count = int((np.log(widest) - np.log(finest)) / np.log(WIDTH_STEP)) + 2
        widths = np.geomspace(finest, max(widest, finest), min(count, 80))[:, None]

        cells = np.rint((position - middle) / (CENTRE_STEP * widths))
        starts = np.flatnonzero(np.diff(cells, prepend=np.nan) != 0)
        level = starts // len(position)
        # A bump is worth having for the units near it, and for how well they could tell its width.
        worth = np.add.reduceat((units * np.minimum(widths / se, 1) ** 2).ravel(), starts)
        kept = np.flatnonzero(worth >= max(np.sort(worth)[-min(most, len(worth))] * (1 - 1e-9), LEAST_WORTH))
        centre = middle + cells.ravel()[starts[kept]] * CENTRE_STEP * widths[level[kept], 0]
        # Noisy rows point to no place in particular, so every width is also offered in the middle.
        pairs = np.unique(
            [np.append(widths[level[kept]], widths), np.append(centre, 0 * widths + middle)], axis=1
        )
        return cls(pairs[1, :, None], pairs[0, :, None])

    def family(self, data: Likelihood) -> Family:
        """The conjugate distributions with the same means and variances of θ."""
        centre, variance = self.centre, self.width**2
        if isinstance(data, Poisson):
            mean = centre**2 + variance
            shape = mean / (4 * centre**2 + 2 * variance) * (mean / variance)
            return Gammas(shape, shape / mean)
        if isinstance(data, Binomial):
            near, far = -np.expm1(-2 * variance), -np.expm1(-4 * variance)
            mean, rest = ((1 - near) * f(centre) ** 2 + near / 2 for f in (np.sin, np.cos))
            strength = 8 * mean * rest / (far * (far + 2 * (1 - far) * np.sin(2 * centre) ** 2)) - 1
            return Betas(mean * strength, rest * strength)
        return Normals(centre, self.width)

    def log_evidence(self, data: Likelihood) -> Array:
        if isinstance(data, StudentT):  # a normal plus a t is nearly a t with more degrees of freedom
            ratio = 1 + np.minimum(self.width / data.se, 1e100) ** 2
            wider = replace(data, se=np.hypot(self.width, data.se), df=np.minimum(data.df * ratio, 1e12))
            return wider.log_density(self.centre)
        return self.family(data).log_evidence(data)


@dataclass(frozen=True)
class Smoothed:
    """Bumps as fitted: their weights, and what a unit of each says about its place."""

    bumps: Bumps
    weights: Array
    information: Array

    def prior(self, data: Likelihood, points: Array | None = None) -> Mixture:
        used = self.weights > 0
        weights, centre, width = self.weights[used], self.bumps.centre[used], self.bumps.width[used]
        information, units = self.information[:, used]
        # Overlapping bumps share their units.
        reach = (units / information)[:, None]
        overlap = np.exp(-np.minimum((centre - centre.T) ** 2 / (reach + reach.T), 100))
        widened = Bumps(centre, np.sqrt(width**2 + DOUBT / (overlap @ information)[:, None]))
        prior = Mixture(weights[:, None], widened.family(data))
        return prior if points is None else _on_points(prior, points)


def smooth(
    bumps: Bumps, data: Likelihood, units: Array, pooled: Smoothed | None = None, strength: float = 0.0
) -> Smoothed:
    """Fit the bumps to a few thousand rows at most, which may lean on a pooled fit as `strength` units."""
    se = stabilised(data)[1]
    variance = bumps.width**2 + se**2
    reward = min(REWARD / np.sqrt(units.sum() + strength), 0.5)
    table = bumps.log_evidence(data) + reward / 2 * np.log(variance)
    counts = strength * pooled.weights if pooled else None
    weights = maximise(Evidence.of_table(table, units), counts).weights
    if not pooled and units.sum() >= PRUNED_FROM:
        weights = _pruned(table, units, weights)

    used = weights > 0
    shares = weights[used, None] * np.exp(table[used] - table[used].max(axis=0))
    shares *= units / shares.sum(axis=0)
    information = np.zeros((2, len(weights)))
    information[:, used] = (shares / variance[used]).sum(axis=1), shares.sum(axis=1)
    if pooled:
        information += pooled.information * (strength / pooled.information[1].sum())
    return Smoothed(bumps, weights * (information[0] > 0), information)


def _pruned(table: Array, units: Array, weights: Array) -> Array:
    """Every bump costs each row time, so drop those that the others can stand in for, lightest first."""

    def refit(kept: Array) -> tuple[Array, Array]:
        found = maximise(Evidence.of_table(table[kept], units), start=weights[kept], aim=1e-7).weights
        logs = table[kept[found > 0]] + np.log(found[found > 0, None])
        return np.bincount(kept, found, len(weights)), np.logaddexp.reduce(logs)

    used = np.flatnonzero(weights)
    best, densities = refit(used)
    for bump in used[np.argsort(weights[used])]:
        if len(used) <= FEW_BUMPS:
            break
        trial, after = refit(used[used != bump])
        loss = densities - after
        if np.average(loss, weights=units) < MEAN_LOSS and loss.max() < WORST_LOSS:
            used, best, densities = used[used != bump], trial, after
    return best


def points_for(data: Likelihood, units: Array) -> Array | None:
    """Atoms to carry the smooth prior of t data, which have no conjugate family."""
    if not isinstance(data, StudentT):
        return None
    position, se = stabilised(data)
    padded = (position + se * np.linspace(-4.5, 4.5, 7)[:, None]).ravel()
    return lattice(padded, np.tile(se, 7), np.tile(units, 7), T_SPACINGS)


def _on_points(prior: Mixture, points: Array) -> Mixture:
    """Each point takes the mass around it, out to half way to its nearer neighbour."""
    if len(points) == 1:
        return Mixture.of(Atoms, at=points)
    gaps = np.diff(points)
    reach = np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps)) / 2
    low, high = points - reach, points + reach
    mass = np.where(points < prior.mean, prior.cdf(high) - prior.cdf(low), prior.sf(low) - prior.sf(high))
    return Mixture.of(Atoms, np.maximum(mass, 1e-300), at=points)
