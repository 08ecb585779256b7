"""The frame that is published, read back: its own input columns, labels and results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from ebpipe.analysis.covariates import encode
from ebpipe.analysis.labels import segment_index
from ebpipe.analysis.observations import REPEATS, read_roles
from ebpipe.analysis.result import Result
from ebpipe.core.arrays import Array, Columns, Rows
from ebpipe.core.fit import Fit
from ebpipe.core.segments import Segments
from ebpipe.core.stored import described

MOST_ROWS = 1_000_000  # distinct ones, that are read whole
SAMPLED_ROWS = 100_000


@dataclass(frozen=True)
class Published:
    """Usable rows. Like rows of a table of counts are one, with a frequency."""

    roles: Columns
    covariates: Columns
    segment: Array  # each row's place among the result's labels
    columns: Columns
    is_whole: bool = True

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        def stacked(each: list[Columns]) -> Columns:
            return {name: np.concatenate([part[name] for part in each]) for name in each[0]}

        roles, covariates = stacked([p.roles for p in parts]), stacked([p.covariates for p in parts])
        segment = np.concatenate([p.segment for p in parts])
        return cls(roles, covariates, segment, stacked([p.columns for p in parts]), False)

    def __len__(self) -> int:
        return len(self.segment)

    @property
    def units(self) -> Array:
        return self.roles.get("frequency", np.ones(len(self)))

    @property
    def arguments(self) -> dict[str, Any]:
        return self.roles | {"covariates": self.covariates} if self.covariates else dict(self.roles)

    def take(self, rows: Rows) -> Self:
        roles, covariates, columns = (
            {name: values[rows] for name, values in part.items()}
            for part in (self.roles, self.covariates, self.columns)
        )
        return type(self)(roles, covariates, self.segment[rows], columns, self.is_whole)

    def within(self, segments: Any) -> Self:
        return self.take(np.flatnonzero(np.isin(self.segment, segments)))

    def some_rows(self, limit: float, rng: np.random.Generator) -> Self:
        if len(self) <= limit:
            return self
        return replace(self.take(np.sort(rng.choice(len(self), int(limit), replace=False))), is_whole=False)

    def some_units(self, limit: float, rng: np.random.Generator) -> Self:
        """With a row for each unit."""
        through = np.cumsum(self.units).astype(np.int64)
        total = int(self.units.sum())
        units = np.arange(total) if total <= limit else np.sort(rng.choice(total, int(limit), replace=False))
        some = self.take(np.searchsorted(through, units, "right"))
        some.roles.pop("frequency", None)
        return replace(some, is_whole=self.is_whole and total <= limit)

    def models(self, labels: Sequence[str], fits: Mapping[int, Fit]) -> dict[str, Any]:
        """Each row's label, and the stored form in which R looks it up."""
        found = {labels[s]: model for s in np.unique(self.segment).tolist() if (model := fits[s].model)}
        return {"model": described(found, None, draws=True), "labels": np.array(labels)[self.segment]}

    def as_segments(self) -> tuple[Self, Segments]:
        """In order of segment, and the same as a fit takes them."""
        rows = self.take(np.argsort(self.segment, kind="stable"))
        sizes = np.unique(rows.segment, return_counts=True)[1]
        return rows, Segments(rows.roles, np.append(0, np.cumsum(sizes)), rows.covariates)


def result_names(result: Result) -> list[str]:
    names = result.lazy_rows().collect_schema().names()
    return names if result.spec.method.result_curve else names[len(result.table.collect_schema()) :]


def read_back(result: Result, rng: np.random.Generator) -> tuple[Published, Array]:
    """The usable rows; and for every row that was read, whether its status and results go with its inputs."""
    spec, given, rows = result.spec, result.table.collect_schema().names(), result.lazy_rows()
    names = rows.collect_schema().names()  # an input may have made way for a result of its name
    inputs, outputs = [names[given.index(name)] for name in spec.data_columns], names[len(given) :]
    rows = rows.select(*inputs, *outputs)
    if is_grouped := REPEATS in result.observed.columns:
        rows = rows.group_by(pl.all()).len(REPEATS)
    if not (is_whole := len(result.observed) <= MOST_ROWS) and not is_grouped:
        step = len(result.observed) // SAMPLED_ROWS
        rows = rows.gather_every(step, int(rng.integers(step)))
    frame = rows.collect()
    if is_grouped:
        frame = frame.sort(inputs).gather_every(1 if is_whole else len(frame) // SAMPLED_ROWS)

    table = frame[inputs].rename(dict(zip(inputs, spec.data_columns, strict=True)))
    roles, problems = read_roles(table, spec)
    terms, unusable = encode(table, result.covariates)
    if is_grouped:
        roles["frequency"] = roles.get("frequency", 1) * frame[REPEATS].to_numpy().astype(float)
    segment = np.zeros(len(table), int)
    if "by" in spec.roles:
        known = {label: place for place, label in enumerate(result.observations.labels)}
        labels, index = segment_index(table, spec.roles["by"], list(known))
        segment = np.array([known[label] for label in labels])[index]

    usable = ~np.any([np.zeros(len(table), bool), *(p.rows for p in (*problems, *unusable))], axis=0)
    results = frame[outputs].drop("row_status")
    is_ok = (frame["row_status"] == "ok").fill_null(False).to_numpy()
    has_results = np.any([np.zeros(len(frame), bool), *(c.is_not_null().to_numpy() for c in results)], axis=0)
    is_sound = np.where(usable, has_results | ~is_ok, ~(has_results | is_ok))
    columns = {c.name: (c if c.dtype == pl.String else c.cast(float)).to_numpy() for c in results}
    columns["row_status"] = is_ok
    return Published(roles, terms, segment, columns, is_whole).take(np.flatnonzero(usable)), is_sound
