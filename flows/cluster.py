"""Analyses on Dask. Each is a Prefect task here and the work is there, so workers need no Prefect server."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from distributed.exceptions import WorkerStartTimeoutError
from prefect.utilities.annotations import opaque
from prefect_dask import DaskTaskRunner

from ebpipe.core.machine import thread_count
from ebpipe.flows.server import HOST
from ebpipe.flows.tasks import retrying, unveiled
from ebpipe.pipeline import worker
from ebpipe.pipeline.analyse import Job
from ebpipe.pipeline.outcome import Outcome, StepError, attempt
from ebpipe.pipeline.steps import Each

WAIT_SECONDS, POLL_SECONDS = 300, 1
LOCAL = {
    "host": HOST,
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": f"{HOST}:0"},  # it serves health checks even with no dashboard
    "n_workers": thread_count(),
    "threads_per_worker": 1,
    "memory_limit": 0,  # one large analysis may need more than a worker's even share
    "silence_logs": logging.ERROR,
}


@contextmanager
def on_dask(cluster: str) -> Iterator[Each]:
    """What runs jobs on a "local" cluster, or on the scheduler at an address."""
    runner = DaskTaskRunner(cluster_kwargs=LOCAL) if cluster == "local" else DaskTaskRunner(address=cluster)
    with runner:
        client = runner.client

        def analyse(job: Job) -> Outcome:
            future = client.submit(worker.analyse, job, key=f"analyse-{os.urandom(8).hex()}")
            while not future.done():  # Dask itself would wait for ever, holding up every later run
                try:
                    client.wait_for_workers(1, timeout=WAIT_SECONDS)
                except WorkerStartTimeoutError:
                    raise StepError(f"Dask has had no worker for {WAIT_SECONDS} s.") from None
                with suppress(TimeoutError):
                    future.exception(timeout=POLL_SECONDS)
            outcome = future.result()
            if outcome.kind == "failed":  # so that the task fails too
                raise outcome.error
            return outcome

        def each(jobs: Sequence[Job]) -> list[Outcome]:
            futures = [retrying(analyse, "analyse").submit(opaque(job)) for job in jobs]
            pairs = zip(jobs, futures, strict=True)
            return [attempt(job.name, partial(unveiled, future.result)) for job, future in pairs]

        yield each
