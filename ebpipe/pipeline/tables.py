"""Rows in the warehouse, as the steps hand them on."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from ebpipe.pipeline.provenance import file_hash
from ebpipe.warehouse.database import Warehouse
from ebpipe.warehouse.ledger import Records, locate


@dataclass(frozen=True)
class Table:
    """Parquet files of one layout, by their paths within the warehouse."""

    paths: list[str]
    input_hash: str
    records: Records = field(default_factory=dict)
    modified_at: float | None = None  # of the newest file that it comes from
    notes: Sequence[str] = ()  # the reader's
    lacking: Mapping[str, str] = field(default_factory=dict)  # a file that lacks it, by casefolded column

    def files(self, warehouse: Warehouse) -> list[Path]:
        return [locate(warehouse, path) for path in self.paths]

    def scan(self, warehouse: Warehouse) -> pl.LazyFrame:
        return scan(*self.files(warehouse))


def scan(*files: Path) -> pl.LazyFrame:
    return pl.scan_parquet(list(files), glob=False, hive_partitioning=False)


def draft_in(warehouse: Warehouse) -> Path:
    return warehouse.scratch / f"{os.urandom(8).hex()}.draft"


def name_by_content(warehouse: Warehouse, draft: Path) -> dict[str, Any]:
    content, size = file_hash(draft), draft.stat().st_size
    path = f"data/raw/{content[:32]}.parquet"
    if not locate(warehouse, path).exists():
        draft.replace(locate(warehouse, path))
    return {"sha256": content, "n_bytes": size, "path": path}


def newest(times: Iterable[float | None]) -> float | None:
    return max((time for time in times if time is not None), default=None)
