"""Array types, and the one way to work through many rows in bounded memory."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ebpipe.core.machine import thread_count as thread_count

Array: TypeAlias = NDArray[Any]
Columns: TypeAlias = dict[str, Array]
Rows: TypeAlias = slice | Array

# Cells in a block: few enough to stay in cache, enough that numpy's call overhead does not show.
BLOCK_CELLS = 65_536
LONG_ROWS = 1024  # the same for wide blocks, some of which are worked through a component at a time

# glibc hands freed memory back until it has seen a large array freed, so each block's temporaries would be
# paged in afresh, at twice the time. This array is never touched, and raises that mark for good.
np.empty(30 * 2**20, np.uint8)


def map_blocks(function: Callable[[slice], Columns], n: int, width: int = 1) -> Columns:
    """Join the columns that `function` gives for blocks of `n` rows, each row `width` cells wide.

    Blocks run on all cores. Their edges do not depend on the number of cores, so nor do the results.
    """
    size = max(BLOCK_CELLS // max(width, 4), min(LONG_ROWS, 16 * BLOCK_CELLS // width), 64)
    first = function(slice(0, min(size, n)))
    if n <= size:
        return first
    joined = {name: np.empty(n, column.dtype) for name, column in first.items()}

    def fill(start: int) -> None:
        rows = slice(start, min(start + size, n))
        for name, column in (function(rows) if start else first).items():
            joined[name][rows] = column

    caller = copy_context()  # it holds numpy's error settings
    with ThreadPoolExecutor(thread_count()) as pool:
        list(pool.map(lambda start: caller.copy().run(fill, start), range(0, n, size)))
    return joined


def weighted_quantile(values: Array, weights: Array, q: Array | float) -> Any:
    """The same for -values at 1 - q, so that a sign flip mirrors whatever is built on it."""
    order = np.argsort(values)
    through = np.cumsum(weights[order])
    left, right = (np.searchsorted(through, (q + tie) * through[-1]) for tie in (-1e-12, 1e-12))
    return (values[order[left]] + values[order[np.minimum(right, len(values) - 1)]]) / 2


def tally(group: Array, values: Array, frequency: Array | None) -> tuple[Array, Array, Array]:
    """Pairs of whole numbers with their frequencies; equal pairs are merged if a small grid holds them."""
    width = values.max() + 1
    if (group.max() + 1.0) * width > 4 * len(values) + 4096:
        return group, values, np.ones(len(values)) if frequency is None else frequency
    units = np.bincount((group * width + values).astype(np.intp), frequency)
    cells = np.flatnonzero(units)
    return (cells // int(width)).astype(group.dtype), cells % width, units[cells].astype(float)
