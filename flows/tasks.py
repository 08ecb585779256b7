"""Plain functions as Prefect tasks, which are tried again only after a fault that may clear by itself."""

from collections.abc import Callable
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.states import State
from prefect.utilities.annotations import opaque

RETRY_DELAYS = [1.0, 5.0]  # seconds


def is_passing(_task: object, _run: object, state: State) -> bool:
    """A file in mid-write, a full disk and a mount that is away are all OSErrors. Bad input never is."""
    return isinstance(state.result(raise_on_failure=False), OSError)


def retrying(function: Callable[..., Any], name: str) -> Task[..., Any]:
    return task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=is_passing,
    )(function)


def as_task(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    wrapped = retrying(function, name)
    # Opaque, or Prefect would search every argument for futures.
    return lambda *arguments: wrapped(*map(opaque, arguments))
