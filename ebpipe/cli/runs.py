"""The commands that run a project's flow once: `run` and `demo`."""

import os
from argparse import Namespace
from pathlib import Path

from ebpipe.cli import summary
from ebpipe.cli.console import progress
from ebpipe.pipeline.run import analyses_named
from ebpipe.pipeline.start import in_ledger, open_project
from ebpipe.warehouse.database import Warehouse, reading

DEMO = Path(__file__).parents[1] / "demo" / "ebpipe.toml"


def run(arguments: Namespace) -> int:
    return _run_flow(arguments.config, arguments, "run", arguments.accept)


def demo(arguments: Namespace) -> int:
    return _run_flow(DEMO, arguments, "demo", [])


def _run_flow(config: Path, arguments: Namespace, command: str, accept: list[str]) -> int:
    warehouse = Warehouse(arguments.warehouse)
    project = open_project(
        config, warehouse, command
    )  # a mistake shows at once, not after Prefect has started
    accept = analyses_named(project, accept)
    if not arguments.debug:
        os.environ.setdefault("PREFECT_LOGGING_LEVEL", "CRITICAL")
    with in_ledger(project, warehouse, command), progress(debug=arguments.debug):
        from ebpipe.flows.pipeline import pipeline

        done = pipeline(str(config.resolve()), str(warehouse.root), command, accept)
    with reading(warehouse) as connection:
        summary.show_run(connection, done)
    return 2 if all(outcome.bad_input for outcome in done.outcomes) else int(done.failed)
