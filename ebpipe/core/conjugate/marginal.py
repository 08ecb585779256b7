"""What a method says about its marginal likelihood, and the sums of that over a table's rows."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from ebpipe.core.arrays import BLOCK_CELLS, Array, thread_count
from ebpipe.core.families import Family
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.regression import Link
from ebpipe.core.special import Derivatives

L = TypeVar("L", bound=Likelihood)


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
    """A likelihood with its conjugate prior integrated out, and the scales of the table at hand."""

    link: ClassVar[Link]
    start: float  # the level if all units were alike
    noise: float  # the dispersion at which a typical row is shrunk half way
    reach: tuple[float, float]  # dispersions too small to matter to any row, and larger than any fit
    plausible: float  # the median of the hyperprior on the dispersion
    unit: float = 1.0  # one step of the level, in link(θ)
    origin: float = 0.0

    @abstractmethod
    def terms(self, data: L, level: Array, dispersion: Array) -> Terms:
        """All but `constant` and `tallied_terms`. Parameters have one value, or one for each row."""

    def constant(self, data: L) -> Array | None:
        """A part of each row's log density that no parameter changes."""
        return None

    def tallied(self, data: L) -> Array | None:
        """The whole numbers that `tallied_terms` takes."""
        return None

    def tallied_terms(self, values: Array, dispersion: Array) -> Derivatives:
        """A costly part of the log density that needs working out only once for each distinct value."""
        raise NotImplementedError

    @abstractmethod
    def prior(self, level: Array, dispersion: Array) -> Family: ...

    @abstractmethod
    def parameters(self, level: Array, dispersion: Array) -> dict[str, tuple[Any, Any, Any]]:
        """Each reported number, with its derivatives in the level and the dispersion."""

    @property
    def stride(self) -> float:
        """The longest step in a coefficient that a quadratic model is trusted for."""
        return np.inf if self.link == "identity" else 3.0


class Totals(NamedTuple):
    """Sums for each segment. Derivatives are in the coefficients, then the dispersion."""

    value: Array
    gradient: Array
    information: Array
    sensitivity: Array
    sensitivity_squared: Array
    rounding: Array  # how much of `value` may be rounding error


@dataclass(frozen=True)
class Table:
    """Informative rows, sorted by segment. Segment s holds rows bounds[s] to bounds[s + 1], at least one."""

    marginal: Marginal[Any]
    data: Likelihood
    frequency: Array | None
    design: Array | None
    bounds: Array

    def __len__(self) -> int:
        return len(self.data)

    @property
    def width(self) -> int:
        return 1 if self.design is None else self.design.shape[1]

    def take(self, rows: Array, lengths: Array | None = None) -> "Table":
        """These rows, as one segment or as segments of the given lengths."""
        frequency, design = (None if v is None else v[rows] for v in (self.frequency, self.design))
        bounds = np.append(0, len(rows) if lengths is None else np.cumsum(lengths))
        return Table(self.marginal, self.data.take(rows), frequency, design, bounds)

    def totals(self, coefficients: Array, dispersion: Array, *, constants: bool = True) -> Totals:
        """The log-likelihood of each segment at its own row of `coefficients` and its own dispersion."""
        size = self.width + 1
        sums, gradient = np.zeros((3, len(dispersion))), np.zeros((len(dispersion), size))
        hessian = np.zeros((len(dispersion), size, size))

        def block(start: int) -> tuple[slice, Array, Array, Array]:
            return self._block(slice(start, min(start + BLOCK_CELLS, len(self))), coefficients, dispersion)

        starts = range(0, len(self), BLOCK_CELLS)
        with ThreadPoolExecutor(thread_count()) as pool:
            for segments, *parts in (pool.map if len(starts) > 1 else map)(block, starts):
                sums[:, segments] += parts[0]
                gradient[segments] += parts[1]
                hessian[segments] += parts[2]
        constant = self._constant if constants else 0.0
        value, magnitude = sums[0] + constant, np.abs(sums[0]) + np.abs(constant)
        if self._tally:
            segment, values, units = self._tally
            terms = self.marginal.tallied_terms(values, dispersion[segment])
            extra, slope, curvature = (np.bincount(segment, term * units) for term in terms)
            value += extra
            magnitude += np.bincount(segment, units * values * np.log1p(values))
            gradient[:, -1] += slope
            hessian[:, -1, -1] += curvature
        return Totals(value, gradient, -hessian, sums[1], sums[2], 4e-15 * magnitude)

    def _block(
        self, rows: slice, coefficients: Array, dispersion: Array
    ) -> tuple[slice, Array, Array, Array]:
        first, last = np.searchsorted(self.bounds, [rows.start, rows.stop - 1], side="right") - 1
        segments = slice(first, last + 1)
        edges = np.clip(self.bounds[first : last + 2], rows.start, rows.stop) - rows.start
        own, spread = coefficients[segments], dispersion[segments]
        if last > first:
            own, spread = (np.repeat(values, np.diff(edges), axis=0) for values in (own, spread))
        x = None if self.design is None else self.design[rows]
        level = own[:, 0] if x is None else np.einsum("ij,ij->i", x, own)
        with np.errstate(all="ignore"):  # a trial step may overflow; its value then rules it out
            plain = self.marginal.terms(self.data.take(rows), level, spread)
            terms = plain if self.frequency is None else Terms(*(t * self.frequency[rows] for t in plain))

            def total(values: Array) -> Array:
                return np.add.reduceat(values, edges[:-1])

            def by_term(values: Array) -> Array:
                return total(values)[:, None] if x is None else total(x * values[:, None])

            hessian = np.empty((last + 1 - first, self.width + 1, self.width + 1))
            if x is None:
                hessian[:, 0, 0] = total(terms.level_level)
            else:
                weighted = x * terms.level_level[:, None]
                hessian[:, :-1, :-1] = [x[part].T @ weighted[part] for part in map(slice, edges, edges[1:])]
            hessian[:, -1, :-1] = hessian[:, :-1, -1] = by_term(terms.level_dispersion)
            hessian[:, -1, -1] = total(terms.dispersion_dispersion)
            gradient = np.column_stack([by_term(terms.level), total(terms.dispersion)])
            sums = [total(v) for v in (terms.value, terms.sensitivity, terms.sensitivity * plain.sensitivity)]
        return segments, np.array(sums), gradient, hessian

    @cached_property
    def _constant(self) -> Array | float:
        if (values := self.marginal.constant(self.data)) is None:
            return 0.0
        return np.add.reduceat(
            values if self.frequency is None else values * self.frequency, self.bounds[:-1]
        )

    @cached_property
    def _tally(self) -> tuple[Array, Array, Array] | None:
        if (values := self.marginal.tallied(self.data)) is None:
            return None
        segment = np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))
        return tally(segment, values, self.frequency)


def tally(group: Array, values: Array, frequency: Array | None) -> tuple[Array, Array, Array]:
    """Pairs of whole numbers with their frequencies; equal pairs are merged if a small grid holds them."""
    width = values.max() + 1
    if (group.max() + 1.0) * width > 4 * len(values) + 4096:
        return group, values, np.ones(len(values)) if frequency is None else frequency
    units = np.bincount((group * width + values).astype(np.intp), frequency)
    cells = np.flatnonzero(units)
    return (cells // int(width)).astype(group.dtype), cells % width, units[cells].astype(float)
