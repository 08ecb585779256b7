"""A note that a run has started, by which it reaches the ledger even if it is killed.

The run holds a lock on its note, and the system frees that when the process ends. So a note that can be
locked is a dead run's, whatever has become of its process id.
"""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from ebpipe.core.errors import InputError
from ebpipe.warehouse.folder import Warehouse, sync
from ebpipe.warehouse.modes import restrict

TIME = "%Y%m%dT%H%M%S.%f"
KILLED = {"status": "killed", "message": "The run was killed, or its machine stopped, before it published."}
UNWRITTEN: dict[str, Any] = {"status": "failed", "message": "The run could write nothing. Is the disk full?"}


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def note_of(warehouse: Warehouse, started_at: datetime, command: str) -> Path:
    return warehouse.starts / f"{started_at:{TIME}}-{command}.jsonl"  # a full disk may take only the name


@contextmanager
def noted(
    warehouse: Warehouse, note: Path, analyses: Mapping[str, str], project: str | None
) -> Iterator[None]:
    """The note stays, with the cause, if the block ends in an exception."""
    warehouse.starts.mkdir(parents=True, exist_ok=True)
    with note.with_suffix(".new").open("xb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        note.with_suffix(".new").replace(note)
        try:
            file.write(_line(analyses=analyses, project=project))
            sync(warehouse.starts)
            yield
        except BaseException as error:
            with suppress(OSError):
                restrict(note, [warehouse.database])
                file.write(_line(finished_at=now().isoformat(), **_cause(error)))
            raise
        note.unlink(missing_ok=True)


def abandoned(warehouse: Warehouse) -> list[Path]:
    """The notes of runs that are over, oldest first."""
    found = []
    for note in sorted(warehouse.starts.glob("*.jsonl")):
        with suppress(OSError), note.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_nlink:  # else it has just ended well
                found.append(note)
    return found


def enter(connection: Connection, note: Path) -> None:
    """Add the run to the ledger, with a failure for each of its analyses, unless it got there itself."""
    time, _, command = note.stem.partition("-")
    started_at = datetime.strptime(time, TIME)
    if connection.execute("from history.runs where started_at = ?", [started_at]).fetchall():
        return
    facts: dict[str, Any] = dict(KILLED)
    with suppress(FileNotFoundError, ValueError):  # a line may have been cut short
        for line in note.read_bytes().splitlines():
            facts |= json.loads(line)
    if "analyses" not in facts:  # take it for the project that ran last
        last = (
            "select analysis, method from history.analyses "
            "where run_id = (select max(run_id) from history.runs where command = ? and command <> 'fit')"
        )
        facts = UNWRITTEN | {"analyses": dict(connection.execute(last, [command]).fetchall())}
    ((run_id,),) = connection.execute("select coalesce(max(run_id), 0) + 1 from history.runs").fetchall()
    connection.execute(
        "insert into history.runs (run_id, command, started_at, status, message, finished_at, project) "
        "values (?, ?, ?, ?, ?, ?, ?)",
        [run_id, command, started_at, *map(facts.get, ("status", "message", "finished_at", "project"))],
    )
    stored = connection.execute("select distinct analysis from history.analyses").fetchall()
    spellings = {name.casefold(): name for (name,) in stored}
    for name, method in facts["analyses"].items():
        connection.execute(
            "insert into history.analyses (run_id, analysis, method, outcome, message) "
            "values (?, ?, ?, 'failed', ?)",
            [run_id, spellings.get(name.casefold(), name), method, facts["message"]],
        )


def unfinished_run(connection: Connection) -> str | None:
    """Why the last run ended early, if it did and no analysis's outcome tells of it."""
    found = connection.execute(
        "select run_id, command, message from history.runs "
        "where run_id = (select max(run_id) from history.runs) and status <> 'ok' "
        "and run_id not in (select run_id from history.analyses)"
    ).fetchall()
    said = (
        f"Run {run_id} (`ebpipe {command}`) failed. {why or ''}".strip() for run_id, command, why in found
    )
    return next(said, None)


def _cause(error: BaseException) -> dict[str, str]:
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return {"status": "interrupted", "message": "The run was stopped before it published."}
    # Another library's message may quote a user's data.
    why = error if isinstance(error, InputError | OSError) else f"{type(error).__name__}."
    return {"status": "failed", "message": f"The run ended before it published: {why}"}


def _line(**facts: object) -> bytes:
    return f"{json.dumps(facts)}\n".encode()
