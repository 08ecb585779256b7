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
from ebpipe.core.machine import private_folder

F = TypeVar("F", bound=Callable[..., Any])

TILE = 128
# A likelihood this far below its row's best, in logs, is taken as 0. With m components that moves the
# optimality gap by less than m exp(-36), or m roundings.
NEGLIGIBLE = -36.0
IMPOSSIBLE = -1e200  # stands for log 0, so that 0 log 0 is 0

# The formulas of `_walk`. The first three are for atoms in increasing order.
NORMAL, STUDENT, COUNTS, TABLE = range(4)
FORMULAS = {"normal": NORMAL, "student": STUDENT, "counts": COUNTS}

EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12))
ATANH_SERIES = tuple(2 / k for k in range(1, 24, 2))


def compiled(function: F) -> F:
    """Cached on disk, free of the interpreter's lock, and allowed to reorder sums."""
    reorder = {"contract", "reassoc", "nsz"}
    jit = numba.njit(cache=True, nogil=True, fastmath=reorder, error_model="numpy")
    try:
        return cast(F, jit(function))
    except RuntimeError:  # numba can write neither beside this file nor in the user's home
        vars(numba.config)["CACHE_DIR"] = str(private_folder() / "numba")
        return cast(F, jit(function))


def _bitcast(_: Any, value: Any) -> Any:
    """A double's bits as an integer, or the reverse."""
    other = numba.int64 if value == numba.float64 else numba.float64
    return other(value), lambda context, code, _, args: code.bitcast(args[0], context.get_value_type(other))


_reinterpret: Any = intrinsic(_bitcast)


@compiled
def _polynomial(c: tuple[float, ...], x: float) -> float:
    """Twelve coefficients, by Estrin's scheme, whose chains are shorter than Horner's."""
    square = x * x
    low = c[0] + c[1] * x + square * (c[2] + c[3] * x)
    middle = c[4] + c[5] * x + square * (c[6] + c[7] * x)
    high = c[8] + c[9] * x + square * (c[10] + c[11] * x)
    return low + square * square * (middle + square * square * high)


@compiled
def _exp(x: float) -> float:
    """exp of a log ratio, to 14 digits. Unlike the C library's, it vectorises."""
    power = np.rint(x * (1 / math.log(2)))
    scale = _reinterpret(_reinterpret(power + (2.0**52 + 1023)) << 52)
    value = _polynomial(EXP_SERIES, x - power * math.log(2)) * scale
    return value if x > NEGLIGIBLE else 0.0


@compiled
def log1p(x: float, one_plus_x: float) -> float:
    """log(1 + x), likewise. It takes both forms, as either may have lost digits that the other has."""
    bits = _reinterpret(one_plus_x)
    power = (bits - _reinterpret(math.sqrt(0.5))) >> 52
    mantissa = _reinterpret(bits - (power << 52))
    ratio = (mantissa - 1 if power else x) / (mantissa + 1)
    return float(np.int32(power) * math.log(2) + ratio * _polynomial(ATANH_SERIES, ratio * ratio))


@compiled
def _walk(kind: int, rows: Array, fields: Array, path: range, sure: int, logs: Array, peak: Array) -> int:
    """Fill in a tile's log likelihoods, less constants, for the components on a path, and raise `peak`.

    Past the first `sure`, stop at one that is negligible for every row. Gives the number filled in.
    """
    for done, j in enumerate(path):
        p, q = fields[0, j], fields[1, j]
        if kind == NORMAL:
            for i in range(len(peak)):
                logs[j, i] = -0.5 * ((rows[0, i] - p) * rows[1, i]) ** 2
        elif kind == STUDENT:
            for i in range(len(peak)):
                square = ((rows[0, i] - p) * rows[1, i]) ** 2
                logs[j, i] = rows[2, i] * log1p(square, 1 + square)
        elif kind == COUNTS:
            for i in range(len(peak)):
                logs[j, i] = rows[0, i] * p + rows[1, i] * q
        else:
            for i in range(len(peak)):
                logs[j, i] = rows[j, i]
        near = 0
        for i in range(len(peak)):
            near += logs[j, i] >= peak[i] + NEGLIGIBLE
            peak[i] = logs[j, i] if logs[j, i] > peak[i] else peak[i]
        if done >= sure and not near:
            return done
    return len(path)


