"""Compiled loops over likelihoods: each row's, under each component, relative to the row's best.

Rows come in tiles. A tile keeps only the run of components that matters to some row in it, so rows that
are sorted give a narrow band of the whole matrix. Inner loops run over a tile's rows, and vectorise.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import intrinsic

from ebpipe.core.arrays import Array

F = TypeVar("F", bound=Callable[..., Any])

TILE = 128
# A likelihood this far below its row's best, in logs, is taken as 0. With m components that moves the
# optimality gap by less than m exp(-36), or m roundings.
NEGLIGIBLE = -36.0
IMPOSSIBLE = -1e200  # stands for log 0, so that 0 log 0 is 0

# The formulas of `_log_kernel`. The first three are for atoms in increasing order.
NORMAL, STUDENT, COUNTS, NORMAL_NORMAL, TABLE = range(5)

EXP_SERIES = tuple(1 / math.factorial(k) for k in range(11, -1, -1))
ATANH_SERIES = tuple(2 / k for k in range(17, 0, -2))


def compiled(function: F) -> F:
    """Cached on disk, free of the interpreter's lock, and allowed to reorder sums."""
    reorder = {"contract", "reassoc", "nsz"}
    return cast(F, numba.njit(cache=True, nogil=True, fastmath=reorder, error_model="numpy")(function))


@intrinsic
def _reinterpret(_: Any, value: Any) -> Any:
    """A double's bits as an integer, or the reverse."""
    other = numba.int64 if value == numba.float64 else numba.float64
    return other(value), lambda context, code, _, args: code.bitcast(args[0], context.get_value_type(other))


@compiled
def _exp(x: float) -> float:
    """exp of a log ratio, to 14 digits. Unlike the C library's, it vectorises."""
    power = np.floor(x * (1 / math.log(2)) + 0.5)
    rest, series = x - power * math.log(2), 0.0
    for term in EXP_SERIES:
        series = series * rest + term
    value = series * _reinterpret(_reinterpret(power + (2.0**52 + 1023)) << 52)
    return value if x > NEGLIGIBLE else 0.0


@compiled
def _log(x: float) -> float:
    """log of a positive number, likewise."""
    bits = _reinterpret(x)
    power = (bits - _reinterpret(math.sqrt(0.5))) >> 52
    mantissa = _reinterpret(bits - (power << 52))
    ratio, series = (mantissa - 1) / (mantissa + 1), 0.0
    for term in ATANH_SERIES:
        series = series * (ratio * ratio) + term
    return float(np.int32(power) * math.log(2) + ratio * series)


@compiled
def _log_kernel(kind: int, rows: Array, start: int, fields: Array, j: int, out: Array, peak: Array) -> int:
    """Component j's log likelihoods for a tile, less constants. Raises `peak`; counts the rows near it."""
    if kind == TABLE:
        stored = rows[j, start:]
        for i in range(len(out)):
            out[i] = stored[i]
    else:
        a, b, c, p, q = rows[0, start:], rows[1, start:], rows[2, start:], fields[0, j], fields[1, j]
        if kind == NORMAL:
            for i in range(len(out)):
                out[i] = -0.5 * ((a[i] - p) * b[i]) ** 2
        elif kind == STUDENT:
            for i in range(len(out)):
                square = ((a[i] - p) * b[i]) ** 2
                # With a huge df, 1 + square rounds away digits that the product needs.
                small = square * (1 - square * (1 / 2 - square * (1 / 3 - square / 4)))
                out[i] = c[i] * (small if square < 1e-3 else _log(1 + square))
        elif kind == COUNTS:
            for i in range(len(out)):
                out[i] = a[i] * p + b[i] * q
        else:
            for i in range(len(out)):
                out[i] = -0.5 * ((a[i] - p) ** 2 / (b[i] + q) + _log(b[i] + q))
    near = 0
    for i in range(len(out)):
        near += out[i] >= peak[i] + NEGLIGIBLE
        peak[i] = out[i] if out[i] > peak[i] else peak[i]
    return near


