"""Sources that must be read in full to tell whether they have changed: a database, R code, or a pipe."""

from pathlib import Path
from typing import Any

import polars as pl

from ebpipe.files.databases import copy_from_database, shown
from ebpipe.files.options import ReadOptions
from ebpipe.files.read import copy_to_parquet, spooled
from ebpipe.pipeline.project import Project
from ebpipe.pipeline.tables import draft_in, name_by_content, newest, scan
from ebpipe.validation.datasets import save_rds
from ebpipe.warehouse.database import Warehouse
from ebpipe.warehouse.ledger import locate
from ebpipe.warehouse.modes import restrict


def is_stream(path: Path) -> bool:
    return str(path) in ("-", "/dev/stdin") or path.is_fifo()


def fetch(warehouse: Warehouse, project: Project, name: str) -> dict[str, Any]:
    """A row of history.loads, with a database file's `modified_at`."""
    dataset, draft = project.datasets[name], draft_in(warehouse)
    numbers, labels = project.role_columns(name)
    (folder := draft.with_suffix("")).mkdir()  # the reader's messages give a file's name
    files, notes = [], []

    def read(source: Path) -> list[str]:
        return copy_to_parquet(source, draft, dataset.options, numbers=numbers, labels=labels)

    if database := dataset.database:
        source, file = shown(database), project.located(database)
        copy_from_database(
            database,
            draft,
            table=dataset.table,
            query=dataset.query,
            folder=project.folder,
            timezone=project.operation.timezone,
            timeout=dataset.timeout,
        )
        texts = {
            column.casefold() for column, kind in scan(draft).collect_schema().items() if kind == pl.String
        }
        if dataset.options != ReadOptions() or texts.intersection(map(str.casefold, numbers)):
            notes = read(draft.rename(folder / "the data set.parquet"))
        # What was last written may be in the log alone.
        files = [path for end in ("", "-wal", ".wal") if (path := Path(f"{file}{end}")).is_file()]
    elif dataset.r:
        source = dataset.r
        save_rds(dataset.r, project.folder, saved := folder / "the data set.rds")
        notes = read(saved)
    else:
        with spooled(project.located(str(dataset.path))) as copy:
            source, notes = Path(copy).name, read(Path(copy))
    load = name_by_content(warehouse, draft)
    restrict(locate(warehouse, load["path"]), files or filter(None, [project.config]))
    modified_at = newest(stat.st_mtime for stat in map(Path.stat, files) if stat.st_size)
    return load | {"source": source, "notes": notes, "modified_at": modified_at}
