"""The views over Parquet files: each data set's rows, and each analysis's results, history and changes."""

import json
import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection as Connection
from duckdb import DuckDBPyRelation as Relation
from duckdb.sqltypes import DuckDBPyType as Type

from ebpipe.files.portable import FOR_R, stand_in
from ebpipe.warehouse.quoting import identifier, literal, read_many, read_parquet

SQL = Path(__file__).parents[1] / "sql"
GRAINS = {
    "results": "One row per input row, with its results",
    "curves": "One row per point of a fitted curve",
    "frequencies": "One row per distinct observation",
}
DECISIONS = ("action", "discovery")
UNION = " union all by name "


class Results(NamedTuple):
    run_id: int
    file: Path


def point_views(
    connection: Connection,
    root: Path,
    datasets: Iterable[str] | None = None,
    analyses: Iterable[str] | None = None,
) -> None:
    """Point the views of these data sets and analyses, or of all, at their files.

    Paths are absolute, as DuckDB would resolve others against the reader's own folder.
    """
    for dataset, paths in current_datasets(connection).items():
        if datasets is not None and dataset not in datasets:
            continue
        if all((root / path).exists() for path in paths):
            define_raw(connection, dataset, [root / path for path in paths])
        else:
            connection.execute(f"drop view if exists raw.{identifier(dataset)}")
    if analyses is None:
        analyses = [
            a for (a,) in connection.execute("select distinct analysis from history.files").fetchall()
        ]
    for analysis in analyses:
        _point_analysis(connection, root, analysis)


def current_datasets(connection: Connection, column: str = "paths") -> dict[str, list[str]]:
    query = f"select dataset, arg_max({column}, run_id) from history.datasets group by all"
    return dict(connection.execute(query).fetchall())


def define_raw(connection: Connection, dataset: str, paths: list[Path]) -> None:
    define(connection, "raw", dataset, f"-- One row per input row.\nselect * from {read_parquet(paths)}")


def define(
    connection: Connection, schema: str, name: str, select: str, comments: Mapping[str, Any] | None = None
) -> None:
    """Make a view. The select's first line, a comment that states its grain, becomes the view's."""
    view, grain = f"{schema}.{identifier(name)}", select.partition("\n")[0].lstrip("- ")
    rows = connection.sql(select)
    select = _cast(rows, select, {})
    connection.execute(f"create or replace view {view} as {select}")
    connection.execute(f"comment on view {view} is {literal(grain)}")
    comment_columns(connection, schema, name, rows.columns, comments or {})


def comment_columns(
    connection: Connection, schema: str, name: str, columns: Sequence[str], comments: Mapping[str, Any]
) -> None:
    relation = f"{schema}.{identifier(name)}"
    if results := _results_among(columns):
        columns = [*({"run_id"} & comments.keys() & {columns[0]}), *results]
    for column in columns:
        keys = (f"{name}.{column}", column, f"{column.partition('_')[0]}_*")
        if isinstance(comment := next(filter(None, map(comments.get, keys)), None), str):
            connection.execute(f"comment on column {relation}.{identifier(column)} is {literal(comment)}")


@cache
def glossary() -> dict[str, Any]:
    return tomllib.loads((SQL / "columns.toml").read_text(encoding="utf-8"))


def _point_analysis(connection: Connection, root: Path, analysis: str) -> None:
    this = f"analysis = {literal(analysis)}"
    for schema in ("results", "curves", "changes"):
        connection.execute(f"drop view if exists {schema}.{identifier(analysis)}")
    for kind in GRAINS:
        _define_history(connection, root / "data" / kind, kind, analysis)
    published = connection.execute(
        f"select kind, path from history.files semi join main.analyses using (analysis, run_id) where {this}"
    ).fetchall()
    files = {kind: root / path for kind, path in published if (root / path).exists()}
    for kind in files.keys() & {"results", "curves"}:
        select = f"-- {GRAINS[kind]}.\nselect * from {read_parquet([files[kind]])}"
        define(connection, kind, analysis, select, glossary()[kind])
    if "results" in files:
        last_two = connection.execute(
            "select run_id, path from history.files join history.analyses using (analysis, run_id) "
            f"where {this} and kind = 'results' and outcome = 'published' order by run_id desc limit 2"
        ).fetchall()
        good = [Results(run_id, root / path) for run_id, path in last_two if (root / path).exists()]
        _define_changes(connection, analysis, good[-1], good[0])


