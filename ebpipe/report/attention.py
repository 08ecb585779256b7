"""What the ledger has to say besides the fits: attempts that were not published, and notes on the input."""

import re
from dataclasses import dataclass
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from ebpipe.report.section import comparisons
from ebpipe.report.words import count, short, without_folders
from ebpipe.warehouse.quoting import literal
from ebpipe.warehouse.starts import unfinished_run

MOST_NOTES = 10
LEFT_PROJECT = "No longer in its project. `ebpipe drop` retires it."


@dataclass(frozen=True)
class Setback:
    """An analysis whose latest attempt was not published."""

    name: str
    outcome: str
    message: str
    run_id: int
    comparisons: list[dict[str, Any]]


def setbacks(connection: Connection) -> list[Setback]:
    latest = connection.execute(
        "select analysis, outcome, status.message, last_run_id, format "
        "from main.status join history.runs on runs.run_id = last_run_id "
        "where outcome in ('rejected', 'held', 'failed', 'skipped') and not left_project order by analysis"
    ).fetchall()
    failed = "select * from history.validations where status = 'fail' and analysis = {} and run_id = {}"
    return [
        Setback(
            name,
            outcome,
            _line_number_alone(why) if (outcome, format_) == ("failed", 1) else without_folders(why or ""),
            run,
            comparisons(pl.DataFrame(connection.sql(failed.format(literal(name), run)))),
        )
        for name, outcome, why, run, format_ in latest
    ]


def concerns(connection: Connection) -> dict[str, list[str]]:
    """What needs attention and is no analysis's failure, with the analyses that it concerns."""
    rows = connection.execute(
        f"select if(left_project, {literal(LEFT_PROJECT)}, 'Skipped. ' || message), "
        "list(analysis order by analysis) from main.status where left_project or outcome = 'skipped' "
        "group by all order by all"
    ).fetchall()
    unfinished = unfinished_run(connection)
    return ({without_folders(unfinished): []} if unfinished else {}) | dict(rows)


def notes(connection: Connection) -> dict[str, list[str]]:
    """For each published fit, what the reader did with the files behind it, and the remarks on its table."""
    rows = connection.execute(
        """
        with inputs as (
            select analysis, datasets.dataset, unnest(arg_max(loaded_paths, datasets.run_id)) as path
            from main.analyses
            join history.datasets on ebpipe_reads(analyses.dataset, query, datasets.dataset)
            where datasets.run_id <= analyses.run_id
            group by analysis, datasets.dataset
        )
        select analysis, flatten(list(notes order by place)) from (
            select analysis, notes, loads.rowid as place from inputs join history.loads using (dataset, path)
            union all select analysis, notes, null from main.analyses
        ) where len(notes) > 0 group by analysis
        """
    ).fetchall()
    return {name: _first_few(list(dict.fromkeys(said))) for name, said in rows}


def _first_few(said: list[str]) -> list[str]:
    more = [f"And {count(len(said) - MOST_NOTES, 'more note')}, in the views `loads` and `analyses`."]
    return [short(without_folders(note), 600) for note in said[:MOST_NOTES]] + more * (len(said) > MOST_NOTES)


def _line_number_alone(message: str) -> str:
    """A message of format 1 may quote any part of a file."""
    line = re.search(r"': (line \d+) ", message)
    return f"{f'The fault is on {line[1]}. ' if line else ''}`ebpipe status` gives the cause."
