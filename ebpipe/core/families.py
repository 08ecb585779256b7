"""The distributions that mixtures are made of.

Every field has shape (components, 1) where all rows share it, as in most priors, or (components, rows).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.errors import InputError
from ebpipe.core.links import Link
from ebpipe.core.special import LOG_ROOT_2PI

if TYPE_CHECKING:
    from ebpipe.core.likelihoods import Likelihood

WIDEST = 4.0  # on the log and logit scales a larger variance would only pile a prior up at its ends
FURTHEST = 100.0  # and there a new row far outside the fitted ones must stay finite


class Move(NamedTuple):
    """link(θ) becomes pivot + shift + stretch × (link(θ) - pivot). Arrays run over rows."""

    link: Link
    pivot: float = 0.0
    shift: Array | float = 0.0
    stretch: Array | float = 1.0
    keeps_strength: bool = False  # a shifted beta keeps alpha + beta, and not its width in log odds

    def level(self, before: Array) -> Array:
        limit = np.inf if self.link.name == "identity" else FURTHEST
        return before + np.clip(self.shift + (self.stretch - 1) * (before - self.pivot), -limit, limit)


class Family(ABC):
    name: ClassVar[str]  # as stored in the `priors` view
    is_costly: ClassVar[bool] = False  # its evidence takes far longer than interpolating that would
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

    def log_evidence(self, data: "Likelihood") -> Array:
        """The log density of each observation under each component."""
        return data.log_evidence(self)

    def given(self, data: "Likelihood") -> "Family":
        """Each component's posterior for each observation."""
        return data.posterior(self)

    def updated(self, data: "Likelihood") -> tuple[Array, "Family"]:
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

    def moved(self, move: Move) -> Self:
        """Each component with the link of its mean moved, and its width stretched."""
        raise InputError(f"A {self.name} prior cannot be moved.")

    def widened(self, variance: Array | float) -> Self:
        """The same mean, and the spread that results if link(mean) is itself uncertain by `variance`."""
        return self

    def linked(self, link: Link) -> tuple[Array, Array]:
        """The link of each component's mean, and its variance on that scale, to first order."""
        mean, variance = self.moments()
        return link.of(mean), variance

    def map(self, function: Callable[[Array], Array]) -> Self:
        return type(self)(*(function(getattr(self, name)) for name in self.__match_args__))

    def select(self, components: Array) -> Self:
        return self.map(lambda values: values if len(values) == 1 else values[components])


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

    def log_evidence(self, data: "Likelihood") -> Array:
        return data.log_density(self.at)

    def given(self, data: "Likelihood") -> Self:
        return self

    def in_order(self) -> bool:
        return True

    @np.errstate(divide="ignore", invalid="ignore")
    def moved(self, move: Move) -> Self:
        level = move.link.of(self.at)
        return type(self)(np.where(np.isinf(level), self.at, move.link.inverse(move.level(level))))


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

    def is_point(self) -> Array:
        return self.sd == 0

    def moved(self, move: Move) -> Self:
        return type(self)(move.level(self.mean), self.sd * move.stretch)

    def widened(self, variance: Array | float) -> Self:
        return type(self)(self.mean, np.sqrt(self.sd**2 + variance))

    def _standardised(self, x: Array | float) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            # fmin turns the 0/0 of a point mass at x into +inf: the mass counts as at or below x.
            return np.fmin((x - self.mean) / self.sd, np.inf)