def _define_history(connection: Connection, folder: Path, kind: str, analysis: str) -> None:
    """Files of one layout are read as one list, of which DuckDB opens only the first to plan a query."""
    layouts = connection.execute(
        "select list(parse_filename(path) order by run_id) from history.files "
        f"where analysis = {literal(analysis)} and kind = '{kind}' group by layout order by min(run_id)"
    ).fetchall()
    present = {entry.name for entry in os.scandir(folder)} if folder.is_dir() else set()
    selects = [  # a file's name begins with its run's id
        "select split_part(parse_filename(__file), '-', 1)::bigint as run_id, * exclude (__file) "
        f"from {read_many(folder, found, 'filename = ' + literal('__file'))}"
        for (names,) in layouts
        if (found := [name for name in names if name in present])
    ]
    if not selects:
        connection.execute(f"drop view if exists history.{identifier(f'{kind}_{analysis}')}")
        return
    if len(selects) > 1:
        selects = _in_common_types(connection, selects)
    comments = glossary()[kind] | {"run_id": glossary()["run_id"]}
    select = f"-- {GRAINS[kind]}, for every fit.\n{UNION.join(selects)}"
    define(connection, "history", f"{kind}_{analysis}", select, comments)


def _in_common_types(connection: Connection, selects: list[str]) -> list[str]:
    """R's duckdb might settle on other types for their union, and cannot cast a zoned time to nanoseconds."""
    parts, common = list(map(connection.sql, selects)), _types(connection.sql(UNION.join(selects)))
    wanted = {
        name: stand_in(common[name], {"timestamp_ns": "timestamp"})
        for part in parts
        for name, kind in _types(part).items()
        if common.get(name, kind) != kind
    }
    return [_cast(part, select, wanted) for part, select in zip(parts, selects, strict=True)]


def _types(rows: Relation) -> dict[str, Type]:
    return dict(zip(rows.columns, rows.types, strict=True))


def _cast(rows: Relation, select: str, wanted: Mapping[str, Type]) -> str:
    """The select that gives `rows`, in these types or in what stands in for them in R's duckdb."""
    casts = [
        f"{identifier(name)}::{new} as {identifier(name)}"
        for name, kind in _types(rows).items()
        if str(new := stand_in(wanted.get(name, kind), FOR_R)) != str(kind)
    ]
    return f"select * replace ({', '.join(casts)}) from (\n{select}\n)" if casts else select


def _define_changes(connection: Connection, analysis: str, before: Results, after: Results) -> None:
    """`changes.<analysis>`, if both fits have the id columns and a decision."""
    query = f"select arguments from main.analyses where analysis = {literal(analysis)}"
    ids = json.loads(connection.execute(query).fetchall()[0][0]).get("id")
    if not ids:
        return
    sources = [read_parquet([fit.file]) for fit in (before, after)]
    old, new = (_types(connection.sql(f"from {source}")) for source in sources)
    shared = {name.strip().casefold(): name for name in new if name in old}
    keys = [shared.get(name.strip().casefold(), "") for name in ids]
    decisions = [name for name in DECISIONS if name in _results_among(old) and name in _results_among(new)]
    if not (all(keys) and decisions):
        return

    def column(name: str) -> str:  # as text if its type changed, as when A7 joins the ids 1 to 6
        return identifier(name) + ("" if old[name] == new[name] else "::varchar")

    def listed(pattern: str, names: Iterable[str], between: str = ", ") -> str:
        return between.join(pattern.format(identifier(name), name) for name in names)

    # A row that comes or goes without being a discovery is no news.
    differs = {
        "action": "new.action is distinct from old.action",
        "discovery": "coalesce(new.discovery, false) <> coalesce(old.discovery, false)",
    }
    select = (
        (SQL / "templates" / "changes.sql")
        .read_text()
        .format(
            old_rows=sources[0],
            new_rows=sources[1],
            old_run_id=before.run_id,
            new_run_id=after.run_id,
            columns=", ".join(f"{column(name)} as {identifier(name)}" for name in (*keys, *decisions)),
            keys=listed("{0}", keys),
            matched=listed("new.{0} is not distinct from old.{0}", keys, " and "),
            ids=listed("coalesce(new.{0}, old.{0}) as {0}", keys),
            decisions=listed("new.{1}, old.{1} as previous_{1}", decisions),
            differs=" or ".join(differs[name] for name in decisions),
        )
    )
    define(connection, "changes", analysis, select, glossary()["changes"])


def _results_among(columns: Iterable[str]) -> list[str]:
    """The columns that a fit added. Those before `row_status` are the user's own."""
    return list(dropwhile("row_status".__ne__, columns))
