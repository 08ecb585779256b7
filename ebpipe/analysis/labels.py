"""Columns read as labels: segments, and the categories among covariates."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from ebpipe.analysis.spellings import respellings
from ebpipe.core.arrays import Array
from ebpipe.core.errors import require

WHOLE_TABLE = "all"  # the segment of an analysis with no `by`
POOLED = "(pooled)"  # all the segments together
MISSING = "(missing)"
MAX_SEGMENTS = 200_000


def as_label(column: pl.Series, known: Sequence[str] = ()) -> pl.Series:
    """Text, the same whether a whole number came as 7 or as 7.0. Blank is null.

    A label that is spelled in several ways gets one spelling: that in `known`, if it is there.
    """
    _require_labels(column)
    text = column.cast(pl.String).str.strip_chars()
    if column.dtype.is_float():
        return text.str.strip_suffix(".0").replace("NaN", None)
    if column.dtype.is_numeric():
        return text
    return text.replace({"": None} | respellings(column.name, text.unique().sort(), known))


def segment_index(
    table: pl.DataFrame, by: Sequence[str], known: Sequence[str] = ()
) -> tuple[list[str], Array]:
    """The segments' labels in order, and each row's place among them. Several columns join with ' / '.

    `known` holds the labels of an earlier fit, whose spellings are kept.
    """
    for name in by:
        _require_labels(table[name])
    keys = pl.DataFrame({f"by{i}": table[name] for i, name in enumerate(by)})
    distinct = keys.unique()
    require(
        len(distinct) <= MAX_SEGMENTS,
        f"by gives {len(distinct):,} segments, past the limit of {MAX_SEGMENTS:,}. Is it an id column?",
    )
    distinct = distinct.sort(distinct.columns, nulls_last=True)
    earlier = [_parts(label) if len(by) > 1 else [label] for label in known]
    parts = [
        as_label(distinct[:, i].rename(name), [label[i] for label in earlier]).fill_null(MISSING)
        for i, name in enumerate(by)
    ]
    if len(parts) > 1:  # escaped, so that no two segments share a label
        parts = [part.str.replace_all(r"\\|\B/\B", r"\$0") for part in parts]
    names = pl.select(pl.concat_str(parts, separator=" / ")).to_series()
    labels = names.unique(maintain_order=True)
    places = distinct.with_columns(place=names.replace_strict(labels, np.arange(len(labels), dtype=np.int32)))
    joined = keys.join(places, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")
    return labels.to_list(), joined["place"].to_numpy()


def _parts(label: str) -> list[str]:
    return [re.sub(r"\\(.)", r"\1", part) for part in label.split(" / ")]


def _require_labels(column: pl.Series) -> None:
    is_unfit = column.dtype.is_nested() or column.dtype in (pl.Duration, pl.Binary)
    require(not is_unfit, f"Column '{column.name}' holds {column.dtype}. Make it text or numbers first.")
