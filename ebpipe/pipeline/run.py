"""A run: every data set, then every analysis, then one publication."""

import json
import logging
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from ebpipe.analysis.result import Result
from ebpipe.core.errors import InputError
from ebpipe.pipeline import analyse
from ebpipe.pipeline.analyse import Job, Outcome
from ebpipe.pipeline.ingest import Table, ingest, run_query
from ebpipe.pipeline.project import Analysis, Project
from ebpipe.pipeline.provenance import now, versions
from ebpipe.validation.bridge import r_available
from ebpipe.warehouse import ledger
from ebpipe.warehouse.database import Warehouse, locked

log = logging.getLogger("ebpipe")


def write_report(warehouse: Warehouse) -> Path:
    from ebpipe.report import page  # here, as it loads the plotting library

    return page.write_report(warehouse)


@dataclass(frozen=True)
class Steps:
    """The steps as plain functions. The flow swaps each for a Prefect task."""

    ingest: Callable[..., Table] = ingest
    query: Callable[..., Table] = run_query
    aggregate: Callable[[Job], pl.DataFrame] = analyse.aggregate
    estimate: Callable[[Job, pl.DataFrame], Result] = analyse.estimate
    validate: Callable[[Job, Result], pl.DataFrame] = analyse.validate
    stage: Callable[[Job, Result, pl.DataFrame], Outcome] = analyse.stage
    publish: Callable[..., None] = ledger.publish
    report: Callable[[Warehouse], Path] = write_report
    each: Callable[[Sequence[Job]], Iterable[Outcome]] | None = None  # runs the jobs elsewhere


@dataclass(frozen=True)
class Run:
    run_id: int
    outcomes: Sequence[Outcome]
    report: Path | None = None

    @property
    def failed(self) -> bool:
        return any(outcome.is_failure for outcome in self.outcomes)


def run_project(project: Project, warehouse: Warehouse, command: str, steps: Steps | None = None) -> Run:
    """Run a project once. One failing analysis does not stop the others."""
    steps = steps or Steps()
    with locked(warehouse):
        started = now()
        state = ledger.read_state(warehouse)
        project = _spelled_as_stored(project, state)
        with ledger.clean_scratch(warehouse):
            sources = {name: _ingest(steps, project, warehouse, state, name) for name in project.datasets}
            plans = {
                name: _plan(steps, project, warehouse, state, sources, name) for name in project.analyses
            }
            jobs = [plan for plan in plans.values() if isinstance(plan, Job)]
            here = (outcome_of(job, partial(run_job, steps, job)) for job in jobs)
            done = steps.each(jobs) if steps.each and jobs else here
            fitted = {outcome.name: outcome for outcome in done}
            run = Run(state.run_id, [fitted[n] if isinstance(p, Job) else p for n, p in plans.items()])
            # A one-off fit that fails leaves no trace. A project's failures are history that `status` shows.
            if command == "fit" and run.outcomes[0].kind == "failed":
                return run
            records = [source.records for source in sources.values() if isinstance(source, Table)]
            records += [_records(project.analyses[o.name], plans[o.name], o) for o in run.outcomes]
            steps.publish(warehouse, run.run_id, [*records, _run_record(run, command, started)])
        if command == "fit" and not project.operation.validate:
            return run
        return replace(run, report=_report(steps, warehouse, state, run))


def run_job(steps: Steps, job: Job) -> Outcome:
    log.info("Fitting %s", job.name)
    started = time.perf_counter()
    result = steps.estimate(job, steps.aggregate(job))
    log.info("Checking %s", job.name)
    checks = steps.validate(job, result)
    log.info("Storing %s", job.name)
    outcome = steps.stage(job, result, checks)
    return replace(outcome, details=outcome.details | {"seconds": time.perf_counter() - started})


def outcome_of(job: Job, work: Callable[[], Outcome]) -> Outcome:
    try:
        return work()
    except (Exception, pl.exceptions.PanicException) as error:
        return failure(job.name, error)