@dataclass(frozen=True)
class Gammas(Family):
    """Gamma distributions; one with shape 0 is a point mass at 0."""

    name = "gamma"
    shape: Array
    rate: Array

    def moments(self) -> tuple[Array, Array]:
        mean = self.shape / self.rate
        return mean, mean / self.rate

    def cdf(self, x: Array | float) -> Array:
        return self._or_point(special.gammainc(self.shape, self.rate * np.maximum(x, 0)), np.less(x, 0), 0)

    def sf(self, x: Array | float) -> Array:
        return self._or_point(special.gammaincc(self.shape, self.rate * np.maximum(x, 0)), np.less(x, 0), 1)

    def pdf(self, x: Array | float) -> Array:
        y, shape = self.rate * np.maximum(x, 0), np.where(self.shape > 0, self.shape, 1)
        log_density = special.xlogy(shape - 1, y) - y - special.gammaln(shape)
        return np.where(np.less(x, 0) | self.is_point(), 0, self.rate * np.exp(log_density))

    def quantile(self, q: Array | float) -> Array:
        return np.where(self.is_point(), 0, special.gammaincinv(self.shape, q) / self.rate)

    def mean_below(self, x: Array | float) -> Array:
        return self.shape / self.rate * Gammas(self.shape + 1, self.rate).cdf(x)

    def is_point(self) -> Array:
        return self.shape == 0

    def moved(self, move: Move) -> Self:
        level = np.log(np.where(self.is_point(), 1, self.shape) / self.rate)
        square = np.square(move.stretch)
        return type(self)(self.shape / square, self.rate / square * np.exp(level - move.level(level)))

    def widened(self, variance: Array | float) -> Self:
        kept = 1 / (1 + (1 + self.shape) * np.minimum(variance, WIDEST))
        return type(self)(self.shape * kept, self.rate * kept)

    @np.errstate(divide="ignore")
    def linked(self, link: Link) -> tuple[Array, Array]:
        return np.log(self.shape / self.rate), np.where(self.is_point(), 0, 1 / self.shape)

    def _or_point(self, chance: Array, is_below: Array, if_below: int) -> Array:
        points = self.is_point()
        return np.where(points, is_below == if_below, chance) if points.any() else chance


@dataclass(frozen=True)
class Betas(Family):
    """Beta distributions; one with alpha 0 is a point mass at 0, and one with beta 0 is one at 1."""

    name = "beta"
    alpha: Array
    beta: Array

    def moments(self) -> tuple[Array, Array]:
        strength = self.alpha + self.beta
        return self.alpha / strength, self.alpha * self.beta / (strength**2 * (strength + 1))

    def cdf(self, x: Array | float) -> Array:
        chance = special.betainc(self.alpha, self.beta, np.clip(x, 0, 1))
        return (
            np.where(points, x >= (self.beta == 0), chance) if (points := self.is_point()).any() else chance
        )

    def sf(self, x: Array | float) -> Array:
        chance = special.betaincc(self.alpha, self.beta, np.clip(x, 0, 1))
        return np.where(points, x < (self.beta == 0), chance) if (points := self.is_point()).any() else chance

    def pdf(self, x: Array | float) -> Array:
        inside, (alpha, beta) = np.clip(x, 0, 1), self.proper()
        kernel = special.xlogy(alpha - 1, inside) + special.xlog1py(beta - 1, -inside)
        return np.where((inside == x) & ~self.is_point(), np.exp(kernel - special.betaln(alpha, beta)), 0)

    def quantile(self, q: Array | float) -> Array:
        return np.where(self.is_point(), self.beta == 0, special.betaincinv(self.alpha, self.beta, q))

    def mean_below(self, x: Array | float) -> Array:
        return self.moments()[0] * Betas(self.alpha + 1, self.beta).cdf(x)

    def is_point(self) -> Array:
        return (self.alpha == 0) | (self.beta == 0)

    def moved(self, move: Move) -> Self:
        alpha, beta = self.proper()
        level, strength = move.level(np.log(alpha / beta)), (alpha + beta) / np.square(move.stretch)
        p, q = special.expit(level), special.expit(-level)
        if not move.keeps_strength:
            strength = strength * (alpha * beta / (alpha + beta) ** 2) / (p * q)
        points = self.is_point()
        return type(self)(
            np.where(points, self.alpha, strength * p), np.where(points, self.beta, strength * q)
        )

    def widened(self, variance: Array | float) -> Self:
        strength = self.alpha + self.beta
        kept = 1 / (1 + (1 + strength) * self.alpha * self.beta / strength**2 * np.minimum(variance, WIDEST))
        return type(self)(self.alpha * kept, self.beta * kept)

    @np.errstate(divide="ignore")
    def linked(self, link: Link) -> tuple[Array, Array]:
        return np.log(self.alpha / self.beta), np.where(self.is_point(), 0, 1 / self.alpha + 1 / self.beta)

    def proper(self) -> tuple[Array, Array]:
        """The fields, with a flat distribution in place of each point mass."""
        points = self.is_point()
        return np.where(points, 1, self.alpha), np.where(points, 1, self.beta)
