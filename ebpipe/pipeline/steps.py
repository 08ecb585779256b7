"""The steps of a run as plain functions, and their order within one analysis."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from ebpipe.analysis.observations import covariates_of, observe, require_sound
from ebpipe.analysis.result import Result
from ebpipe.core.errors import InputError
from ebpipe.pipeline import analyse
from ebpipe.pipeline.analyse import Job
from ebpipe.pipeline.gate import reasons_to_hold
from ebpipe.pipeline.ingest import ingest
from ebpipe.pipeline.outcome import Outcome, log
from ebpipe.pipeline.queries import run_query
from ebpipe.pipeline.tables import Table
from ebpipe.validation.validate import unchecked
from ebpipe.warehouse import ledger
from ebpipe.warehouse.database import Warehouse

Each = Callable[[Sequence[Job]], Iterable[Outcome]]


def write_report(warehouse: Warehouse) -> Path:
    from ebpipe.report import page  # here, as it loads the plotting library

    return page.write_report(warehouse)


@dataclass(frozen=True)
class Steps:
    """The flow swaps each for a Prefect task."""

    ingest: Callable[..., Table] = ingest
    query: Callable[..., Table] = run_query
    aggregate: Callable[[Job], pl.DataFrame] = analyse.aggregate
    estimate: Callable[[Job, pl.DataFrame], Result] = analyse.estimate
    gate: Callable[..., list[str]] = reasons_to_hold
    validate: Callable[[Job, Result], pl.DataFrame] = analyse.validate
    stage: Callable[[Job, Result, pl.DataFrame], Outcome] = analyse.stage
    publish: Callable[..., None] = ledger.publish
    report: Callable[[Warehouse], Path] = write_report
    workers: Callable[[], AbstractContextManager[Each]] | None = None  # to run the jobs elsewhere


def run_job(steps: Steps, job: Job) -> Outcome:
    log.info("Fitting %s", job.name)
    started = time.perf_counter()
    observed = steps.aggregate(job)
    try:
        result = steps.estimate(job, observed)
    except InputError as error:
        if job.is_accepted or not (lost := _reasons_without_a_fit(steps, job, observed)):
            raise
        return Outcome(job.name, "held", " ".join([*lost, f"Nor can it be fitted: {error}"]))
    reasons = " ".join(steps.gate(job, result.observations, result))
    is_held = bool(reasons) and not job.is_accepted
    log.info("Checking %s", job.name)
    checks = unchecked(result, "The fit was held.") if is_held else steps.validate(job, result)
    log.info("Storing %s", job.name)
    outcome = steps.stage(job, result, checks)
    details = outcome.details | {"seconds": time.perf_counter() - started}
    if is_held:
        return replace(outcome, kind="held", message=reasons, details=details)
    if reasons and outcome.kind == "published":
        return replace(
            outcome, message=f"Accepted past the gate. {reasons}", details=details | {"accepted": True}
        )
    return replace(outcome, details=details)


def _reasons_without_a_fit(steps: Steps, job: Job, observed: pl.DataFrame) -> list[str]:
    """A method may refuse a table that has lost its rows, and the loss is then the news. Bad rows raise."""
    if not job.analysis.expect:
        return []
    spec = job.spec
    observations = observe(observed, spec, covariates_of(observed, spec))
    require_sound(observations, observed, spec)
    return steps.gate(job, observations, None)
