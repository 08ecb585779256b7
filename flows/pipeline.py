"""The flow: a project's run, with each step a Prefect task."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact

from ebpipe.core.errors import require
from ebpipe.flows.server import leaving_no_process, prefect_api
from ebpipe.flows.summary import markdown
from ebpipe.flows.tasks import as_task, unveiled, veiled
from ebpipe.pipeline.outcome import Run, log
from ebpipe.pipeline.project import Project
from ebpipe.pipeline.run import run_project
from ebpipe.pipeline.start import in_ledger, open_project
from ebpipe.pipeline.steps import Steps
from ebpipe.warehouse.database import Warehouse


class RunFailed(Exception):
    """Marks the flow run as failed. What did not fail has been published."""

    def __init__(self, run: Run) -> None:
        super().__init__("; ".join(f"{o.name}: {o.message}" for o in run.outcomes if o.is_failure))
        self.run = run

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return RuntimeError, (
            str(self),
        )  # Prefect stores a failure on disk, and needs none of the run's rows


@flow(name="ebpipe", persist_result=False)
def project_flow(config: str, warehouse: str, command: str = "run", accept: list[str] | None = None) -> Run:
    """Ingest, aggregate, estimate, validate and publish the project that `config` describes.

    `accept` names analyses to publish whatever the gate says.
    """
    run = _run(Path(config), Warehouse(Path(warehouse)), command, accept or [])
    try:
        create_markdown_artifact(markdown(run), key="ebpipe-summary", description=f"Run {run.run_id}")
    except Exception as error:  # the results are published, with or without it
        log.warning("Prefect did not take the run's summary: %s", error)
    if run.failed:
        raise RunFailed(run)
    return run


def pipeline(config: str, warehouse: str, command: str = "run", accept: list[str] | None = None) -> Run:
    """Run the flow once, on a temporary server unless the user has one."""
    with leaving_no_process(), prefect_api():
        try:
            return unveiled(lambda: project_flow(config, warehouse, command, accept))
        except RunFailed as failed:
            return failed.run


@veiled
def _run(config: Path, warehouse: Warehouse, command: str, accept: list[str]) -> Run:
    project = open_project(config, warehouse, command)
    with in_ledger(project, warehouse, command):
        return run_project(project, warehouse, command, steps_of(project), accept)


def steps_of(project: Project) -> Steps:
    tasks: dict[str, Any] = {name: as_task(step, name) for name, step in vars(Steps()).items() if step}
    if cluster := project.operation.dask:
        require(find_spec("prefect_dask"), "dask needs prefect-dask: pip install '.[dask]' in a clone.")
        from ebpipe.flows.cluster import on_dask

        tasks["workers"] = partial(on_dask, cluster)
    return Steps(**tasks)
