"""What a run tells the person who started it."""

import json
import shlex
from collections import Counter

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from ebpipe.cli.console import aligned, say, say_excerpt
from ebpipe.pipeline.outcome import Outcome, Run
from ebpipe.report import misfits
from ebpipe.report.checked import of_columns
from ebpipe.validation.bridge import HOW_TO_GET_R, r_available
from ebpipe.warehouse.quoting import identifier, literal
from ebpipe.warehouse.stored import stored_view

SHOWN = 24
VERDICTS = {"fail": "FAILED", "r_failed": "failed in R", "not_run": "not run"}
REPLACED = """
    with earlier as materialized (
        from history.analyses
        where analysis = ? and outcome in ('published', 'dropped')
        order by run_id desc
        limit 1 offset 1
    ), files as (
        select dataset, unnest(arg_max(loaded_paths, datasets.run_id)) as path
        from history.datasets join earlier using (dataset)
        where datasets.run_id <= earlier.run_id
        group by dataset
    )
    select outcome, run_id, method, n_rows, (
        select list(distinct source order by source) from history.loads semi join files using (dataset, path)
    )
    from earlier
"""


def show_fit(connection: Connection, outcome: Outcome) -> None:
    name = outcome.name
    if outcome.kind == "rejected":
        failures = outcome.records["validations"].filter(status="fail")
        shown = failures.select(
            "segment", "reference", "quantity", "python_value", "r_value", "difference", "tolerance"
        )
        say(aligned(shown.columns, shown.head(SHOWN).rows()))
        say(f"{name}: {outcome.message} The fit is kept in history, and was not published.")
        return
    this = f"where analysis = {literal(name)}"
    parameters = connection.execute(f"select segment, name, value, se from parameters {this}").fetchall()
    print(aligned(["segment", "name", "value", "se"], parameters[:SHOWN]))
    if len(parameters) > SHOWN:
        say(f"... and {len(parameters) - SHOWN:,} more in the view `parameters`.")
    ((method, units, segments),) = connection.execute(
        f"select min(method), sum(n), count(*) from fits {this}"
    ).fetchall()
    say(f"\n{name}: {method} on {units:,} units" + (f" in {segments:,} segments." if segments > 1 else "."))
    for warning in warnings(connection, name):
        say(warning)
    errors = dict(connection.execute(f"select estimator, error from backtests {this}").fetchall())
    if errors.get("raw") and errors.get("pooled_mean") and errors.get("method") is not None:
        raw, pooled = (f"{errors['method'] / errors[other] - 1:+.0%}" for other in ("raw", "pooled_mean"))
        say(f"Error on held-out data: {raw} against the raw values, {pooled} against the pooled mean.")
    say(f"Checks against R: {verdict(connection, name)}.")
    _say_if_no_r()
    say(f"Stored as results.{name if name.isidentifier() else identifier(name)}.")
    if outcome.kind == "published" and (replaced := _replaced(connection, name)):
        say(f"This replaces {replaced}, which stays in history. To keep both, give one a --name.")


def show_run(connection: Connection, run: Run) -> None:
    fitted = {
        name: rest
        for name, *rest in connection.execute(
            "select analysis, min(method), sum(n) from fits group by all"
        ).fetchall()
    }
    good = [outcome for outcome in run.outcomes if outcome.kind in ("published", "unchanged")]
    rows = [
        [o.name, *fitted[o.name], o.kind, verdict(connection, o.name)]
        if o in good
        else [o.name, "", None, o.kind, ""]
        for o in run.outcomes
    ]
    print(aligned(["analysis", "method", "units", "outcome", "checks against R"], rows))
    for dataset, notes in run.notes.items():
        for note in notes:
            say(f"{dataset}: {note}")
    for outcome in run.outcomes:
        for line in _remarks(connection, outcome):
            say(f"{outcome.name}: {line}")
        say_excerpt(outcome.excerpt)
    if held := [outcome.name for outcome in run.outcomes if outcome.kind == "held" and not outcome.upstream]:
        flags = " ".join(f"--accept {shlex.quote(name)}" for name in held)
        say(f"What is held was not published. If the change is real, run again with {flags}")
    _say_if_no_r(skipped=sum(outcome.kind == "skipped" for outcome in run.outcomes))
    if run.report:
        say(f"Report: {run.report}")


def verdict(connection: Connection, name: str) -> str:
    return tally(stored_view(connection, "validations", name))


def tally(checks: pl.DataFrame) -> str:
    counts = Counter(VERDICTS.get(status, "passed") for status in checks["status"])
    if set(counts) == {"not run"}:
        return "not run"
    return ", ".join(f"{n:,} {word}" for word, n in counts.most_common()) + of_columns(checks)


def warnings(connection: Connection, name: str, *, notes: bool = True) -> list[str]:
    """Rows that were set aside, and what the fits have to say."""
    this = f"where analysis = {literal(name)}"
    ((total, set_aside),) = connection.execute(f"select n_rows, set_aside from analyses {this}").fetchall()
    lines = [f"{n:,} of {total:,} rows set aside: {reason}." for reason, n in json.loads(set_aside).items()]
    lines += _table_notes(connection, name)
    diagnostics = stored_view(connection, "diagnostics", name)
    lines += misfits.advice(diagnostics)
    remarks = (
        misfits.without_advice(stored_view(connection, "fits", name), diagnostics)
        .drop_nulls("note")
        .group_by("status", "note", maintain_order=True)
        .agg(pl.len(), pl.col("segment").min())
        .sort(pl.col("status") != "ok", "len", descending=True, maintain_order=True)
    )
    for status, note, n, segment in remarks.head(5).rows():
        where = f"{n:,} segments" if n > 1 else "" if segment == "all" else f"segment {segment}"
        label = ", ".join(filter(None, [where, "" if status == "ok" else status.replace("_", " ")]))
        if notes or status != "ok":
            lines.append(f"{note} ({label})" if label else note)
    return lines


def _remarks(connection: Connection, outcome: Outcome) -> list[str]:
    if outcome.is_failure:
        return [str(outcome.message)]
    if outcome.kind == "published":
        return [*filter(None, [outcome.message]), *warnings(connection, outcome.name, notes=False)]
    if outcome.kind == "unchanged":
        return _table_notes(connection, outcome.name) + advice(connection, outcome.name)
    return []


def advice(connection: Connection, name: str) -> list[str]:
    """On the published fit, if it is a misfit."""
    return misfits.advice(stored_view(connection, "diagnostics", name))


def _table_notes(connection: Connection, name: str) -> list[str]:
    ((notes,),) = connection.execute("select notes from analyses where analysis = ?", [name]).fetchall()
    return notes or []


def _replaced(connection: Connection, name: str) -> str | None:
    """The fit that was published under this name until now."""
    row = next(iter(connection.execute(REPLACED, [name]).fetchall()), None)
    if not (row and row[0] == "published"):
        return None
    _, run_id, method, n_rows, sources = row
    origin = f" of {sources[0]}{f' and {len(sources) - 1:,} more' if sources[1:] else ''}" if sources else ""
    return f"run {run_id}'s {method} on {n_rows:,} rows{origin}"


def _say_if_no_r(skipped: int = 0) -> None:
    if not r_available():
        missed = f", and {skipped} analyses whose data come from R were skipped" if skipped else ""
        say(f"R is not installed, so nothing was checked against it{missed}. To get it, {HOW_TO_GET_R}.")