@compiled
def fill_band(kind: int, rows: Array, fields: Array, modes: Array, values: Array) -> tuple[Array, Array]:
    """Write the tiles end to end in `values`. Gives each tile's run of components, and each row's peak.

    `modes` has a run for each tile, beyond which every row's likelihood only falls.
    """
    n, m = rows.shape[1], fields.shape[1]
    runs, peaks = modes.copy(), np.full(n, IMPOSSIBLE)
    terms, logs, used = np.empty((len(rows), TILE)), np.empty((m, TILE)), 0
    for tile in range(len(runs)):
        peak, (first, last) = peaks[tile * TILE : (tile + 1) * TILE], runs[tile]
        for term in range(len(rows)):
            source = rows[term, tile * TILE :]
            for i in range(len(peak)):
                terms[term, i] = source[i]
        runs[tile, 1] = first + _walk(kind, terms, fields, range(first, m), last - first, logs, peak)
        runs[tile, 0] = first - _walk(kind, terms, fields, range(first - 1, -1, -1), 0, logs, peak)
        cells, first = _tile(values, used, runs[tile], len(peak)), runs[tile, 0]
        for j in range(len(cells)):
            for i in range(len(peak)):
                cells[j, i] = _exp(logs[first + j, i] - peak[i])
        used += cells.size
    return runs, peaks


@compiled
def _tile(values: Array, used: int, run: Array, size: int) -> Array:
    return values[used : used + (run[1] - run[0]) * size].reshape(-1, size)


@compiled
def _mix(cells: Array, weights: Array, mixed: Array) -> None:
    for i in range(len(mixed)):
        mixed[i] = 1e-100  # a row that the weights rule out gives a huge gradient, not an infinite one
    for j in range(len(cells)):
        weight = weights[j]
        if weight > 0:
            for i in range(len(mixed)):
                mixed[i] += weight * cells[j, i]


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
            total += count[i] * log1p(mixed[i] - 1, mixed[i])
            mixed[i] = count[i] / mixed[i]
        sums[-1] += total
        for j in range(len(cells)):
            total = 0.0
            for i in range(len(mixed)):
                total += cells[j, i] * mixed[i]
            sums[first + j] += total
        used += cells.size
    return sums


@compiled
def curvature(values: Array, runs: Array, units: Array, weights: Array, chosen: Array) -> Array:
    """Σ units L L' / f², over the chosen components. Not by BLAS, whose threads would fight ours."""
    k, used = len(chosen), 0
    sums, ratios, scratch = np.zeros((k + 3, k + 3)), np.zeros((k + 3, TILE)), np.empty(TILE)
    for tile in range(len(runs)):
        count, (first, last) = units[tile * TILE : (tile + 1) * TILE], runs[tile]
        cells, mixed = _tile(values, used, runs[tile], len(count)), scratch[: len(count)]
        _mix(cells, weights[first:], mixed)
        for i in range(len(mixed)):
            mixed[i] = math.sqrt(count[i]) / mixed[i]
        low = high = 0
        for j in chosen:
            low, high = low + (j < first), high + (j < last)
        for a in range(low, high):
            j = chosen[a] - first
            for i in range(len(mixed)):
                ratios[a, i] = cells[j, i] * mixed[i]
            for b in range(low, a + 1, 4):  # four at a time; what spills over the diagonal is not used
                s0 = s1 = s2 = s3 = 0.0
                for i in range(len(mixed)):
                    s0 += ratios[a, i] * ratios[b, i]
                    s1 += ratios[a, i] * ratios[b + 1, i]
                    s2 += ratios[a, i] * ratios[b + 2, i]
                    s3 += ratios[a, i] * ratios[b + 3, i]
                for offset, total in enumerate((s0, s1, s2, s3)):
                    sums[a, b + offset] += total
        used += cells.size
    symmetric = np.empty((k, k))
    for a in range(k):
        for b in range(k):
            symmetric[a, b] = sums[max(a, b), min(a, b)]
    return symmetric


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
