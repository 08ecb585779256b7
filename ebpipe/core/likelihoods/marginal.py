"""A likelihood with its conjugate prior integrated out, as a function of the prior's level and dispersion."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ebpipe.core.arrays import Array
from ebpipe.core.errors import require
from ebpipe.core.families import Family
from ebpipe.core.links import Link
from ebpipe.core.special import Derivatives

L = TypeVar("L")

LARGEST_COUNT = 1e12


class Terms(NamedTuple):
    """Each row's log marginal density, and its derivatives in the level η and the dispersion φ."""

    value: Array
    level: Array
    dispersion: Array
    level_level: Array
    level_dispersion: Array
    dispersion_dispersion: Array
    sensitivity: Array  # d log Var(observation) / dφ; half its square is roughly the information on φ


@dataclass(frozen=True)
class Marginal(ABC, Generic[L]):
    """The formulas, and the scales of the table at hand."""

    link: ClassVar[Link]
    start: float  # the level if all units were alike
    noise: float  # the dispersion at which a typical row is shrunk half way
    reach: tuple[float, float]  # dispersions too small to matter to any row, and larger than any fit
    plausible: float  # the median of the hyperprior on the dispersion
    unit: float = 1.0  # one step of the level, in link(θ)
    origin: float = 0.0

    @abstractmethod
    def terms(self, data: L, level: Array, dispersion: Array) -> Terms:
        """All but `constant` and what is tallied. Parameters have one value, or one for each row."""

    def constant(self, data: L) -> Array | None:
        """A part of each row's log density that no parameter changes."""
        return None

    @abstractmethod
    def prior(self, level: Array, dispersion: Array) -> Family: ...

    @abstractmethod
    def parameters(self, level: Array, dispersion: Array) -> dict[str, tuple[Any, Any, Any]]:
        """Each reported number, with its derivatives in the level and the dispersion."""


class CountMarginal(Marginal[L]):
    """One with a costly part that needs working out only once for each distinct whole number."""

    @abstractmethod
    def tallied(self, data: L) -> Array: ...

    @abstractmethod
    def tallied_terms(self, values: Array, dispersion: Array) -> Derivatives: ...


def require_moderate(role: str, values: Array) -> None:
    require(
        values.max() <= LARGEST_COUNT,
        f"{role} is over {LARGEST_COUNT:.0e}, where rounding swamps the likelihood. "
        "Counts this large have next to no noise: use normal, or look for a placeholder.",
    )
