"""The conjugate model's log-likelihood and its derivatives, summed over a table's rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ebpipe.core.arrays import BLOCK_CELLS, Array, tally, thread_count
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.likelihoods.marginal import CountMarginal, Marginal, Terms


class Totals(NamedTuple):
    """Sums for each copy. Derivatives are in the coefficients, then the dispersion."""

    value: Array
    gradient: Array
    information: Array
    sensitivity: Array
    sensitivity_squared: Array
    rounding: Array  # how much of `value` may be rounding error


@dataclass(frozen=True)
class Table:
    """Informative rows, or several copies of them. Copy c holds rows bounds[c] to bounds[c + 1]."""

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
        """These rows, as one copy or as copies of the given lengths."""
        frequency, design = (None if v is None else v[rows] for v in (self.frequency, self.design))
        bounds = np.append(0, len(rows) if lengths is None else np.cumsum(lengths))
        return Table(self.marginal, self.data.take(rows), frequency, design, bounds)

    def totals(self, coefficients: Array, dispersion: Array, *, constants: bool = True) -> Totals:
        """The log-likelihood of each copy at its own row of `coefficients` and its own dispersion."""
        size = self.width + 1
        sums, gradient = np.zeros((3, len(dispersion))), np.zeros((len(dispersion), size))
        hessian = np.zeros((len(dispersion), size, size))

        def block(start: int) -> tuple[slice, Array, Array, Array]:
            return self._block(slice(start, min(start + BLOCK_CELLS, len(self))), coefficients, dispersion)

        starts = range(0, len(self), BLOCK_CELLS)
        with ThreadPoolExecutor(thread_count()) as pool:
            for copies, *parts in (pool.map if len(starts) > 1 else map)(block, starts):
                sums[:, copies] += parts[0]
                gradient[copies] += parts[1]
                hessian[copies] += parts[2]
        constant = self._constant if constants else 0.0
        value, magnitude = sums[0] + constant, np.abs(sums[0]) + np.abs(constant)
        if isinstance(self.marginal, CountMarginal):
            copy, values, units = self._tally
            terms = self.marginal.tallied_terms(values, dispersion[copy])
            extra, slope, curvature = (np.bincount(copy, term * units) for term in terms)
            value += extra
            magnitude += np.bincount(copy, units * values * np.log1p(values))
            gradient[:, -1] += slope
            hessian[:, -1, -1] += curvature
        return Totals(value, gradient, -hessian, sums[1], sums[2], 4e-15 * magnitude)

    def _block(
        self, rows: slice, coefficients: Array, dispersion: Array
    ) -> tuple[slice, Array, Array, Array]:
        first, last = np.searchsorted(self.bounds, [rows.start, rows.stop - 1], side="right") - 1
        copies = slice(first, last + 1)
        edges = np.clip(self.bounds[first : last + 2], rows.start, rows.stop) - rows.start
        own, spread = coefficients[copies], dispersion[copies]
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
        return copies, np.array(sums), gradient, hessian

    @cached_property
    def _constant(self) -> Array | float:
        if (values := self.marginal.constant(self.data)) is None:
            return 0.0
        return np.add.reduceat(
            values if self.frequency is None else values * self.frequency, self.bounds[:-1]
        )

    @cached_property
    def _tally(self) -> tuple[Array, Array, Array]:
        assert isinstance(self.marginal, CountMarginal)
        values = self.marginal.tallied(self.data)
        copy = np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))
        return tally(copy, values, self.frequency)
