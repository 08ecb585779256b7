"""The likelihood of every row under every component, in bounded memory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np

from ebpipe.core.arrays import Array, thread_count
from ebpipe.core.errors import require
from ebpipe.core.families import Atoms, Family
from ebpipe.core.fitting import kernels
from ebpipe.core.fitting.interpolation import EXACT, Interpolant
from ebpipe.core.fitting.kernels import IMPOSSIBLE, TILE
from ebpipe.core.fitting.sample import LONG
from ebpipe.core.likelihoods import Likelihood

BAND_CELLS = 2**20  # at most, in one band of rows
KEPT_CELLS = 2**23  # bands are kept up to this many cells in all, and the rest are computed at each use


class Band(NamedTuple):
    """Some rows, as `kernels.fill_band` lays them out."""

    values: Array
    runs: Array
    units: Array
    log_scales: Array  # each row was divided by its best likelihood: the log of that


class Evidence:
    """Sums over rows, band by band. Bands are added up in order, whatever the number of threads."""

    def __init__(self, band: Callable[[slice], Band], units: Array, size: int) -> None:
        step = TILE * min(max(BAND_CELLS // (size * TILE), 1), 64)
        self.size, self.total, self._band = size, float(units.sum()), band
        self._rows = [slice(start, start + step) for start in range(0, len(units), step)]
        self._kept: list[Band | None] = [None] * len(self._rows)
        self._room = KEPT_CELLS

    @classmethod
    def of(cls, components: Family, data: Likelihood, units: Array) -> Self:
        size = max(len(field) for field in vars(components).values())

        evidence = components.log_evidence
        if components.is_costly and len(data) >= LONG and data.has_chart:
            centre = float(components.moments()[0].mean())
            evidence = Interpolant.of(evidence, lambda v: np.ones(v.shape[:-1]), data, centre, EXACT, size).at

        def band(rows: slice) -> Band:
            if isinstance(components, Atoms):
                return _atom_band(components.at, data.take(rows), units[rows])
            return _table_band(evidence(data.take(rows)), units[rows])

        return cls(band, units, size)

    @classmethod
    def of_table(cls, log_evidence: Array, units: Array) -> Self:
        """From log likelihoods, components by rows."""
        return cls(lambda rows: _table_band(log_evidence[:, rows], units[rows]), units, len(log_evidence))

    @property
    def is_kept(self) -> bool:
        return self._room > 0

    def sweep(self, weights: Array) -> tuple[float, Array]:
        """The log-likelihood and its gradient."""

        def sums(band: Band) -> Array:
            found = kernels.sweep(band.values, band.runs, band.units, weights)
            found[-1] += (band.units * band.log_scales).sum()
            return found

        found = self._sum(sums)
        return float(found[-1]), found[:-1]

    def curvature(self, weights: Array, chosen: Array) -> Array:
        """Minus the log-likelihood's Hessian, for the chosen components."""
        return self._sum(lambda band: kernels.curvature(band.values, band.runs, band.units, weights, chosen))

    def cover(self) -> Array:
        """Weights on few components, under which no row is unlikely."""
        shares = np.zeros(self.size)
        for index in range(len(self._rows)):
            band = self._get(index)
            kernels.cover(band.values, band.runs, band.units, shares)
        return shares / self.total

    def _get(self, index: int) -> Band:
        band = self._kept[index] or self._band(self._rows[index])
        if self._room > 0 and not self._kept[index]:
            self._room -= band.values.size + len(band.units)
            self._kept[index] = band._replace(values=band.values.copy())  # lets go of the unused room
        return band

    def _sum(self, function: Callable[[Band], Array]) -> Array:
        if len(self._rows) == 1:
            return function(self._get(0))
        with ThreadPoolExecutor(thread_count()) as pool:
            parts = pool.map(lambda index: function(self._get(index)), range(len(self._rows)))
            return sum(parts, next(parts))


def _atom_band(at: Array, data: Likelihood, units: Array) -> Band:
    """Atoms are worked out only near each row, by the likelihood's compiled formula."""
    terms = data.atom_terms(at[:, 0])
    raw, tiles = np.nan_to_num(data.raw), np.arange(0, len(units), TILE)
    ends = np.searchsorted(at[:, 0], [f.reduceat(raw, tiles) for f in (np.minimum, np.maximum)])
    modes = np.clip(np.column_stack([ends[0] - 1, ends[1] + 1]), 0, len(at))
    kind, atoms = kernels.FORMULAS[terms.formula], np.maximum(terms.atoms, IMPOSSIBLE)
    return _fill(kind, np.array(terms.rows), atoms, units, terms.constants, modes)


def _table_band(log_evidence: Array, units: Array) -> Band:
    return _fill(kernels.TABLE, np.ascontiguousarray(log_evidence), np.empty((2, len(log_evidence))), units)


def _fill(
    kind: int,
    rows: Array,
    fields: Array,
    units: Array,
    constants: Array | float = 0.0,
    modes: Array | None = None,
) -> Band:
    n, size = len(units), fields.shape[1]
    if modes is None:
        modes = np.full((-(-n // TILE), 2), (0, size))
    values = np.empty(n * size)
    runs, peaks = kernels.fill_band(kind, rows, fields, modes, values)
    require(peaks.min() > IMPOSSIBLE, "Some row is impossible at every point of the grid. Widen the grid.")
    widths = runs[:, 1] - runs[:, 0]
    used = widths.sum() * TILE - widths[-1] * (-n % TILE)
    return Band(values[:used], runs, units, constants + peaks)
