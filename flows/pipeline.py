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
from ebpipe.flows.tasks import as_task
from ebpipe.pipeline.project import Project, load_project
from ebpipe.pipeline.run import Run, Steps, log, run_project
from ebpipe.warehouse.database import Warehouse, check_usable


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
def project_flow(config: str, warehouse: str, command: str = "run") -> Run:
    """Ingest, aggregate, estimate, validate and publish the project that `config` describes."""
    project = load_project(Path(config))
    run = run_project(project, Warehouse(Path(warehouse)), command, steps_of(project))
    try:
        create_markdown_artifact(markdown(run), key="ebpipe-summary", description=f"Run {run.run_id}")
    except Exception as error:  # the results are published, with or without it
        log.warning("Prefect did not take the run's summary: %s", error)
    if run.failed:
        raise RunFailed(run)
    return run


def pipeline(config: str, warehouse: str, command: str = "run") -> Run:
    """Run the flow once, on a temporary server unless the user has one."""
    check_usable(Warehouse(Path(warehouse)))
    with leaving_no_process(), prefect_api():
        try:
            return project_flow(config, warehouse, command)
        except RunFailed as failed:
            return failed.run


def steps_of(project: Project) -> Steps:
    tasks: dict[str, Any] = {name: as_task(step, name) for name, step in vars(Steps()).items() if step}
    if cluster := project.operation.dask:
        require(find_spec("prefect_dask"), "dask needs prefect-dask: pip install '.[dask]' in a clone.")
        from ebpipe.flows.cluster import on_dask

        tasks["each"] = partial(on_dask, cluster)
    return Steps(**tasks)
