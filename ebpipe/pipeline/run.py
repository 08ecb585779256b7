"""A run: every data set, then every analysis after those that it reads, then one publication."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

import polars as pl

from ebpipe.core.errors import unknown
from ebpipe.pipeline.analyse import Job
from ebpipe.pipeline.outcome import Outcome, Run, attempt, log
from ebpipe.pipeline.plan import Planner
from ebpipe.pipeline.project import Project
from ebpipe.pipeline.provenance import now, versions
from ebpipe.pipeline.start import in_ledger, project_key
from ebpipe.pipeline.steps import Each, Steps, run_job
from ebpipe.pipeline.tables import Table
from ebpipe.validation.bridge import r_available
from ebpipe.warehouse import ledger
from ebpipe.warehouse.database import Warehouse, locked, reading
from ebpipe.warehouse.modes import restrict


def run_project(
    project: Project,
    warehouse: Warehouse,
    command: str,
    steps: Steps | None = None,
    accept: Collection[str] = (),
) -> Run:
    """Run a project once. One failing analysis does not stop the others. `accept` overrules the gate."""
    steps = steps or Steps()
    with in_ledger(project, warehouse, command) as started_at, locked(warehouse):
        state = ledger.read_state(warehouse)
        project = _spelled_as_stored(project, state)
        accepted = analyses_named(project, accept)
        with ledger.clean_scratch(warehouse):
            sources = {name: _ingest(steps, project, warehouse, state, name) for name in project.datasets}
            tables = {name: source for name, source in sources.items() if isinstance(source, Table)}
            outcomes, jobs = _analyse(Planner(steps, project, warehouse, state, sources, accepted))
            run = Run(state.run_id, outcomes, {name: table.notes for name, table in tables.items()})
            row = _run_row(run, command, started_at) | {"project": project_key(project.config, warehouse)}
            if command == "fit" and outcomes[0].kind == "failed":  # `status` keeps the fit of that name
                if warehouse.database.exists():
                    row["message"] = f"The fit of '{outcomes[0].name}' failed: {outcomes[0].message}"
                    steps.publish(warehouse, run.run_id, [{"runs": pl.DataFrame([row])}])
                return run
            records = [table.records for table in tables.values()]
            records += [_records(project, jobs.get(outcome.name), outcome) for outcome in outcomes]
            steps.publish(warehouse, run.run_id, [*records, {"runs": pl.DataFrame([row])}])
        if command == "fit" and not project.operation.validate:
            return run
        return replace(run, report=_report(steps, warehouse, state, run))


def analyses_named(project: Project, names: Iterable[str]) -> list[str]:
    spelled = [_spelled(name, project.analyses) for name in names]
    for name in set(spelled) - project.analyses.keys():
        raise unknown("analysis", name, project.analyses)
    return spelled


def _ingest(
    steps: Steps, project: Project, warehouse: Warehouse, state: ledger.State, name: str
) -> Table | Outcome:
    if project.datasets[name].r and not r_available():
        return Outcome(name, "skipped", "Its data come from R, which is not installed.")
    log.info("Loading %s", name)
    return attempt(name, partial(steps.ingest, warehouse, state, project, name))


def _analyse(planner: Planner) -> tuple[list[Outcome], dict[str, Job]]:
    project = planner.project
    read = {other for name in project.analyses for other in project.upstream_of(name)}
    outcomes: dict[str, Outcome] = {}
    jobs: dict[str, Job] = {}
    results: dict[str, Table | Outcome] = {}

    def plan(name: str) -> Outcome | None:
        if isinstance(job := planner.job(name, results), Outcome):
            return job
        jobs[name] = job
        return planner.without_fitting(job)

    with _workers(planner.steps) as each:
        for wave in project.waves():
            outcomes |= {name: outcome for name in wave if (outcome := attempt(name, partial(plan, name)))}
            if due := [jobs[name] for name in wave if name not in outcomes]:
                outcomes |= {outcome.name: outcome for outcome in each(due)}
            for name in read.intersection(wave):
                is_good = outcomes[name].kind in ("published", "unchanged")
                results[name] = _results(jobs[name], outcomes[name]) if is_good else outcomes[name]
    return [outcomes[name] for name in project.analyses], jobs


@contextmanager
def _workers(steps: Steps) -> Iterator[Each]:
    """A cluster starts when a job first needs it. If it cannot, each job fails with the reason."""
    with ExitStack() as stack:

        @cache
        def cluster() -> Each | Outcome | None:
            start = steps.workers
            return attempt("Dask", lambda: stack.enter_context(start())) if start else None

        def each(jobs: Sequence[Job]) -> Iterable[Outcome]:
            if isinstance(there := cluster(), Outcome):
                message = f"Dask could not be reached: {there.message}"
                return [replace(there, name=job.name, message=message) for job in jobs]
            return there(jobs) if there else [attempt(job.name, partial(run_job, steps, job)) for job in jobs]

        yield each


def _results(job: Job, outcome: Outcome) -> Table:
    """This run's or, where nothing has changed, the published ones."""
    if outcome.kind == "published":
        paths = outcome.records["files"].filter(kind="results")["path"].to_list()
    else:
        query = "select path from history.files semi join main.analyses using (analysis, run_id) "
        with reading(job.warehouse) as connection:
            found = connection.execute(f"{query} where kind = 'results' and analysis = ?", [job.name])
            paths = [path for (path,) in found.fetchall()]
    results = Table(paths, job.table.input_hash, modified_at=job.table.modified_at)
    restrict(
        results.files(job.warehouse)[0], job.table.files(job.warehouse)
    )  # now, as a query copies its mode
    return results


