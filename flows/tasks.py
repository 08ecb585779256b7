"""Plain functions as Prefect tasks, which are tried again only after a fault that may clear by itself."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from prefect import Task, task
from prefect.cache_policies import NO_CACHE
from prefect.states import State
from prefect.utilities.annotations import opaque

from ebpipe.pipeline.outcome import FAULTS, storable

RETRY_DELAYS = [1.0, 5.0]  # seconds


class Failed(Exception):
    """What Prefect sees of an error, as it logs and stores the text, the causes and the object itself."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(str(storable(error)))
        self.error = error

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return RuntimeError, (str(self),)


def veiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, raising `Failed` in place of any error."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except FAULTS as error:
            failed = Failed(error)
        raise failed  # out here, so that the error is not its context

    return call


def unveiled(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Failed as failed:
        error = failed.error
    raise error


def is_passing(_task: object, _run: object, state: State) -> bool:
    """A file in mid-write, a full disk and a mount that is away are all OSErrors. Bad input never is."""
    failed = state.result(raise_on_failure=False)
    return isinstance(failed, Failed) and isinstance(failed.error, OSError)


def retrying(function: Callable[..., Any], name: str) -> Task[..., Any]:
    return task(
        name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=is_passing,
    )(veiled(function))


def as_task(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    wrapped = retrying(function, name)
    # Opaque, or Prefect would search every argument for futures.
    return lambda *arguments: unveiled(lambda: wrapped(*map(opaque, arguments)))
