"""The report of a whole warehouse: one HTML file that needs nothing else."""

import hashlib
import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from duckdb import DuckDBPyConnection as Connection

from ebpipe.analysis.scoring import Scorer
from ebpipe.analysis.spec import Spec
from ebpipe.core.errors import InputError, require
from ebpipe.report import attention
from ebpipe.report.section import Section, describe, render
from ebpipe.report.study import Study, largest_segment
from ebpipe.warehouse.database import Warehouse, reading
from ebpipe.warehouse.files import is_part_of_a_warehouse
from ebpipe.warehouse.folder import REPORT_TITLE, head
from ebpipe.warehouse.modes import replacing_from
from ebpipe.warehouse.quoting import literal
from ebpipe.warehouse.stored import stored_rows, stored_view
from ebpipe.warehouse.views import current_datasets

PICTURE_BYTES = 4_000_000  # of the page; analyses past this keep their words and tables


def write_report(warehouse: Warehouse, path: Path | None = None) -> Path:
    """By default to reports/report.html in the warehouse. A reader never sees half of it."""
    path = path.expanduser() if path else warehouse.report
    _require_replaceable(path)
    with reading(warehouse) as connection:
        published = _records(connection, "select * from analyses order by analysis")
        run, software = (
            next(iter(_records(connection, f"from runs where {which} order by run_id desc limit 1")), None)
            for which in ("true", "ebpipe_version is not null")
        )
        inputs = [*current_datasets(connection).values(), *(row["input_paths"] for row in published)]
        sources = [warehouse.root / file for files in inputs for file in files]
        sections = _sections(connection, warehouse, published, [warehouse.database, *sources])
        setbacks = attention.setbacks(connection)
        concerns = attention.concerns(connection)
        notes = attention.notes(connection)

    drawn, size = set(), 0
    for section in sections:
        for concern in section.concerns:
            concerns.setdefault(concern, []).append(section.name)
        size += sum(len(picture.address) for picture in section.pictures)
        if size <= PICTURE_BYTES:
            drawn.add(section.name)
    page = render(
        "page.html",
        run=run,
        software=software,
        notes=notes,
        sections=sections,
        traces={row["analysis"]: row for row in published},
        setbacks={setback.name: setback for setback in setbacks},
        concerns=concerns,
        drawn=drawn,
    )
    try:
        _replace(path, page.encode(), sources if path.exists() else [warehouse.database, *sources])
    except OSError as error:
        why = error.strerror or error
        raise InputError(
            f"Cannot write '{path}': {why}. `ebpipe report --out` names another place."
        ) from error
    return path


def _require_replaceable(path: Path) -> None:
    require(not path.is_dir(), f"Cannot write '{path}': it is a folder.")
    require(
        not is_part_of_a_warehouse(path), f"'{path}' is part of a warehouse. Give the report another name."
    )
    if path.exists() and not (path.is_file() and path.stat().st_size == 0):
        # Not by its content alone: many a .xls that a web site gives is HTML.
        is_named = path.resolve().suffix.lower() in (".html", ".htm")
        is_page = re.match(rb"(\xef\xbb\xbf)?\s*<", head(path)) and (is_named or REPORT_TITLE in head(path))
        require(is_page, f"'{path}' is there, and is not an HTML page. Give the report another name.")


def _sections(
    connection: Connection, warehouse: Warehouse, published: list[dict[str, Any]], sources: list[Path]
) -> list[Section]:
    """Each is drawn once for a published fit, and kept until that fit, its history or this code changes."""
    folder = warehouse.sections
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
                    _replace(file, msgspec.json.encode(section), sources)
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
        for view in ("fits", "parameters", "priors", "diagnostics", "scorers", "backtests", "validations")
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
    scorer = next(map(Scorer.from_json, views["scorers"]["model"]), None)
    return Study(
        name,
        # In format 1, `auto` stood for the method that it chose, which the scorer names.
        scorer.spec if scorer else Spec.parse(row["method"], json.loads(row["arguments"])),
        views["fits"],
        views["parameters"],
        views["priors"],
        {str(curve): part for (curve,), part in shown},
        rows,
        json.loads(row["set_aside"]),
        views["diagnostics"],
        scorer.models if scorer else {},
        views["backtests"],
        views["validations"],
        history,
    )


def _records(connection: Connection, query: str) -> list[dict[str, Any]]:
    return pl.DataFrame(connection.sql(query)).to_dicts()


@cache
def _code_hash() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def _replace(path: Path, content: bytes, sources: list[Path]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing_from(path, sources) as draft:
        draft.write_bytes(content)