def _records(project: Project, job: Job | None, outcome: Outcome) -> ledger.Records:
    analysis = project.analyses[outcome.name]
    table = job.table if job and outcome.kind != "unchanged" else None
    row: dict[str, Any] = {
        "analysis": outcome.name,
        "outcome": outcome.kind,
        "message": outcome.message,
        "dataset": analysis.dataset,
        "query": job.query if job else analysis.query,
        "method": analysis.spec.method.name,
        "arguments": json.dumps(analysis.spec.arguments),
        "seed": analysis.spec.settings.seed,
        "input_hash": table and table.input_hash,
        "input_paths": table and table.paths,
    }
    return {**outcome.records, "analyses": pl.DataFrame([row | outcome.details])}


def _run_row(run: Run, command: str, started_at: datetime) -> dict[str, Any]:
    checks = [outcome.records["validations"] for outcome in run.outcomes if "validations" in outcome.records]
    row = {
        "command": command,
        "status": "failed" if run.failed else "ok",
        "started_at": started_at,
        "finished_at": now(),
    }
    return row | versions(v for frame in checks for v in frame["versions"].drop_nulls())


def _report(steps: Steps, warehouse: Warehouse, state: ledger.State, run: Run) -> Path | None:
    existing = warehouse.report
    is_quiet = all(outcome.kind in ("unchanged", "skipped") for outcome in run.outcomes)
    if is_quiet and existing.exists() and existing.stat().st_mtime >= state.quiet_since:
        return existing
    log.info("Writing the report")
    written = attempt("The report", partial(steps.report, warehouse))
    if isinstance(written, Outcome):  # the results are published, with or without it
        log.warning("The report could not be written: %s", written.message)
        return None
    return written


def _spelled(name: str, known: Iterable[str]) -> str:
    return next((spelling for spelling in known if spelling.casefold() == name.casefold()), name)


def _spelled_as_stored(project: Project, state: ledger.State) -> Project:
    """SQL ignores case, so `Claims` goes on with the history of `claims`."""
    return replace(
        project,
        datasets={_spelled(name, state.datasets): dataset for name, dataset in project.datasets.items()},
        analyses={
            _spelled(name, state.analyses): replace(
                a, dataset=a.dataset and _spelled(a.dataset, state.datasets)
            )
            for name, a in project.analyses.items()
        },
    )
