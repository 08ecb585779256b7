"""The flow: a project's run, with each step a Prefect task."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.states import State
from prefect.utilities.annotations import opaque

from ebpipe.pipeline.project import load_project
from ebpipe.pipeline.run import Run, Steps, run_project
from ebpipe.warehouse.database import Warehouse

STEPS = ("ingest", "aggregate", "estimate", "validate", "publish")


def is_passing(_task: object, _run: object, state: State) -> bool:
    """Whether a fault may clear by itself, as a file in mid-write or a mount that is away does."""
    return isinstance(state.result(raise_on_failure=False), OSError)


def as_task(name: str) -> Callable[..., Any]:
    wrapped = task(
        getattr(Steps(), name),
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=2,
        retry_delay_seconds=[1, 5],
        retry_condition_fn=is_passing,
    )
    # Opaque, or Prefect would search every argument for futures.
    return lambda *arguments: wrapped(*map(opaque, arguments))


@flow(name="ebpipe", persist_result=False)
def pipeline(config: str, warehouse: str, command: str = "run") -> Run:
    steps = Steps(**{name: as_task(name) for name in STEPS})
    return run_project(load_project(Path(config)), Warehouse(Path(warehouse)), command, steps)
