"""A table's rows as arrays: each row is either usable or set aside with a reason."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ebpipe.analysis.covariates import Covariate, encode, learn_covariates
from ebpipe.analysis.labels import WHOLE_TABLE, as_label, segment_index
from ebpipe.analysis.spec import Spec
from ebpipe.catalog import LIST_ROLES
from ebpipe.core.arrays import Array, Columns
from ebpipe.core.checks import Problem, problems
from ebpipe.core.errors import InputError, require
from ebpipe.core.segments import Segments
from ebpipe.files.numbers import read_number

REPEATS = "__repeats"  # in a frequency table: how many input rows are like this one
STRAY_ROWS = 2  # so few are slips, even in a table of rare events


@dataclass(frozen=True)
class Observations:
    segments: Segments
    labels: Sequence[str]
    height: int  # of the table
    position: Array | None = None  # each usable row's place in the table; None if that is all, in order
    problems: Sequence[Problem] = ()  # no row has two
    set_aside: dict[str, int] = field(default_factory=dict)  # input rows, by reason


def frequency_table(table: pl.LazyFrame, spec: Spec) -> pl.DataFrame:
    return table.group_by(spec.data_columns).len(REPEATS).collect()


def covariates_of(table: pl.DataFrame, spec: Spec) -> list[Covariate]:
    """The covariates' coding, learned from the units that the other roles can use."""
    texts, weights = spec.roles.get("covariates", ()), None
    if not set(texts) <= set(table.columns):  # only a formula's terms learn from the values
        roles, found = read_roles(table, spec)
        repeats = table[REPEATS].to_numpy() if REPEATS in table.columns else 1
        weights = np.where(np.any([p.rows for p in found], axis=0), 0.0, roles.get("frequency", 1) * repeats)
    return learn_covariates(table, texts, spec.settings.categorical, weights)


def observe(
    table: pl.DataFrame, spec: Spec, covariates: Sequence[Covariate] = (), known: Sequence[str] = ()
) -> Observations:
    """Read the roles of a table, or of its frequency table. `known` names the segments of an earlier fit."""
    roles, found = read_roles(table, spec)
    terms, unusable = encode(table, covariates)
    repeats = table[REPEATS].to_numpy().astype(float) if REPEATS in table.columns else None
    if repeats is not None:
        roles["frequency"] = roles.get("frequency", 1) * repeats

    usable = np.ones(len(table), bool)
    firsts = []
    for problem in [*found, *unusable]:
        if (rows := problem.rows & usable).any():
            firsts.append(Problem(problem.reason, rows, problem.impossible))
            usable &= ~rows
    set_aside = {p.reason: int(p.rows.sum() if repeats is None else repeats[p.rows].sum()) for p in firsts}

    position = np.flatnonzero(usable) if firsts else None
    labels, sizes = [WHOLE_TABLE], np.array([np.count_nonzero(usable)])
    if "by" in spec.roles:
        labels, index = segment_index(table, spec.roles["by"], known)
        position = np.flatnonzero(usable)[pl.Series(index[usable]).arg_sort().to_numpy()]
        sizes = np.bincount(index[usable], minlength=len(labels))
    if position is not None:
        roles, terms = ({name: values[position] for name, values in part.items()} for part in (roles, terms))
    segments = Segments(roles, np.append(0, np.cumsum(sizes)), terms)
    if "species" in roles:
        segments = _count_sightings(segments)
    return Observations(segments, labels, len(table), position, firsts, set_aside)


def read_roles(table: pl.DataFrame, spec: Spec) -> tuple[Columns, list[Problem]]:
    numbers: Columns = {}
    labels: Columns = {}
    found = []
    for role, names in spec.data_roles.items():
        if role in ("species", "observed"):
            text = pl.DataFrame({name: as_label(table[name]) for name in names})
            missing = text.select(pl.any_horizontal(pl.all().is_null())).to_series().to_numpy()
            found.append(Problem(f"{role} is missing", missing, impossible=False))
            labels[role] = (
                text.to_numpy() if role == "observed" else text.to_series().rank("dense").to_numpy()
            )
        elif role not in LIST_ROLES:
            numbers[role], unreadable = read_number(table[names[0]])
            found.append(Problem(f"{role} is not a number", unreadable))
    return numbers | labels, [*found, *problems(numbers)]


def require_sound(observations: Observations, table: pl.DataFrame, spec: Spec) -> None:
    """Refuse a table with no usable row, or with impossible values in more than a tenth of its rows."""
    total = table[REPEATS].sum() if REPEATS in table.columns else len(table)
    require(total, "The table has no rows.")
    impossible = [problem for problem in observations.problems if problem.impossible]
    bad = sum(observations.set_aside[problem.reason] for problem in impossible)
    shown, among = impossible if bad > total / 10 else observations.problems, f"{total:,} rows"
    if bad <= total / 10 and observations.segments.bounds[-1]:
        if not (diluted := _diluted(observations, table, spec)):
            return
        shown, among = diluted
    lines = [f"{sum(observations.set_aside[p.reason] for p in shown):,} of {among} cannot be used:"]
    for problem in shown:
        rows = table[np.flatnonzero(problem.rows)[:3]].select(spec.data_columns).iter_rows(named=True)
        examples = "; ".join(", ".join(f"{k} = {v!r:.40}" for k, v in row.items()) for row in rows)
        lines.append(f"  {problem.reason} in {observations.set_aside[problem.reason]:,}, such as {examples}")
    lines.append("Mend these rows, or check that each role names the right column.")
    if any(problem.reason.endswith("is not a number") for problem in shown):
        lines.append("If a mark stands for no value, give it in the reading option `missing`.")
    raise InputError("\n".join(lines))


def _diluted(observations: Observations, table: pl.DataFrame, spec: Spec) -> tuple[list[Problem], str] | None:
    """A count's problems, if they are over a tenth of the rows in which it is not 0; and those rows.

    A column of weights or percentages has zeros too, so they say nothing for its being counts.
    """
    for role in sorted(spec.roles.keys() & {"count", "successes", "frequency"}):
        own = [p for p in observations.problems if p.impossible and p.reason.startswith(f"{role} ")]
        if (bad := sum(observations.set_aside[problem.reason] for problem in own)) > STRAY_ROWS:
            rows = read_number(table[spec.roles[role][0]])[0] != 0
            total = table[REPEATS].filter(rows).sum() if REPEATS in table.columns else rows.sum()
            if bad > total / 10:
                return own, f"the {total:,} rows whose {role} is not 0"
    return None


def _count_sightings(sightings: Segments) -> Segments:
    """From sightings to the number of species that were seen each number of times."""
    seen = sightings.roles.get("frequency", np.ones(len(sightings.index)))
    table = (
        pl.DataFrame({"segment": sightings.index, "species": sightings.roles["species"], "count": seen})
        .group_by("segment", "species")
        .sum()
        .group_by("segment", "count")
        .len("frequency")
        .sort("segment", "count")
    )
    roles = {role: table[role].cast(float).to_numpy() for role in ("count", "frequency")}
    return Segments(roles, np.searchsorted(table["segment"].to_numpy(), np.arange(len(sightings) + 1)))
