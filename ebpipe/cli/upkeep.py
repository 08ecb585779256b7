"""The commands that look after a warehouse: `serve`, `status`, `export`, `drop` and `prune`."""

import os
from argparse import Namespace

from ebpipe.cli.console import aligned, say
from ebpipe.warehouse.database import Warehouse, locked, reading
from ebpipe.warehouse.starts import unfinished_run

SCHEMAS = ("raw", "results", "curves", "changes", "history")
UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


def serve(arguments: Namespace) -> None:
    from ebpipe.pipeline.project import load_project

    load_project(arguments.config)  # a mistake shows at once, not after Prefect has started
    if arguments.debug:
        os.environ.setdefault("PREFECT_LOGGING_LEVEL", "DEBUG")
    from ebpipe.flows.schedule import serve_project

    serve_project(arguments.config.resolve(), Warehouse(arguments.warehouse), say)


def status(arguments: Namespace) -> None:
    from ebpipe.cli.summary import advice
    from ebpipe.report.checked import of_columns
    from ebpipe.warehouse.stored import stored_view

    with reading(Warehouse(arguments.warehouse)) as connection:
        rows = connection.execute(
            "select analysis, method, n_rows, outcome, epoch(now()) - epoch(last_run_at), "
            "epoch(now()) - epoch(fitted_at), checks_failed, checks_unfinished, checks_passed, message, "
            "left_project from main.status"
        ).fetchall()
        unfinished = unfinished_run(connection)
        advised = {name: advice(connection, name) for name, *_ in rows}
        columns = {  # beside a rejection, the tally is not the published fit's
            name: of_columns(stored_view(connection, "validations", name))
            for name, _, _, outcome, *_, passed, _, _ in rows
            if passed and outcome != "rejected"
        }
    header = ["analysis", "method", "rows", "last run", "outcome", "published fit", "checks against R"]
    table = [
        [name, method, n_rows, _age(ran), outcome, _age(fitted), _checks(*counts) + columns.get(name, "")]
        for name, method, n_rows, outcome, ran, fitted, *counts, _, _ in rows
    ]
    print(aligned(header, table))
    if unfinished:
        print(unfinished)
    for name, *_, message, left_project in rows:
        if left_project:
            say(f"{name}: It is no longer in its project. `ebpipe drop` retires it.")
        elif message:
            say(f"{name}: {message}")
        for line in advised[name]:
            say(f"{name}: {line}")


def export(arguments: Namespace) -> None:
    from ebpipe.warehouse import export as exporting

    exporting.export(Warehouse(arguments.warehouse), arguments.file)
    say(f"Wrote {arguments.file} ({_size(arguments.file.expanduser().stat().st_size)}).")
    if (stem := arguments.file.name.partition(".")[0].lower()) in SCHEMAS:
        say(f"DuckDB names a database after its file, so write {stem}.{stem}.<name>, or rename the file.")


def drop(arguments: Namespace) -> None:
    from ebpipe.warehouse import drop as dropping

    warehouse = Warehouse(arguments.warehouse)
    name = dropping.drop(warehouse, arguments.name)
    say(f"Dropped {name}. Its history stays until `ebpipe prune`, and fitting it again brings it back.")
    if warehouse.report.exists():
        from ebpipe.report.page import write_report

        with locked(warehouse):
            write_report(warehouse)


def prune(arguments: Namespace) -> None:
    from ebpipe.warehouse import prune as pruning

    pruned = pruning.prune(Warehouse(arguments.warehouse), arguments.keep)
    say(
        f"Deleted {pruned.fits:,} old fit{'s' * (pruned.fits != 1)} and {_size(pruned.freed_bytes)} of files."
    )
    if pruned.spared_bytes:
        say(f"An open reader needs another {_size(pruned.spared_bytes)}. Prune again when it has closed.")


def _age(seconds: float | None) -> str:
    if seconds is None:
        return "none"
    return next((f"{seconds // size:.0f} {unit} ago" for unit, size in UNITS if seconds >= size), "just now")


def _checks(*counts: int) -> str:
    words = zip(counts, ("FAILED", "failed in R", "passed"), strict=True)
    return ", ".join(f"{count:,} {word}" for count, word in words if count) or "not run"


def _size(n_bytes: int) -> str:
    return f"{n_bytes / 1e6:,.1f} MB" if n_bytes >= 1e6 else f"{n_bytes / 1e3:.0f} kB"
