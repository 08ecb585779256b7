"""A site-by-species table, stacked into a row for each site and species."""

import re

import numpy as np
import polars as pl

from ebpipe.core.errors import require, unknown
from ebpipe.files.headers import column_names
from ebpipe.files.numbers import is_text, read_number
from ebpipe.files.request import Request, key
from ebpipe.files.stack import combine
from ebpipe.files.sums import MAX_COLUMNS
from ebpipe.files.totals import find_totals

# What surveys call their label columns, which often hold numbers.
LABEL = re.compile(
    r"(site|plot|sample|station|transect|quadrat|trap|visit|replicate|year|month|day|date|id)"
    r"([ _.]?(id|no\.?|number|code))?"
)


def stacked(table: pl.DataFrame, request: Request) -> pl.LazyFrame:
    """The label columns, then `species` and `count`, in the order of the cells."""
    labels = _labels(table, request)
    counts = table.drop(labels)
    require(counts.width, "`wide` leaves no column to stack. Name only the label columns in it.")
    shown = ", ".join(f"'{name}'" for name in labels) or "no label column"
    request.note(f"Stacked {counts.width:,} columns, beside {shown}. `wide` can name the label columns.")
    by_type: dict[pl.DataType, list[str]] = {}
    for name, dtype in counts.schema.items():
        by_type.setdefault(dtype, []).append(name)
    cells = combine([pl.concat(counts.select(names)).to_frame("count").lazy() for names in by_type.values()])
    position = {name: j for j, name in enumerate(name for names in by_type.values() for name in names)}
    starts = np.array([position[name] for name in counts.columns]) * table.height
    values = cells.collect().to_series()
    # A column of totals is a row of totals in the table turned over.
    turned = {str(i): values.gather(starts + i) for i in range(min(table.height, MAX_COLUMNS))}
    species = pl.Series("species", counts.columns)
    numbers = np.array([table.get_column_index(name) + 1 for name in species])
    unasked = Request(request.options, {}, frozenset(["species"]), request.notes)
    totals = find_totals(pl.LazyFrame({"species": species} | turned), unasked, lambda: numbers, "column")
    kept = np.delete(np.arange(counts.width), totals)
    rows, columns = np.repeat(np.arange(table.height), len(kept)), np.tile(kept, table.height)
    long = [
        *(table[name].gather(rows) for name in labels),
        species.gather(columns),
        values.gather(starts[columns] + rows),
    ]
    names = column_names(column.name for column in long)
    return pl.LazyFrame([column.alias(name) for column, name in zip(long, names, strict=True)])


def _labels(table: pl.DataFrame, request: Request) -> list[str]:
    """Those named; or else those with words, a role or a label's name, and one that numbers the rows."""
    by_key = {key(name): name for name in table.columns}
    if isinstance(named := request.options.wide, tuple):
        for name in named:
            if key(name) not in by_key:
                raise unknown("column for `wide`", name, table.columns)
        return [name for name in table.columns if key(name) in map(key, named)]
    first = table.to_series(0)
    is_serial = False
    if first.dtype.is_integer() and not first.has_nulls():  # a few counts may rise by chance
        steps = first.cast(pl.Int64).diff().drop_nulls()
        is_serial = bool((steps > 0).all() if len(steps) > 5 else (steps == 1).all())
    return [
        column.name
        for i, column in enumerate(table)
        if request.found_in([column.name])
        or LABEL.fullmatch(key(column.name))
        or _holds_words(column)
        or (i == 0 and (is_serial or is_text(first.dtype)))
    ]


def _holds_words(column: pl.Series) -> bool:
    if is_text(column.dtype):
        return bool(read_number(column)[1].sum() > len(column) / 2)
    return not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null))