@compiled
def fill_band(kind: int, rows: Array, fields: Array, modes: Array, values: Array) -> tuple[Array, Array]:
    """Write the tiles end to end in `values`. Gives each tile's run of components, and each row's peak.

    `modes` has a run for each tile, beyond which every row's likelihood only falls.
    """
    n, m = rows.shape[1], fields.shape[1]
    runs, peaks, logs = modes.copy(), np.full(n, IMPOSSIBLE), np.empty((m, TILE))
    used = 0
    for tile in range(len(runs)):
        start, (first, last) = tile * TILE, runs[tile]
        peak = peaks[start : start + TILE]
        size = len(peak)
        for j in range(first, last):
            _log_kernel(kind, rows, start, fields, j, logs[j, :size], peak)
        while last < m and _log_kernel(kind, rows, start, fields, last, logs[last, :size], peak):
            last += 1
        while first and _log_kernel(kind, rows, start, fields, first - 1, logs[first - 1, :size], peak):
            first -= 1
        for j in range(first, last):
            source, target = logs[j], values[used : used + size]
            for i in range(size):
                target[i] = _exp(source[i] - peak[i])
            used += size
        runs[tile, 0], runs[tile, 1] = first, last
    return runs, peaks


@compiled
def _tile(values: Array, used: int, run: Array, size: int) -> Array:
    return values[used : used + (run[1] - run[0]) * size].reshape(-1, size)


@compiled
def _mix(cells: Array, weights: Array, mixed: Array) -> None:
    for i in range(len(mixed)):
        mixed[i] = 1e-100  # a row that the weights rule out gives a huge gradient, not an infinite one
    for j in range(len(cells)):
        weight, row = weights[j], cells[j]
        if weight > 0:
            for i in range(len(mixed)):
                mixed[i] += weight * row[i]


@compiled
def sweep(values: Array, runs: Array, units: Array, weights: Array) -> Array:
    """Σ units L / f for each component, then Σ units log f, where f = weights · L."""
    sums, scratch = np.zeros(len(weights) + 1), np.empty(TILE)
    used = 0
    for tile in range(len(runs)):
        count, first = units[tile * TILE : (tile + 1) * TILE], runs[tile, 0]
        cells, mixed = _tile(values, used, runs[tile], len(count)), scratch[: len(count)]
        _mix(cells, weights[first:], mixed)
        total = 0.0
        for i in range(len(mixed)):
            total += count[i] * _log(mixed[i])
            mixed[i] = count[i] / mixed[i]
        sums[-1] += total
        for j in range(len(cells)):
            total, row = 0.0, cells[j]
            for i in range(len(mixed)):
                total += row[i] * mixed[i]
            sums[first + j] += total
        used += cells.size
    return sums


@compiled
def curvature(values: Array, runs: Array, units: Array, weights: Array, chosen: Array) -> Array:
    """Σ units L L' / f², over the chosen components."""
    sums, scratch = np.zeros((len(chosen), len(chosen))), np.empty(TILE)
    used = 0
    for tile in range(len(runs)):
        count, (first, last) = units[tile * TILE : (tile + 1) * TILE], runs[tile]
        cells, mixed = _tile(values, used, runs[tile], len(count)), scratch[: len(count)]
        _mix(cells, weights[first:], mixed)
        for i in range(len(mixed)):
            mixed[i] = math.sqrt(count[i]) / mixed[i]
        low = high = 0
        for j in chosen:
            low, high = low + (j < first), high + (j < last)
        ratios = np.empty((high - low, len(mixed)))
        for j in range(high - low):
            source, target = cells[chosen[low + j] - first], ratios[j]
            for i in range(len(mixed)):
                target[i] = source[i] * mixed[i]
        products = np.dot(ratios, ratios.T)
        for j in range(high - low):
            source, target = products[j], sums[low + j, low:]
            for i in range(high - low):
                target[i] += source[i]
        used += cells.size
    return sums


@compiled
def cover(values: Array, runs: Array, units: Array, shares: Array) -> None:
    """Add each row's units to a component that suits it, opening a new one only where none in use does."""
    used = 0
    for tile in range(len(runs)):
        count, first = units[tile * TILE : (tile + 1) * TILE], runs[tile, 0]
        cells = _tile(values, used, runs[tile], len(count))
        for i in range(len(count)):
            best, best_score = 0, 0.0
            for j in range(len(cells)):
                score = cells[j, i] * (3 if shares[first + j] > 0 else 1)
                if score > best_score:
                    best, best_score = j, score
            shares[first + best] += count[i]
        used += cells.size
