"""A project's deployment, and the loop that runs it."""

import asyncio
import logging
import signal
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from prefect.client.schemas.schedules import CronSchedule
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from ebpipe.core.errors import InputError
from ebpipe.flows.pipeline import project_flow
from ebpipe.flows.server import leaving_no_process, prefect_api
from ebpipe.pipeline.project import Operation, load_project
from ebpipe.pipeline.provenance import hash_of
from ebpipe.warehouse.database import Warehouse, check_usable

POLL_SECONDS = 2


def serve_project(config: Path, warehouse: Warehouse, say: Callable[[str], None]) -> None:
    """Run the project on its schedule until Ctrl-C or SIGTERM."""
    operation = load_project(config).operation
    schedule = schedule_of(operation)
    check_usable(warehouse)
    # Projects on one server may have folders of one name.
    name = (
        f"{''.join(filter(str.isalnum, config.parent.name))}-{hash_of(str(config), str(warehouse.root))[:6]}"
    )
    with suppress(KeyboardInterrupt), leaving_no_process(), prefect_api(lasting=True):
        logging.getLogger("prefect.runner").setLevel(logging.WARNING)  # or it notes every poll during a run
        # One run at a time, and none before its time: by default Prefect starts them ten seconds early.
        runner = Runner(name, query_seconds=POLL_SECONDS, prefetch_seconds=0, limit=1)
        runner.add_flow(
            project_flow,
            name=name,
            schedules=[schedule] if schedule else [],
            paused=False,
            parameters={"config": str(config), "warehouse": str(warehouse.root), "command": "serve"},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        say(f"Serving {config} {_when(operation)}, as ebpipe/{name}. Stop with Ctrl-C.")
        say(f"Prefect's UI: {get_current_settings().ui_url}")
        asyncio.run(_until_stopped(runner))
    say("Stopped.")


def schedule_of(operation: Operation) -> Schedule | None:
    if not operation.schedule:
        return Interval(timedelta(seconds=operation.interval)) if operation.interval else None
    try:
        CronSchedule(cron=operation.schedule, timezone=operation.timezone)
    except ValidationError as error:
        problem = error.errors()[0]
        wanted = {"cron": 'schedule takes cron, such as "0 6 * * *"'}.get(
            str(problem["loc"][0]), 'timezone takes a name such as "Europe/Paris"'
        )
        raise InputError(f"{wanted}, not {problem['input']!r}.") from None
    return Cron(operation.schedule, timezone=operation.timezone)


async def _until_stopped(runner: Runner) -> None:
    # Ctrl-C takes the runner's own way out of SIGTERM: cancel the run in hand, and pause the schedule.
    signal.signal(signal.SIGINT, runner.handle_sigterm)
    await runner.start()


def _when(operation: Operation) -> str:
    if operation.schedule:
        return f"at '{operation.schedule}' ({operation.timezone})"
    return (
        f"every {operation.interval:g} s"
        if operation.interval
        else "with no schedule: start runs from the UI"
    )
