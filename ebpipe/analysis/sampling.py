"""Seeded samples of units that depend neither on row order nor on whether the rows were aggregated."""

import numpy as np
import polars as pl

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.segments import Segments

MOST_UNITS = 10_000
MOST_REPEATED_UNITS = 300_000  # counts with few distinct values cost little, and say little apiece
FEW_DISTINCT = 20
MOST_SORTED = 50_000  # more rows than this are put in the order of their hashes, which is much faster


def sample_units(
    segments: Segments, most_segments: int, rng: np.random.Generator, *, repeated: bool = True
) -> Array:
    """A row for each sampled unit, in order of segment. Where segments are many, a few are taken.

    `repeated` allows many more units where few are distinct.
    """
    wanted, filled = units_of(segments) > 0, np.flatnonzero(segments.units)
    if len(filled) > most_segments:
        wanted &= np.isin(segments.index, rng.choice(filled, most_segments, replace=False))
    rows = np.flatnonzero(wanted)
    values = _values(segments, rows)
    if len(rows) > MOST_SORTED:
        rows = rows[values.hash_rows().to_numpy().argsort()]
    else:
        rows = rows[values.select(pl.arg_sort_by(values.columns)).to_series().to_numpy()]
    ends = np.cumsum(units_of(segments)[rows])
    most, total = _most_units(segments, values) if repeated else MOST_UNITS, int(min(ends[-1], 2**62))
    chosen = np.sort(rng.choice(total, most, replace=False)) if total > most else np.arange(total)
    rows = rows[ends.searchsorted(chosen, side="right")]
    return rows[segments.index[rows].argsort(kind="stable")]


def units_of(segments: Segments) -> Array:
    """How many units each row stands for."""
    return segments.roles["frequency"] if "frequency" in segments.roles else np.ones(segments.bounds[-1])


def take(segments: Segments, rows: Array, roles: Columns | None = None) -> Segments:
    """These rows, which must be in order of segment, with other values for the roles if they are given."""
    if roles is None:
        roles = {role: values[rows] for role, values in segments.roles.items()}
    terms = {term: values[rows] for term, values in segments.covariates.items()}
    return Segments(roles, segments.index[rows].searchsorted(np.arange(len(segments) + 1)), terms)


def aggregate(segments: Segments) -> Segments:
    """Single units as a frequency table."""
    rows = np.arange(segments.bounds[-1])
    values = _values(segments, rows)
    groups = values.with_row_index().group_by(values.columns, maintain_order=True)
    table = groups.agg(pl.first("index"), pl.len())
    if len(table) == len(rows):
        return segments
    rows = table["index"].to_numpy()
    roles = {role: values[rows] for role, values in segments.roles.items()}
    return take(segments, rows, roles | {"frequency": table["len"].cast(float).to_numpy()})


def _most_units(segments: Segments, values: pl.DataFrame) -> int:
    allowance = MOST_REPEATED_UNITS * FEW_DISTINCT
    plainly_many = values.head(MOST_UNITS).n_unique() * MOST_UNITS > allowance  # spares a pass over them all
    if plainly_many or segments.roles.keys().isdisjoint({"count", "successes"}):
        return MOST_UNITS
    return int(np.clip(allowance / values.n_unique(), MOST_UNITS, MOST_REPEATED_UNITS))


def _values(segments: Segments, rows: Array) -> pl.DataFrame:
    roles = [values for role, values in segments.roles.items() if role != "frequency"]
    return pl.DataFrame(
        [v[rows] for v in (segments.index, *roles, *segments.covariates.values())], orient="col"
    )
