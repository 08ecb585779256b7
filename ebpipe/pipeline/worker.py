"""What runs on a Dask worker: an analysis, which hands batches of its segments to the other workers.

Rows travel as Parquet in the warehouse's scratch folder. A worker needs that folder, and no Prefect server.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from distributed import worker_client

from ebpipe.analysis.fitting import fit_alone
from ebpipe.analysis.observations import Observations
from ebpipe.analysis.outputs import observation_columns, place
from ebpipe.analysis.result import Result
from ebpipe.analysis.spec import Spec
from ebpipe.core.arrays import Array, Columns
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit
from ebpipe.core.segments import Segments
from ebpipe.pipeline.analyse import Job, estimate
from ebpipe.pipeline.outcome import FAULTS, Outcome, failure
from ebpipe.pipeline.steps import Steps, run_job

MOST_BATCHES = 32
FEWEST_SEGMENTS = 4  # in a batch


@dataclass(frozen=True)
class Batch:
    """Neighbouring segments, whose rows are in a file."""

    segments: slice
    bounds: Array  # of their rows, among all the analysis's
    file: Path

    def read(self) -> Segments:
        rows = pl.read_parquet(self.file, glob=False, hive_partitioning=False)
        roles, terms = (
            {c.name[1:]: c.to_numpy(writable=True) for c in rows if c.name[0] == mark} for mark in "rc"
        )
        return Segments(roles, self.bounds - self.bounds[0], terms)


@dataclass(frozen=True, repr=False, eq=False)
class SpreadResult(Result):
    """A result whose rows' posteriors are worked out in batches."""

    batches: Sequence[Batch]

    @cached_property
    def columns(self) -> Columns:
        fits = [self.segment_fits[batch.segments] for batch in self.batches]
        parts = _on_workers(score_batch, self.spec, self.batches, fits)
        rows = (slice(batch.bounds[0], batch.bounds[-1]) for batch in self.batches)
        columns: Columns = {}
        place(columns, self.observations.segments.bounds[-1], zip(rows, parts, strict=True))
        return columns | self._ranks[0]


def analyse(job: Job) -> Outcome:
    require(
        job.warehouse.scratch.is_dir(),
        f"A Dask worker cannot see '{job.warehouse.root}'. Workers need the warehouse at that same path.",
    )
    try:
        return run_job(Steps(estimate=_estimate), job)
    except OSError:  # to be tried again
        raise
    except FAULTS as error:  # Dask would log it, with any cell that it quotes
        return failure(job.name, error)


def fit_batch(spec: Spec, batch: Batch) -> list[Fit]:
    segments = batch.read()
    return [fit_alone(spec, segments, segment) for segment in range(len(segments))]


def score_batch(spec: Spec, batch: Batch, fits: Sequence[Fit]) -> Columns:
    segments = batch.read()
    return observation_columns(spec, Observations(segments, [], segments.bounds[-1]), fits)


def _estimate(job: Job, observed: pl.DataFrame) -> Result:
    batches: list[Batch] = []

    def apart(spec: Spec, segments: Segments) -> list[Fit]:
        batches.extend(_write_batches(segments, job.warehouse.scratch))
        if not batches:
            return [fit_alone(spec, segments, segment) for segment in range(len(segments))]
        return [fit for part in _on_workers(fit_batch, spec, batches) for fit in part]

    result = estimate(job, observed, apart)
    batches = batches or _write_batches(result.observations.segments, job.warehouse.scratch)
    if batches and any(fit.model for fit in result.segment_fits):
        return SpreadResult(**vars(result), batches=batches)
    return result


def _write_batches(segments: Segments, folder: Path) -> list[Batch]:
    count = min(len(segments) // FEWEST_SEGMENTS, MOST_BATCHES)
    if count < 2 or "observed" in segments.roles:  # which is a table in itself
        return []
    roles = {f"r{role}": values for role, values in segments.roles.items()}
    rows = pl.DataFrame(roles | {f"c{term}": values for term, values in segments.covariates.items()})
    batches = []
    for first, end in pairwise(np.linspace(0, len(segments), count + 1).astype(int)):
        batch = Batch(slice(first, end), segments.bounds[first : end + 1], folder / os.urandom(8).hex())
        rows[batch.bounds[0] : batch.bounds[-1]].write_parquet(batch.file, compression="lz4")
        batches.append(batch)
    return batches


def _on_workers(function: Callable[..., Any], spec: Spec, *arguments: Sequence[Any]) -> list[Any]:
    with worker_client() as client:  # which frees this thread's place while it waits
        calls = [partial(function, spec, *row) for row in zip(*arguments, strict=True)]
        name = function.__name__
        return client.gather([client.submit(call, key=f"{name}-{os.urandom(8).hex()}") for call in calls])
