"""The columns that a result adds to its table, back in the table's own order."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from ebpipe.analysis.observations import REPEATS, Observations
from ebpipe.analysis.posterior import batches, summarise
from ebpipe.analysis.spec import Spec
from ebpipe.core.arrays import Columns, Rows
from ebpipe.core.fit import Fit
from ebpipe.core.segments import Segments


def observation_columns(
    spec: Spec, observations: Observations, fits: Sequence[Fit], *, fitted: bool = True
) -> Columns:
    """Each usable observation's results. `fitted` says that the fits have seen them."""
    segments = observations.segments
    n = segments.bounds[-1]
    columns: Columns = {}
    found = batches(segments, [fit.model for fit in fits])
    place(columns, n, ((batch.rows, summarise(spec, batch, fitted=fitted)) for batch in found))
    if fitted and "frequency" in segments.roles:  # a row that stands for no unit was not seen
        for batch in found:
            if len(new := np.flatnonzero(segments.roles["frequency"][batch.rows] == 0)):
                place(
                    columns,
                    n,
                    [(np.arange(n)[batch.rows][new], summarise(spec, batch.take(new), fitted=False))],
                )
    if columns and any("row_status" in fit.columns for fit in fits):  # such rows have no results
        _blank(columns, segments, fits)
    place(columns, n, ((segments.rows(s), fit.columns) for s, fit in enumerate(fits) if fit.columns))
    if table_columns := spec.method.hooks.table_columns:
        frequency = segments.roles.get("frequency")
        parts = [segments.rows(s) for s, fit in enumerate(fits) if fit.model and segments.units[s]]
        so_far = dict(columns)
        for rows in parts:
            part = {name: values[rows] for name, values in so_far.items()}
            place(columns, n, [(rows, table_columns(part, None if frequency is None else frequency[rows]))])
    failures = ((s, fit.note) for s, fit in enumerate(fits) if fit.status == "failed")
    place(
        columns,
        n,
        ((segments.rows(s), {"row_status": np.array(f"no fit: {why}", object)}) for s, why in failures),
    )
    return columns


def _blank(columns: Columns, segments: Segments, fits: Sequence[Fit]) -> None:
    for segment, fit in enumerate(fits):
        if "row_status" in fit.columns:
            for values in columns.values():
                values[segments.rows(segment)][fit.columns["row_status"] != "ok"] = None  # NaN, among numbers


def place(columns: Columns, n: int, parts: Iterable[tuple[Rows, Columns]]) -> None:
    """Write each part at its rows of columns of length n."""
    for rows, part in parts:
        for name, values in part.items():
            if isinstance(rows, slice) and values.shape == (n,):
                columns[name] = values
                continue
            if name not in columns:
                numeric = values.dtype.kind in "fiub"
                blank = np.nan if values.dtype.kind == "f" else 0 if numeric else None
                columns[name] = np.full(n, blank, values.dtype if numeric else object)
            columns[name][rows] = values


def output_frame(observations: Observations, columns: Columns) -> pl.DataFrame:
    """A row for each of the table's: `row_status`, then the columns, null where there is no value."""
    results = {name: series(name, values) for name, values in columns.items()}
    status = pl.Series("row_status", ["ok"]).new_from_index(0, observations.segments.bounds[-1])
    if "row_status" in results:
        status = results.pop("row_status").fill_null("ok")
    if "post_mean" in results and results["post_mean"].has_nulls():
        ruled_out = (status == "ok") & results["post_mean"].is_null()
        status = status.set(ruled_out, "no estimate: the prior rules this value out")
    frame = pl.DataFrame([status, *results.values()])
    if observations.position is not None:
        source = np.full(observations.height, len(frame), np.uint32)  # past the end: a row of nulls
        source[observations.position] = np.arange(len(frame))
        frame = pl.concat([frame, frame.clear(1)], rechunk=True)[source]
    for problem in observations.problems:
        reason = pl.when(pl.Series(problem.rows)).then(pl.lit(problem.reason)).otherwise("row_status")
        frame = frame.with_columns(row_status=reason)
    return frame


def series(name: str, values: np.ndarray) -> pl.Series:
    if values.dtype.kind in "OU":
        return pl.Series(name, values.tolist(), pl.String)
    return pl.Series(name, np.ascontiguousarray(values), nan_to_null=True)


def attach(table: pl.LazyFrame, observed: pl.DataFrame, outputs: pl.DataFrame) -> pl.LazyFrame:
    """The table with the outputs of `observed`, which is its own rows or its frequency table.

    An input column that has an output's name keeps its values, as `input_<name>`.
    """
    names = table.collect_schema().names()
    taken = {name.casefold() for name in (*names, *outputs.columns)}
    ours = {name.casefold() for name in outputs.columns}
    renamed = {}
    for name in (name for name in names if name.casefold() in ours):
        renamed[name] = f"input_{name}"
        while renamed[name].casefold() in taken:
            renamed[name] = f"input_{renamed[name]}"
    table = table.rename(renamed)
    if REPEATS not in observed.columns:
        return pl.concat([table, outputs.lazy()], how="horizontal")
    keys = observed.drop(REPEATS).rename(renamed, strict=False)
    return table.join(
        keys.hstack(outputs).lazy(), on=keys.columns, how="left", nulls_equal=True, maintain_order="left"
    )
