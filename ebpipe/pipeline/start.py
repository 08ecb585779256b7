"""The start of a run, from which on it reaches the ledger however it ends."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path

from ebpipe.core.errors import InputError
from ebpipe.pipeline.project import Project, load_project
from ebpipe.pipeline.provenance import hash_of, now
from ebpipe.warehouse import ledger
from ebpipe.warehouse.database import Warehouse

_started_at: ContextVar[datetime | None] = ContextVar("started_at", default=None)


@contextmanager
def in_ledger(project: Project, warehouse: Warehouse, command: str) -> Iterator[datetime]:
    """Give the time of the start. The command, the flow and the run each enter this; the outermost counts."""
    is_one_off = command == "fit"
    if (outer := _started_at.get()) or (is_one_off and not warehouse.database.exists()):
        yield outer or now()  # a first `fit` that fails makes no warehouse
        return
    # A one-off that fails says nothing about the published fit of that name.
    methods = {} if is_one_off else {name: a.spec.method.name for name, a in project.analyses.items()}
    with ledger.started(warehouse, command, methods, project_key(project.config, warehouse)) as started_at:
        token = _started_at.set(started_at)
        try:
            yield started_at
        finally:
            _started_at.reset(token)


def open_project(config: Path, warehouse: Warehouse, command: str) -> Project:
    """A mistake in the file ends the run, and a warehouse that is there records that."""
    try:
        return load_project(config)
    except InputError:
        if not (warehouse.database.exists() and (config.exists() or command == "serve")):
            raise
        with ledger.started(warehouse, command, {}, project_key(config, warehouse)):
            raise


def project_key(config: Path | None, warehouse: Warehouse) -> str | None:
    """What tells one ebpipe.toml from another, also after both it and the warehouse have moved."""
    return hash_of(os.path.relpath(config.resolve(), warehouse.root))[:16] if config else None
