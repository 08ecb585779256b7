"""The report of a whole warehouse: one HTML file that needs nothing else."""

import hashlib
import json
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from duckdb import DuckDBPyConnection as Connection

from ebpipe.analysis.spec import Spec
from ebpipe.core.errors import InputError
from ebpipe.report.section import Section, comparisons, describe, render
from ebpipe.report.study import Study, largest_segment
from ebpipe.warehouse.database import Warehouse, reading
from ebpipe.warehouse.quoting import literal
from ebpipe.warehouse.stored import stored_rows, stored_view

PICTURE_BYTES = 4_000_000  # of the page; analyses past this keep their words and tables


@dataclass(frozen=True)
class Setback:
    """An analysis whose latest attempt was not published."""

    name: str
    outcome: str
    message: str | None
    run_id: int
    comparisons: list[dict[str, Any]]


def write_report(warehouse: Warehouse, path: Path | None = None) -> Path:
    """By default to reports/report.html in the warehouse. A reader never sees half of it."""
    path = path or warehouse.reports / "report.html"
    with reading(warehouse) as connection:
        published = _records(connection, "select * from analyses order by analysis")
        run = next(iter(_records(connection, "select * from runs order by run_id desc limit 1")), None)
        sections = _sections(connection, warehouse, published)
        setbacks = _setbacks(connection)

    concerns = defaultdict(list)
    for setback in setbacks:
        if setback.outcome == "skipped":
            concerns[f"Skipped. {setback.message}"].append(setback.name)
    drawn, size = set(), 0
    for section in sections:
        for concern in section.concerns:
            concerns[concern].append(section.name)
        size += sum(len(picture.address) for picture in section.pictures)
        if size <= PICTURE_BYTES:
            drawn.add(section.name)
    page = render(
        "page.html",
        run=run,
        sections=sections,
        traces={row["analysis"]: row for row in published},
        setbacks={setback.name: setback for setback in setbacks},
        concerns=concerns,
        drawn=drawn,
    )
    try:
        _replace(path, page.encode())
    except OSError as error:
        raise InputError(f"Cannot write '{path}': {error.strerror or error}.") from error
    return path


def _sections(connection: Connection, warehouse: Warehouse, published: list[dict[str, Any]]) -> list[Section]:
    """Each is drawn once for a published fit, and kept until that fit, its history or this code changes."""
    folder = warehouse.reports / ".sections"
    runs = dict(
        connection.execute(
            "select analysis, count(*) from history.analyses where outcome = 'published' group by analysis"
        ).fetchall()
    )
    sections, kept = [], set()
    for row in published:
        key = repr((row, runs[row["analysis"]], _code_hash()))
        file = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
        try:
            section = msgspec.json.decode(file.read_bytes(), type=Section)
        except (OSError, msgspec.DecodeError):
            section = describe(_study(connection, warehouse, row))
            if all(picture.address for picture in section.pictures):
                with suppress(OSError):  # a warehouse that cannot be written to can still be reported on
                    _replace(file, msgspec.json.encode(section))
        sections.append(section)
        kept.add(file)
    with suppress(OSError):
        for stale in set(folder.glob("*.json")) - kept:
            stale.unlink()
    return sections


def _study(connection: Connection, warehouse: Warehouse, row: dict[str, Any]) -> Study:
    name = row["analysis"]
    views = {
        view: stored_view(connection, view, name)
        for view in ("fits", "parameters", "priors", "backtests", "validations")
    }
    segment = largest_segment(views["fits"])
    history = pl.DataFrame(
        connection.sql(
            "select run_id, segment, name, value, se from history.parameters "
            "semi join (from history.analyses where outcome = 'published') using (analysis, run_id) "
            f"where analysis = {literal(name)} and segment = {literal(segment)}"
        )
    )
    curves = stored_rows(connection, warehouse, name, "curves")
    shown = curves.filter(segment=segment).collect().group_by("curve") if curves.collect_schema() else ()
    rows = stored_rows(connection, warehouse, name)
    return Study(
        name,
        Spec.parse(row["method"], json.loads(row["arguments"])),
        views["fits"],
        views["parameters"],
        views["priors"],
        {str(curve): part for (curve,), part in shown},
        rows,
        json.loads(row["set_aside"]),
        views["backtests"],
        views["validations"],
        history,
    )


def _setbacks(connection: Connection) -> list[Setback]:
    latest = connection.execute(
        "select analysis, outcome, message, run_id from history.analyses "
        "qualify run_id = max(run_id) over (partition by analysis) "
        "and outcome in ('rejected', 'failed', 'skipped') order by analysis"
    ).fetchall()
    failed = "select * from history.validations where status = 'fail' and analysis = {} and run_id = {}"
    return [
        Setback(
            name,
            outcome,
            why,
            run,
            comparisons(pl.DataFrame(connection.sql(failed.format(literal(name), run)))),
        )
        for name, outcome, why, run in latest
    ]


def _records(connection: Connection, query: str) -> list[dict[str, Any]]:
    return pl.DataFrame(connection.sql(query)).to_dicts()


@cache
def _code_hash() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
