"""From a grid of text to typed rows, in one pass and little memory."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from ebpipe.core.errors import require
from ebpipe.files.cells import Reading, Survey, typed
from ebpipe.files.grid import Block, Grid
from ebpipe.files.request import Request
from ebpipe.files.totals import find_totals

Store = Callable[[pl.LazyFrame], pl.LazyFrame]  # runs a stream once, and gives the rows where it put them


def store_grid(grid: Grid, request: Request, store: Store) -> pl.LazyFrame:
    """A grid with totals is read again without them, as their labels may have kept a column text."""
    frame, lines = _store_rows(grid, request, store, ())
    if totals := find_totals(frame, request, lambda: np.concatenate(lines), "line"):
        frame, _ = _store_rows(grid, request, store, np.concatenate(lines)[totals].tolist())
    return frame


def _store_rows(
    grid: Grid, request: Request, store: Store, totals: Collection[int]
) -> tuple[pl.LazyFrame, list[Sequence[int]]]:
    """One pass with the first block's types, and a second only if a later block has changed them."""
    survey = Survey(grid.names, grid.separator, request)
    readings: list[Reading] = []
    lines: list[Sequence[int]] = []
    is_changed = False

    def blocks() -> Iterator[Block]:
        plain = Reading(pl.Int64)
        return _ahead(grid.rows(request, lambda: {i for i, r in enumerate(readings) if r == plain}, totals))

    def while_unchanged() -> Iterator[pl.DataFrame]:
        nonlocal readings, is_changed
        for block in blocks():
            survey.add(block.cells, block.lines)
            lines.append(block.lines)
            earlier, readings = readings, survey.readings()
            is_changed |= bool(earlier) and earlier != readings
            if not is_changed:
                yield typed(block.cells, readings)
        require(lines, "it has a header but no rows. If that line is a row, set `header` to 0.")
        survey.conclude()

    frame = _feed(while_unchanged(), store)
    if is_changed:
        frame = _feed((typed(block.cells, readings) for block in blocks()), store)
    return frame, lines


def _ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Parse the next block while this one is surveyed and stored."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = thread.submit(next, blocks, None)
            yield block


def _feed(blocks: Iterator[pl.DataFrame], store: Store) -> pl.LazyFrame:
    first, failures = next(blocks), []

    def source(*_: object) -> Iterator[pl.DataFrame]:
        yield first
        try:
            yield from blocks
        except Exception as error:  # polars would wrap it in an error of its own
            failures.append(error)

    result = store(register_io_source(source, schema=first.schema))
    if failures:
        raise failures[0]
    return result
