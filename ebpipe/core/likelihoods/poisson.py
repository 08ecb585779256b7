"""count ~ Poisson(θ exposure), whose conjugate prior is the gamma."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array, Columns, tally
from ebpipe.core.checks import checked
from ebpipe.core.families import Atoms, Family, Gammas, Move
from ebpipe.core.likelihoods.base import AtomTerms, Likelihood, Limit, Total, frequency_curve
from ebpipe.core.likelihoods.marginal import CountMarginal, Terms, require_moderate
from ebpipe.core.links import LOG
from ebpipe.core.special import (
    TINY,
    Derivatives,
    log1p_ratio,
    log_rising_excess,
    ratio_or_nan,
    rising_derivatives,
    times_log,
)


@dataclass(frozen=True)
class Poisson(Likelihood):
    """
    >>> Poisson.of([3], [2]).posterior(Gammas(np.array([[1.0]]), np.array([[1.0]])))
    Gammas(shape=array([[4.]]), rate=array([[3.]]))
    """

    link, is_discrete = LOG, True
    count: Array
    exposure: Array

    @classmethod
    def of(cls, count: ArrayLike, exposure: ArrayLike | None = None) -> Self:
        return cls(**checked(count=count, exposure=1.0 if exposure is None else exposure))

    def log_density(self, theta: Array) -> Array:
        return times_log(self.count, np.log, theta) - theta * self.exposure + self._constants()

    @property
    def raw(self) -> Array:
        return ratio_or_nan(self.count, self.exposure)

    @property
    def log_precision(self) -> Array:
        return np.log(np.maximum(self.exposure, 1e-300))

    def noise(self, theta: Array | float) -> Array:
        return 1 / np.maximum(theta * self.exposure, 1e-150)

    def linked(self) -> tuple[Array, Array]:
        return np.log(self.count + 0.5) - self.log_precision, 1 / np.sqrt(self.count + 0.5)

    def stabilised(self) -> tuple[Array, Array]:
        exposure = np.maximum(self.exposure, 1e-300)
        return np.sqrt(self.count / exposure), 0.5 / np.sqrt(exposure)

    def unstabilised(self, position: Array) -> Array:
        return position**2

    def chart(self, centre: float) -> tuple[Array, Array]:
        """A count of 0 is unlike any near it, so it has the whole half plane left of -1 to itself."""
        position = np.where(self.count > 0, 2 * np.sqrt(self.count) - 2, -3)
        return np.where(self.exposure > 0, position, np.nan), self.log_precision

    def charted(self, position: Array, log_precision: Array, centre: float) -> Self:
        return type(self)((position / 2 + 1) ** 2 * (position > -1), np.exp(log_precision))

    def unmoved(self, move: Move) -> Self:
        level = self.linked()[0]
        before = move.pivot + (level - move.pivot - move.shift) / move.stretch
        square = np.square(move.stretch)
        return type(self)(
            self.count * square, self.exposure * square * np.exp(np.clip(level - before, -99, 99))
        )

    def kernels(self, level: Array, variance: Array) -> Gammas:
        is_zero, shape = np.isneginf(level), 1 / np.maximum(variance, TINY)
        return Gammas(np.where(is_zero, 0, shape), np.where(is_zero, 1, shape * np.exp(-level)))

    def matched(self, mean: Array, variance: Array) -> Gammas:
        mean = np.maximum(mean, TINY / max(self.exposure.max(), TINY))
        return self.kernels(np.log(mean), variance / mean / mean)

    def log_evidence(self, prior: Family) -> Array:
        """The negative binomial, written as a correction to its Poisson limit."""
        prior = self.conjugate(prior, Gammas)
        shape, rate = prior.shape, prior.rate
        return (
            log_rising_excess(np.where(shape > 0, shape, 1), self.count)
            + times_log(self.count, np.log, shape / rate)
            - (shape + self.count) * np.log1p(self.exposure / rate)
            + self._constants()
        )

    def posterior(self, prior: Family) -> Gammas:
        prior = self.conjugate(prior, Gammas)
        return Gammas(prior.shape + self.count, prior.rate + self.exposure)

    def credibility(self, mean: Array, variance: Array) -> Array:
        signal = self.exposure * variance
        return signal / np.maximum(signal + mean, 1e-300)

    def marginal(self, total: Total, units: float) -> tuple["NegativeBinomial", Self]:
        require_moderate("count", self.count)
        events, largest = total(self.count), self.count.max()
        reach = (0.1 / largest, 1000 + 30 * units * largest / events)
        return NegativeBinomial(np.log(events / total(self.exposure)), units / events, reach, 1.0), self

    def tallied(self, frequency: Array | None) -> tuple[Self, Array | None]:
        if np.ptp(self.exposure):
            return self, frequency
        _, count, units = tally(np.zeros(len(self)), self.count, frequency)
        return type(self)(count, self.exposure[: len(count)]), units

    def frequencies(self, prior: Family, frequency: Array | None) -> Columns | None:
        return frequency_curve(
            self.count, self.exposure, frequency, lambda x, e: prior.log_evidence(Poisson(x, e))
        )

    def limit(self, total: Total, *, has_covariates: bool) -> Limit | None:
        if self.count.any():
            return None
        jeffreys = Gammas(np.array([[0.5]]), np.array([[total(self.exposure)]]))
        return Limit(Atoms(np.zeros((1, 1))), jeffreys, 0.0, "Every count is 0: the prior is a point at 0.")

    def conjugate_statistics(self, position: Array) -> list[Array]:
        return [np.log(position), position**2]

    def atom_terms(self, at: Array) -> AtomTerms:
        atoms = np.array([special.xlogy(1, at), -at])
        return AtomTerms("counts", (self.count, self.exposure, self.count), atoms, self._constants())

    def split(self, share: float, rng: np.random.Generator) -> tuple[Self, Self]:
        count = rng.binomial(self.count.astype(np.int64), share).astype(float)
        kept = type(self)(count, share * self.exposure)
        return kept, type(self)(self.count - count, (1 - share) * self.exposure)

    def simulate(self, theta: Family, rng: np.random.Generator) -> Self:
        theta = self.conjugate(theta, Gammas)
        expected = np.minimum(rng.gamma(theta.shape) / theta.rate * self.exposure, 1e18)
        return type(self)(rng.poisson(expected).astype(float), self.exposure)

    def unshrunk(self) -> Gammas:
        return Gammas(self.count[None] + 0.5, self.exposure[None])

    def _constants(self) -> Array:
        return special.xlogy(self.count, self.exposure) - special.gammaln(self.count + 1)


class NegativeBinomial(CountMarginal[Poisson]):
    """The level is log(shape / rate), and the dispersion 1 / shape."""

    link = LOG

    def terms(self, data: Poisson, level: Array, dispersion: Array) -> Terms:
        x, mean = data.count, data.exposure * np.exp(level)
        z = mean * dispersion
        ratio, ratio_slope, ratio_curvature = log1p_ratio(z)
        damped = 1 / (1 + z)
        weight, residual, square = mean * damped, (x - mean) * damped, mean * mean
        pull = x * weight
        return Terms(
            value=x * np.log(weight) - mean * ratio,
            level=residual,
            dispersion=-(pull + square * ratio_slope),
            level_level=(residual * -dispersion - 1) * weight,
            level_dispersion=-residual * weight,
            dispersion_dispersion=pull * weight - square * mean * ratio_curvature,
            sensitivity=weight,
        )

    def tallied(self, data: Poisson) -> Array:
        return data.count

    def tallied_terms(self, values: Array, dispersion: Array) -> Derivatives:
        value, slope, curvature = rising_derivatives(dispersion, values)
        return value - special.gammaln(values + 1), slope, curvature

    def prior(self, level: Array, dispersion: Array) -> Gammas:
        return Gammas(1 / dispersion, np.exp(-level) / dispersion)

    def parameters(self, level: Array, dispersion: Array) -> dict[str, tuple[Any, Any, Any]]:
        prior, mean = self.prior(level, dispersion), np.exp(level)
        sd = mean * np.sqrt(dispersion)
        return {
            "shape": (prior.shape, 0, -prior.shape / dispersion),
            "rate": (prior.rate, -prior.rate, -prior.rate / dispersion),
            "prior_mean": (mean, mean, 0),
            "prior_sd": (sd, sd, sd / (2 * dispersion)),
        }
