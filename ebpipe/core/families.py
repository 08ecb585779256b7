"""The distributions that mixtures are made of, each with its conjugate update.

Every field has shape (components, 1) where all rows share it, as in most priors, or (components, rows).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self, TypeVar

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.errors import InputError
from ebpipe.core.likelihoods import Binomial, Likelihood, Normal, Poisson
from ebpipe.core.special import LOG_ROOT_2PI, log_choose, log_rising_excess

L = TypeVar("L", bound=Likelihood)


class Family(ABC):
    name: ClassVar[str]  # as stored in the `priors` view
    __match_args__: ClassVar[tuple[str, ...]]  # a dataclass's fields

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Mean and variance."""

    @abstractmethod
    def cdf(self, x: Array | float) -> Array:
        """P(θ ≤ x)"""

    @abstractmethod
    def sf(self, x: Array | float) -> Array:
        """P(θ > x), to full relative accuracy far in the tail."""

    @abstractmethod
    def pdf(self, x: Array | float) -> Array:
        """The density; 0 for a point mass."""

    @abstractmethod
    def quantile(self, q: Array | float) -> Array: ...

    @abstractmethod
    def mean_below(self, x: Array | float) -> Array:
        """E[θ; θ ≤ x], from which every piecewise linear loss follows."""

    def log_evidence(self, data: Likelihood) -> Array:
        """The log density of each observation under each component."""
        raise self.mismatch(data)

    def given(self, data: Likelihood) -> "Family":
        """Each component's posterior for each observation."""
        raise self.mismatch(data)

    def updated(self, data: Likelihood) -> tuple[Array, "Family"]:
        """`log_evidence` and `given`, for a family in which they share their work."""
        return self.log_evidence(data), self.given(data)

    def moments_under(self, weights: Array) -> tuple[Array, Array]:
        """`moments`, which need be no more than finite where the weight is next to nothing."""
        return self.moments()

    def in_order(self) -> bool:
        """Whether each component is known to lie wholly at or above the one before, or is padding."""
        return False

    def is_point(self) -> Array:
        """Where a component is a point mass."""
        return self.moments()[1] == 0

    def scaled(self, factor: Array) -> Self:
        """The distribution of factor × θ."""
        raise InputError(f"A {self.name} prior cannot be rescaled.")

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(*(function(getattr(self, name)) for name in self.__match_args__))

    def select(self, components: Array) -> Self:
        return self.map(lambda values: values if len(values) == 1 else values[components])

    def mismatch(self, data: Likelihood) -> InputError:
        return InputError(f"A {self.name} prior does not go with {type(data).__name__} data.")

    def conjugate(self, data: Likelihood, kind: type[L]) -> L:
        if not isinstance(data, kind):
            raise self.mismatch(data)
        return data


@dataclass(frozen=True)
class Atoms(Family):
    """Point masses, in increasing order. They go with any likelihood."""

    name = "atom"
    at: Array

    def moments(self) -> tuple[Array, Array]:
        return self.at, np.zeros_like(self.at)

    def cdf(self, x: Array | float) -> Array:
        return (self.at <= x).astype(float)

    def sf(self, x: Array | float) -> Array:
        return (self.at > x).astype(float)

    def pdf(self, x: Array | float) -> Array:
        return np.zeros_like(self.at + x)

    def quantile(self, q: Array | float) -> Array:
        return self.at + np.zeros_like(q)

    def mean_below(self, x: Array | float) -> Array:
        return self.at * self.cdf(x)

    def log_evidence(self, data: Likelihood) -> Array:
        return data.log_density(self.at)

    def given(self, data: Likelihood) -> Self:
        return self

    def in_order(self) -> bool:
        return True

    def scaled(self, factor: Array) -> Self:
        return self.map(lambda at: at * factor)


