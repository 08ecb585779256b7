"""Apply a function of sorted probabilities to unsorted ones, several times faster than `argsort`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ebpipe.core.arrays import BLOCK_CELLS, Array, Columns, map_blocks, thread_count


def in_sorted_order(function: Callable[[Array], Array], p: Array) -> Array:
    """`function(sorted p)`, with each value put back in its own row. `function` may overwrite its input.

    >>> in_sorted_order(np.cumsum, np.array([0.5, 0.125, 0.25]))
    array([0.875, 0.125, 0.375])
    """
    ascending, order = _sort(p)
    values = function(ascending)
    result = np.empty(len(p))

    def put_back(rows: slice) -> Columns:
        result[order[rows]] = values[rows]
        return {}

    map_blocks(put_back, len(p))
    return result


def _sort(p: Array) -> tuple[Array, Array]:
    """Values in [0, 1] in ascending order, and the rows that they came from.

    Such doubles sort as their bits do, and numpy sorts integers far faster than it ranks them. So each key
    is a value's leading bits, then its row. Values that differ only in the dropped bits are mended after.
    """
    n = len(p)
    row_mask = np.uint64((1 << n.bit_length()) - 1)

    def pack(rows: slice) -> Columns:
        keys = p[rows].view(np.uint64) << np.uint64(2)  # the top two bits are 0, but for the sign of -0.0
        keys &= ~row_mask
        keys |= np.arange(rows.start, rows.stop, dtype=np.uint64)
        return {"keys": keys}

    keys = map_blocks(pack, n)["keys"]
    _sort_in_place(keys)
    values = map_blocks(lambda rows: {"p": p.take((keys[rows] & row_mask).view(np.int64))}, n)["p"]

    prefixes = np.unique(keys[np.flatnonzero(values[1:] < values[:-1])] & ~row_mask)
    starts = keys.searchsorted(prefixes)
    sizes = keys.searchsorted(prefixes | row_mask, side="right") - starts
    unsorted = np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    mended = unsorted[values[unsorted].argsort()]
    keys &= row_mask
    values[unsorted], keys[unsorted] = values[mended], keys[mended]
    return values, keys.view(np.int64)


def _sort_in_place(keys: Array) -> None:
    """Many keys are split at their median, and each half gets a core."""
    if len(keys) < 4 * BLOCK_CELLS or thread_count() == 1:
        keys.sort()
        return
    keys.partition(len(keys) // 2)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(np.ndarray.sort, np.split(keys, [len(keys) // 2])))
