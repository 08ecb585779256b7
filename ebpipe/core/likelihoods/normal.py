"""estimate ~ N(θ, se²), whose conjugate prior is the normal; and what it shares with the t."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array
from ebpipe.core.checks import checked
from ebpipe.core.errors import require
from ebpipe.core.families import Family, Move, Normals
from ebpipe.core.likelihoods.base import AtomTerms, Likelihood, Total
from ebpipe.core.likelihoods.leaks import leak_of
from ebpipe.core.likelihoods.marginal import Marginal, Terms
from ebpipe.core.links import IDENTITY
from ebpipe.core.special import LOG_ROOT_2PI
from ebpipe.core.truncated import Truncated, TruncatedNormals

GAP, FEWEST_HEARD = 100.0, 5


@dataclass(frozen=True)
class Measured(Likelihood):
    """estimate = θ + se × error"""

    link = IDENTITY
    estimate: Array
    se: Array

    @abstractmethod
    def errors(self, size: tuple[int, ...], rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def truncated(self, lower: Array, upper: Array) -> Truncated:
        """The posterior under each uniform prior."""

    @property
    def raw(self) -> Array:
        return self.estimate

    @property
    def log_precision(self) -> Array:
        return -2 * np.log(self.se)

    def noise(self, theta: Array | float) -> Array:
        return self.se**2

    def linked(self) -> tuple[Array, Array]:
        return self.estimate, self.se

    def stabilised(self) -> tuple[Array, Array]:
        return self.estimate, self.se

    def unstabilised(self, position: Array) -> Array:
        return position

    def chart(self, centre: float) -> tuple[Array, Array]:
        return (self.estimate - centre) / self.se, self.log_precision

    def charted(self, position: Array, log_precision: Array, centre: float) -> Self:
        se = np.exp(-log_precision / 2)
        return replace(self.take(np.zeros(len(se), int)), estimate=centre + position * se, se=se)

    def unmoved(self, move: Move) -> Self:
        estimate = move.pivot + (self.estimate - move.pivot - move.shift) / move.stretch
        return replace(self, estimate=estimate, se=self.se / move.stretch)

    def kernels(self, level: Array, variance: Array) -> Normals:
        return Normals(level, np.sqrt(variance))

    def matched(self, mean: Array, variance: Array) -> Normals:
        return self.kernels(mean, variance)

    def credibility(self, mean: Array, variance: Array) -> Array:
        return variance / (variance + self.noise(mean))

    def marginal(self, total: Total, units: float) -> tuple["NormalNormal", "Normal"]:
        """The rows about their weighted mean, in units of a typical se, so that no scale is special."""
        se = np.sqrt(self.noise(0))
        finest, unit, spread = se.min(), np.exp(total(np.log(se)) / units), np.ptp(self.estimate)
        precision = np.square(finest / se)
        origin = total(precision * self.estimate) / total(precision)
        require(
            max(spread, unit) / 1e50 < finest,
            "Estimates and standard errors span over 50 orders of magnitude. Look for a placeholder.",
        )
        widest = (spread / unit) ** 2 + 100
        marginal = NormalNormal(0.0, 1.0, (0.1 * (finest / unit) ** 2, widest), widest, unit, origin)
        return marginal, Normal((self.estimate - origin) / unit, se / unit)

    def conjugate_statistics(self, position: Array) -> list[Array]:
        standard = (position - position.mean()) / np.ptp(position)
        return [standard, standard**2]

    def split(self, share: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """With t errors the parts are only uncorrelated."""
        noise, odds = self.se * rng.standard_normal(len(self)), np.sqrt((1 - share) / share)
        return (
            replace(self, estimate=self.estimate + noise * odds, se=self.se / np.sqrt(share)),
            replace(self, estimate=self.estimate - noise / odds, se=self.se / np.sqrt(1 - share)),
        )

    def simulate(self, theta: Family, rng: np.random.Generator) -> Self:
        theta = self.conjugate(theta, Normals)
        drawn = rng.normal(theta.mean, theta.sd)
        return replace(self, estimate=drawn + self.se * self.errors(drawn.shape, rng))

    def unshrunk(self) -> Normals:
        return Normals(self.estimate[None], self.se[None])

    def pooled(self, units: Array) -> "Normal":
        weights = units * self.information
        return Normal.of(np.average(self.estimate, weights=weights), self.se.min() / np.sqrt(weights.sum()))

    def placeholders(self, units: Array) -> Array | None:
        """They lie past a gap in the errors, and far past the range of the other estimates."""
        if self.se.max() < GAP * self.se.min():
            return None
        octave = np.log2(self.se / self.se.min()).astype(np.int64)
        counts = np.bincount(octave, units)
        filled = np.flatnonzero(counts)
        is_gap = (np.diff(filled) > np.log2(GAP)) & (np.cumsum(counts)[filled[:-1]] >= FEWEST_HEARD)
        for last in filled[:-1][is_gap]:
            heard, rest = self.take(octave <= last), self.take(octave > last)
            is_vast = rest.se.min() > GAP * np.ptp(heard.estimate)
            if is_vast and (np.abs(rest.estimate - heard.estimate[0]) < 5 * rest.se).all():
                return octave > last
        return None

    def leak(self, units: Array) -> float:
        return leak_of(self.estimate, self.se, units)


@dataclass(frozen=True)
class Normal(Measured):
    """
    >>> Normal.of([5], [4]).posterior(Normals(np.array([[0.0]]), np.array([[3.0]])))
    Normals(mean=array([[1.8]]), sd=array([[2.4]]))
    """

    @classmethod
    def of(cls, estimate: ArrayLike, se: ArrayLike | None = None) -> Self:
        return cls(**checked(estimate=estimate, se=1.0 if se is None else se))

    def log_density(self, theta: Array) -> Array:
        return -0.5 * ((self.estimate - theta) / self.se) ** 2 - (np.log(self.se) + LOG_ROOT_2PI)

    def log_evidence(self, prior: Family) -> Array:
        prior = self.conjugate(prior, Normals)
        variance = prior.sd**2 + self.se**2
        return -0.5 * ((self.estimate - prior.mean) ** 2 / variance + np.log(variance)) - LOG_ROOT_2PI

    def posterior(self, prior: Family) -> Normals:
        prior = self.conjugate(prior, Normals)
        credibility = self.credibility(prior.mean, prior.sd**2)
        return Normals(
            prior.mean + credibility * (self.estimate - prior.mean), np.sqrt(credibility) * self.se
        )

    def atom_terms(self, at: Array) -> AtomTerms:
        rows = (self.estimate, 1 / self.se, self.se)
        return AtomTerms("normal", rows, np.array([at, at]), -np.log(self.se) - LOG_ROOT_2PI)

    def errors(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_normal(size)

    def truncated(self, lower: Array, upper: Array) -> TruncatedNormals:
        return TruncatedNormals(self.estimate[None], self.se[None], lower, upper)


class NormalNormal(Marginal[Normal]):
    """The level is the prior's mean, and the dispersion its variance, both in standardised units."""

    link = IDENTITY

    def terms(self, data: Normal, level: Array, dispersion: Array) -> Terms:
        weight = 1 / (data.se * data.se + dispersion)
        residual = data.estimate - level
        pull = residual * weight
        square = pull * pull
        return Terms(
            value=0.5 * (np.log(weight) - residual * pull) - (LOG_ROOT_2PI + np.log(self.unit)),
            level=pull,
            dispersion=0.5 * (square - weight),
            level_level=-weight,
            level_dispersion=-pull * weight,
            dispersion_dispersion=(0.5 * weight - square) * weight,
            sensitivity=weight,
        )

    def prior(self, level: Array, dispersion: Array) -> Normals:
        return Normals(self.origin + self.unit * level, self.unit * np.sqrt(dispersion))

    def parameters(self, level: Array, dispersion: Array) -> dict[str, tuple[Any, Any, Any]]:
        prior = self.prior(level, dispersion)
        return {
            "prior_mean": (prior.mean, self.unit, 0),
            "prior_sd": (prior.sd, 0, prior.sd / (2 * dispersion)),
        }