@dataclass(frozen=True)
class Normals(Family):
    """Normal distributions; one with sd 0 is a point mass."""

    name = "normal"
    mean: Array
    sd: Array

    def moments(self) -> tuple[Array, Array]:
        return self.mean, self.sd**2

    def cdf(self, x: Array | float) -> Array:
        return special.ndtr(self._standardised(x))

    def sf(self, x: Array | float) -> Array:
        return special.ndtr(-self._standardised(x))

    def pdf(self, x: Array | float) -> Array:
        return np.exp(-0.5 * self._standardised(x) ** 2 - LOG_ROOT_2PI) / np.where(self.sd > 0, self.sd, 1)

    def quantile(self, q: Array | float) -> Array:
        return self.mean + self.sd * special.ndtri(q)

    def mean_below(self, x: Array | float) -> Array:
        return self.mean * self.cdf(x) - self.sd**2 * self.pdf(x)

    def log_evidence(self, data: Likelihood) -> Array:
        data = self.conjugate(data, Normal)
        variance = self.sd**2 + data.se**2
        return -0.5 * ((data.estimate - self.mean) ** 2 / variance + np.log(variance)) - LOG_ROOT_2PI

    def given(self, data: Likelihood) -> "Normals":
        data = self.conjugate(data, Normal)
        credibility = self.sd**2 / (self.sd**2 + data.se**2)
        return Normals(self.mean + credibility * (data.estimate - self.mean), np.sqrt(credibility) * data.se)

    def is_point(self) -> Array:
        return self.sd == 0

    def scaled(self, factor: Array) -> Self:
        return self.map(lambda values: values * factor)

    def _standardised(self, x: Array | float) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            # fmin turns the 0/0 of a point mass at x into +inf: the mass counts as at or below x.
            return np.fmin((x - self.mean) / self.sd, np.inf)


@dataclass(frozen=True)
class Gammas(Family):
    name = "gamma"
    shape: Array
    rate: Array

    def moments(self) -> tuple[Array, Array]:
        mean = self.shape / self.rate
        return mean, mean / self.rate

    def cdf(self, x: Array | float) -> Array:
        return special.gammainc(self.shape, self.rate * np.maximum(x, 0))

    def sf(self, x: Array | float) -> Array:
        return special.gammaincc(self.shape, self.rate * np.maximum(x, 0))

    def pdf(self, x: Array | float) -> Array:
        y = self.rate * np.maximum(x, 0)
        log_density = special.xlogy(self.shape - 1, y) - y - special.gammaln(self.shape)
        return np.where(np.less(x, 0), 0, self.rate * np.exp(log_density))

    def quantile(self, q: Array | float) -> Array:
        return special.gammaincinv(self.shape, q) / self.rate

    def mean_below(self, x: Array | float) -> Array:
        return self.shape / self.rate * Gammas(self.shape + 1, self.rate).cdf(x)

    def log_evidence(self, data: Likelihood) -> Array:
        """The negative binomial, written as a correction to its Poisson limit."""
        data = self.conjugate(data, Poisson)
        return (
            log_rising_excess(self.shape, data.count)
            + special.xlogy(data.count, self.shape / self.rate * data.exposure)
            - (self.shape + data.count) * np.log1p(data.exposure / self.rate)
            - special.gammaln(data.count + 1)
        )

    def given(self, data: Likelihood) -> "Gammas":
        data = self.conjugate(data, Poisson)
        return Gammas(self.shape + data.count, self.rate + data.exposure)

    def scaled(self, factor: Array) -> Self:
        return type(self)(self.shape, self.rate / factor)


@dataclass(frozen=True)
class Betas(Family):
    name = "beta"
    alpha: Array
    beta: Array

    def moments(self) -> tuple[Array, Array]:
        strength = self.alpha + self.beta
        return self.alpha / strength, self.alpha * self.beta / (strength**2 * (strength + 1))

    def cdf(self, x: Array | float) -> Array:
        return special.betainc(self.alpha, self.beta, np.clip(x, 0, 1))

    def sf(self, x: Array | float) -> Array:
        return special.betaincc(self.alpha, self.beta, np.clip(x, 0, 1))

    def pdf(self, x: Array | float) -> Array:
        inside = np.clip(x, 0, 1)
        kernel = special.xlogy(self.alpha - 1, inside) + special.xlog1py(self.beta - 1, -inside)
        return np.where(inside == x, np.exp(kernel - special.betaln(self.alpha, self.beta)), 0)

    def quantile(self, q: Array | float) -> Array:
        return special.betaincinv(self.alpha, self.beta, q)

    def mean_below(self, x: Array | float) -> Array:
        return self.moments()[0] * Betas(self.alpha + 1, self.beta).cdf(x)

    def log_evidence(self, data: Likelihood) -> Array:
        """The beta-binomial, written as a correction to its binomial limit."""
        data = self.conjugate(data, Binomial)
        strength = self.alpha + self.beta
        return (
            log_choose(data.trials, data.successes)
            + data.successes * np.log(self.alpha / strength)
            + data.failures * np.log(self.beta / strength)
            + log_rising_excess(self.alpha, data.successes)
            + log_rising_excess(self.beta, data.failures)
            - log_rising_excess(strength, data.trials)
        )

    def given(self, data: Likelihood) -> "Betas":
        data = self.conjugate(data, Binomial)
        return Betas(self.alpha + data.successes, self.beta + data.failures)
