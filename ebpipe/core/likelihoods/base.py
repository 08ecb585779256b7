"""What every likelihood provides. An instance holds the observations of many units.

Vectors run over rows. A θ of shape (k, 1) or (k, rows) gives log densities of shape (k, rows), with all
constants included.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from ebpipe.core.arrays import Array, Columns, Rows
from ebpipe.core.errors import InputError
from ebpipe.core.families import Family, Move
from ebpipe.core.likelihoods.marginal import Marginal
from ebpipe.core.links import Link

CURVE_CELLS = 40_000

F = TypeVar("F", bound=Family)
Total = Callable[[Array], float]  # a sum over units, from a value for each row


class Limit(NamedTuple):
    """A conjugate fit whose maximum lies at an infinite level or dispersion, and is known in closed form."""

    prior: Family
    averaged: Family  # from Jeffreys' prior
    log_likelihood: float
    note: str


class AtomTerms(NamedTuple):
    """The log density at atoms as the weight solver's compiled loop takes it: a formula and its terms."""

    formula: str
    rows: tuple[Array, ...]
    atoms: Array
    constants: Array


class Likelihood(ABC):
    link: ClassVar[Link]
    is_discrete: ClassVar[bool] = False

    @abstractmethod
    def log_density(self, theta: Array) -> Array: ...

    @property
    @abstractmethod
    def raw(self) -> Array:
        """Each unit's own estimate of θ, with no shrinkage; NaN where it has none."""

    @property
    @abstractmethod
    def log_precision(self) -> Array:
        """The log of how much each observation says: its exposure, its trials, or 1 / se²."""

    @abstractmethod
    def noise(self, theta: Array | float) -> Array:
        """The variance of an observation on the link's scale, to first order, if its unit had this θ."""

    @abstractmethod
    def linked(self) -> tuple[Array, Array]:
        """Estimates and standard errors on the link's scale, kept finite by half an event."""

    @abstractmethod
    def stabilised(self) -> tuple[Array, Array]:
        """Estimates and standard errors on the scale where the error does not depend on θ."""

    @abstractmethod
    def unstabilised(self, position: Array) -> Array:
        """θ at these positions on the scale of `stabilised`."""

    @abstractmethod
    def unmoved(self, move: Move) -> Self:
        """Observations that say about the same of θ before the move as these say of θ after it."""

    @abstractmethod
    def kernels(self, level: Array, variance: Array) -> Family:
        """The conjugate distributions for which `Family.linked` gives these."""

    @abstractmethod
    def matched(self, mean: Array, variance: Array) -> Family:
        """The conjugate distributions with these moments of θ, or the nearest there are."""

    @abstractmethod
    def log_evidence(self, prior: Family) -> Array:
        """The log density of each observation under each conjugate component."""

    @abstractmethod
    def posterior(self, prior: Family) -> Family:
        """Each conjugate component's posterior for each observation."""

    @abstractmethod
    def credibility(self, mean: Array, variance: Array) -> Array:
        """Bühlmann's weight on the unit's own estimate, under a prior with these moments."""

    @abstractmethod
    def marginal(self, total: Total, units: float) -> tuple[Marginal[Any], "Likelihood"]:
        """The conjugate model of these rows, and the rows in the form that it takes."""

    @abstractmethod
    def conjugate_statistics(self, position: Array) -> list[Array]:
        """Two functions of the stabilised position, in which the log of a conjugate prior is linear."""

    @abstractmethod
    def atom_terms(self, at: Array) -> AtomTerms: ...

    @abstractmethod
    def split(self, share: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """A part with `share` of each observation's information, and the rest: independent, given θ.

        Neufeld, Dharamshi, Gao and Witten (2024), Data thinning for convolution-closed distributions.
        """

    @abstractmethod
    def simulate(self, theta: Family, rng: np.random.Generator) -> Self:
        """Observations like these, with θ drawn afresh for each from conjugate fields of (draws, rows)."""

    @abstractmethod
    def unshrunk(self) -> Family:
        """What each observation says alone: its posterior under Jeffreys' prior."""

    def pooled(self, units: Array) -> "Likelihood":
        """All the units as one observation, as if they shared one θ."""
        return type(self)(**{name: np.array([units @ values]) for name, values in vars(self).items()})

    @property
    def has_chart(self) -> bool:
        """Whether a row is settled by the two coordinates of `chart`."""
        return True

    @abstractmethod
    def chart(self, centre: float) -> tuple[Array, Array]:
        """Each row's position, in about standard errors, and log precision: results are smooth in these."""

    @abstractmethod
    def charted(self, position: Array, log_precision: Array, centre: float) -> Self:
        """The rows at these places on the chart. Counts need not be whole."""

    def expected(self, theta: Array) -> Self:
        """Observations like these whose raw estimate is θ."""
        (outcome, _), (_, size), *_ = vars(self).items()
        return replace(self, **{outcome: theta * size if self.is_discrete else theta})  # type: ignore[type-var]

    def tallied(self, frequency: Array | None) -> tuple[Self, Array | None]:
        """The rows with equal ones merged, where that is quick."""
        return self, frequency

    def frequencies(self, prior: Family, frequency: Array | None) -> Columns | None:
        """Observed and fitted numbers of units at each count, where that is cheap."""
        return None

    def limit(self, total: Total, *, has_covariates: bool) -> Limit | None:
        return None

    def placeholders(self, units: Array) -> Array | None:
        """The rows whose error is so vast that it only stands for "unknown", if there are any."""
        return None

    def leak(self, units: Array) -> float:
        """The share of the noise that could show in the precision, as when se is computed from it."""
        return 0.0

    @property
    def shows_mean_alone(self) -> bool:
        """Whether all priors that have the same mean fit equally well."""
        return False

    @property
    def tail_class(self) -> Array | int:
        """From 0 to 15: rows with one position and one error have one likelihood if they share this."""
        return 0

    @property
    def information(self) -> Array:
        """Each observation's precision, relative to the best."""
        return np.exp(self.log_precision - self.log_precision.max())

    @classmethod
    def required(cls, data: "Likelihood", prior: Family) -> Self:
        if not isinstance(data, cls):
            raise data.mismatch(prior)
        return data

    def conjugate(self, prior: Family, kind: type[F]) -> F:
        if not isinstance(prior, kind):
            raise self.mismatch(prior)
        return prior

    def mismatch(self, prior: Family) -> InputError:
        return InputError(f"A {prior.name} prior does not go with {type(self).__name__} data.")

    def take(self, rows: Rows) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))


def frequency_curve(
    counts: Array, sizes: Array, frequency: Array | None, log_density: Callable[[Array, Array], Array]
) -> Columns | None:
    if len(counts) > CURVE_CELLS:
        return None
    distinct, position = np.unique(sizes, return_inverse=True)
    if counts.max() > 1000 or len(distinct) * (counts.max() + 1) > CURVE_CELLS:
        return None
    count = np.arange(counts.max() + 1)
    fitted = np.exp(log_density(count[:, None], distinct)) @ np.bincount(position, frequency)
    return {
        "count": count,
        "observed": np.bincount(counts.astype(int), frequency).astype(float),
        "fitted": fitted,
    }
