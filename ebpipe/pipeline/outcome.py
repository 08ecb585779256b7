"""What becomes of an analysis and of a run, in words that are safe to store."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import polars as pl

from ebpipe.core.errors import InputError
from ebpipe.warehouse.ledger import Records

log = logging.getLogger("ebpipe")

Kind = Literal["published", "unchanged", "held", "rejected", "failed", "skipped"]
T = TypeVar("T")
FAULTS = (Exception, pl.exceptions.PanicException)  # a panic is no Exception


@dataclass(frozen=True)
class Outcome:
    """A fit that the gate holds, or that R rejects, is kept in history and is not published."""

    name: str
    kind: Kind
    message: str | None = None
    details: dict[str, Any] = field(default_factory=dict)  # more columns of history.analyses
    records: Records = field(default_factory=dict)
    bad_input: bool = False
    upstream: str | None = None  # the analysis whose outcome this one takes
    excerpt: str | None = field(default=None, repr=False)  # for the terminal alone

    @property
    def is_failure(self) -> bool:
        return self.kind in ("failed", "rejected", "held")

    @property
    def error(self) -> Exception:
        return (InputError if self.bad_input else StepError)(str(self.message), self.excerpt)


@dataclass(frozen=True)
class Run:
    run_id: int
    outcomes: Sequence[Outcome]
    notes: Mapping[str, Sequence[str]]  # the reader's, by data set
    report: Path | None = None

    @property
    def failed(self) -> bool:
        return any(outcome.is_failure for outcome in self.outcomes)


class StepError(RuntimeError):
    """A failure that is not the input's fault. As in `InputError`, only the `excerpt` may quote the data."""

    def __init__(self, message: str, excerpt: str | None = None) -> None:
        super().__init__(message)
        self.excerpt = excerpt


def storable(error: BaseException) -> Exception:
    """A like error whose text may be stored, and which has no cause and no traceback."""
    excerpt = getattr(error, "excerpt", None)
    if isinstance(error, InputError):
        return InputError(str(error), excerpt)
    if isinstance(error, StepError):
        return StepError(str(error), excerpt)
    if isinstance(error, OSError):
        named = error.filename and OSError(error.errno, error.strerror, Path(str(error.filename)).name)
        return OSError(str(named or error))
    kind = type(error).__name__  # a library's own text may quote any cell
    return StepError(f"An unexpected {kind}; run with --debug to see where.", str(error))


def attempt(name: str, work: Callable[[], T]) -> T | Outcome:
    """What the work gives, or its failure: one that fails does not stop the others."""
    try:
        return work()
    except FAULTS as error:
        return failure(name, error)


def failure(name: str, error: BaseException) -> Outcome:
    log.debug("%s failed", name, exc_info=error)
    safe = storable(error)
    excerpt = getattr(safe, "excerpt", None)
    return Outcome(name, "failed", str(safe), bad_input=isinstance(safe, InputError), excerpt=excerpt)