def failure(name: str, error: BaseException) -> Outcome:
    log.debug("%s failed", name, exc_info=error)
    expected = isinstance(error, InputError | OSError)
    message = str(error) if expected else f"{type(error).__name__}: {error}"
    return Outcome(name, "failed", message, bad_input=isinstance(error, InputError))


def _ingest(
    steps: Steps, project: Project, warehouse: Warehouse, state: ledger.State, name: str
) -> Table | Outcome:
    dataset = project.datasets[name]
    if dataset.r and not r_available():
        return Outcome(name, "skipped", "Its data come from R, which is not installed.")
    log.info("Loading %s", name)
    try:
        return steps.ingest(warehouse, state, name, dataset, project.folder)
    except Exception as error:
        return failure(name, error)


def _plan(
    steps: Steps,
    project: Project,
    warehouse: Warehouse,
    state: ledger.State,
    sources: Mapping[str, Table | Outcome],
    name: str,
) -> Job | Outcome:
    """The job that an analysis needs, or why it needs or gets none."""
    analysis = project.analyses[name]
    query = analysis.query or ""
    text = query.replace('""', '"')
    named = [n for n in sources if re.search(rf'raw"?\s*\.\s*"?{re.escape(n)}(?!\w)', text, re.IGNORECASE)]
    for needed in [analysis.dataset] if analysis.dataset else named:
        if isinstance(source := sources[needed], Outcome):
            return replace(source, name=name)
    tables = {dataset: source for dataset, source in sources.items() if isinstance(source, Table)}
    try:
        paths = {dataset: table.paths for dataset, table in tables.items()}
        table = tables.get(analysis.dataset or "") or steps.query(warehouse, query, paths, project.folder)
    except Exception as error:
        return failure(name, error)
    job = Job(warehouse, state.run_id, name, analysis, replace(table, records={}), project.operation)
    return Outcome(name, "unchanged") if job.fingerprint == state.fingerprints.get(name) else job


def _records(analysis: Analysis, plan: Job | Outcome, outcome: Outcome) -> ledger.Records:
    row: dict[str, Any] = {
        "analysis": outcome.name,
        "outcome": outcome.kind,
        "message": outcome.message,
        "dataset": analysis.dataset,
        "query": analysis.query,
        "method": analysis.spec.method.name,
        "arguments": json.dumps(analysis.spec.arguments),
        "seed": analysis.spec.settings.seed,
        "input_hash": plan.table.input_hash if isinstance(plan, Job) else None,
        "input_paths": plan.table.paths if isinstance(plan, Job) else None,
    }
    return {**outcome.records, "analyses": pl.DataFrame([row | outcome.details])}


def _run_record(run: Run, command: str, started: object) -> ledger.Records:
    checks = [outcome.records["validations"] for outcome in run.outcomes if "validations" in outcome.records]
    row = {
        "command": command,
        "status": "failed" if run.failed else "ok",
        "started_at": started,
        "finished_at": now(),
    }
    return {
        "runs": pl.DataFrame([row | versions(v for frame in checks for v in frame["versions"].drop_nulls())])
    }


def _report(steps: Steps, warehouse: Warehouse, state: ledger.State, run: Run) -> Path | None:
    existing = warehouse.reports / "report.html"
    is_quiet = all(outcome.kind in ("unchanged", "skipped") for outcome in run.outcomes)
    if is_quiet and existing.exists() and existing.stat().st_mtime >= state.quiet_since:
        return existing
    log.info("Writing the report")
    try:
        return steps.report(warehouse)
    except Exception as error:  # the results are published, with or without it
        log.warning("The report could not be written: %s", error)
        log.debug("The report failed", exc_info=error)
        return None


def _spelled_as_stored(project: Project, state: ledger.State) -> Project:
    """SQL ignores case, so `Claims` goes on with the history of `claims`."""

    def spelled(name: str, stored: Iterable[str]) -> str:
        return next((known for known in stored if known.casefold() == name.casefold()), name)

    return replace(
        project,
        datasets={spelled(name, state.datasets): dataset for name, dataset in project.datasets.items()},
        analyses={
            spelled(name, state.analyses): replace(
                a, dataset=a.dataset and spelled(a.dataset, state.datasets)
            )
            for name, a in project.analyses.items()
        },
    )
