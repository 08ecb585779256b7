"""Ingest: each source becomes a Parquet file named after its content, so nothing is loaded twice."""

import time
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import polars as pl

from ebpipe.core.errors import require
from ebpipe.files.read import combine, copy_to_parquet, find_files
from ebpipe.files.sources import parts_of
from ebpipe.pipeline.fetch import fetch, is_stream
from ebpipe.pipeline.project import Project
from ebpipe.pipeline.provenance import code_hash, file_hash, hash_of, now
from ebpipe.pipeline.tables import Table, draft_in, newest, scan
from ebpipe.warehouse.database import Warehouse
from ebpipe.warehouse.files import is_part_of_a_warehouse
from ebpipe.warehouse.ledger import Records, State, locate
from ebpipe.warehouse.modes import restrict

SETTLED_SECONDS = 2  # some file systems tell no shorter times apart

Load = dict[str, Any]  # a row of history.loads, with the `stamp` and `modified_at` of a file


class SourceChanged(OSError):
    """A file changed while it was being read. Worth another try."""


def ingest(warehouse: Warehouse, state: State, project: Project, name: str) -> Table:
    path = project.datasets[name].path
    if path and not is_stream(pattern := project.located(path)):
        loads = [_load_file(warehouse, state, project, name, s) for s in _sources(pattern)]
    else:
        loads = [fetch(warehouse, project, name)]
    loaded_paths = [load["path"] for load in loads]
    is_same = loaded_paths == state.loaded_paths.get(name)
    is_same = is_same and all((warehouse.root / path).exists() for path in state.datasets[name])
    paths = state.datasets[name] if is_same else _one_layout(warehouse, loaded_paths)
    if is_merged := paths != loaded_paths:
        restrict(locate(warehouse, paths[0]), [locate(warehouse, path) for path in loaded_paths])
    input_hash = loads[0]["sha256"] if len(loads) == 1 else hash_of(*(load["sha256"] for load in loads))

    records = dict(_load_records(warehouse, state, name, loads))
    if not is_same:
        row = {"dataset": name, "input_hash": input_hash, "paths": paths, "loaded_paths": loaded_paths}
        records["datasets"] = pl.DataFrame([row])
    return Table(
        paths,
        input_hash,
        records,
        newest(load.get("modified_at") for load in loads),
        _gathered_notes(loads),
        _lacking(warehouse, loads) if is_merged else {},
    )


def _source_name(path: Path, folder: Path) -> str:
    """A file as the ledger names it: from the project's folder or, if it lies outside, from its own."""
    return str(path.relative_to(folder) if path.is_relative_to(folder) else Path(path.parent.name, path.name))


def _sources(pattern: Path) -> list[Path]:
    """A glob that reaches into a warehouse must not take ebpipe's own copies for new rows."""
    found = [path for path in find_files(pattern) if path == pattern or not is_part_of_a_warehouse(path)]
    require(found, f"No file matches '{pattern.name}', but for a warehouse's own.")
    return found


def _load_file(warehouse: Warehouse, state: State, project: Project, name: str, source: Path) -> Load:
    stamp, parts = _stamp(source), parts_of(source)
    stats = [part.stat() for part in parts]
    is_settled = time.time() - max(max(stat.st_mtime, stat.st_ctime) for stat in stats) > SETTLED_SECONDS
    content = state.stamps.get(stamp) or _content_hash(source)
    options, (numbers, labels) = project.datasets[name].options, project.role_columns(name)
    key = hash_of(content, source.suffixes[-2:], astuple(options), numbers, labels, code_hash("files"))
    path, draft = f"data/raw/{key[:32]}.parquet", draft_in(warehouse)
    try:
        if path in state.notes and locate(warehouse, path).exists():
            remarks = state.notes[path]
        else:
            remarks = copy_to_parquet(source, draft, options, numbers=numbers, labels=labels)
    finally:  # also in place of a complaint about a file that was caught half written
        if _stamp(source) != stamp:
            raise SourceChanged(f"'{source.name}' changed while it was being read.")
    if draft.exists() and not locate(warehouse, path).exists():
        draft.replace(locate(warehouse, path))
    restrict(locate(warehouse, path), parts)
    return {
        "source": _source_name(source, project.folder),
        "sha256": content,
        "n_bytes": sum(stat.st_size for stat in stats),
        "path": path,
        "notes": remarks,
        "stamp": stamp if is_settled else "",
        "modified_at": max(stat.st_mtime for stat in stats),
    }


def _load_records(warehouse: Warehouse, state: State, name: str, loads: Sequence[Load]) -> Records:
    records = {}
    if new := [load for load in loads if (name, load["path"]) not in state.loaded]:
        rows = [scan(locate(warehouse, load["path"])).select(pl.len()).collect().item() for load in new]
        records["loads"] = (
            pl.DataFrame(new, schema_overrides={"notes": pl.List(pl.String)})
            .drop("stamp", "modified_at", strict=False)
            .with_columns(dataset=pl.lit(name), n_rows=pl.Series(rows), loaded_at=now())
        )
    if fresh := [load for load in loads if load.get("stamp") and load["stamp"] not in state.stamps]:
        records["stamps"] = pl.DataFrame(fresh, ["source", "stamp", "sha256"])
    return records


def _gathered_notes(loads: Sequence[Load]) -> list[str]:
    """Each note once. Under a glob, with the files that it is about."""
    about: dict[str, list[str]] = {}
    for load in loads:
        for note in load["notes"]:
            about.setdefault(note, []).append(load["source"])
    if len(loads) == 1:
        return list(about)
    return [
        f"{first}{f' and {len(rest):,} more' if rest else ''}: {note}"
        for note, (first, *rest) in about.items()
    ]


def _lacking(warehouse: Warehouse, loads: Sequence[Load]) -> dict[str, str]:
    columns = [
        (load["source"], set(map(str.casefold, scan(locate(warehouse, load["path"])).collect_schema())))
        for load in loads
    ]
    every = set().union(*(names for _, names in columns))
    return {column: source for source, names in reversed(columns) for column in every - names}


def _one_layout(warehouse: Warehouse, paths: list[str]) -> list[str]:
    """The same files or, where their columns differ, one file that holds them all."""
    parts = [scan(locate(warehouse, path)) for path in paths]
    if all(part.collect_schema() == parts[0].collect_schema() for part in parts[1:]):
        return paths
    path = f"data/raw/{hash_of(*paths)[:32]}.parquet"
    if not locate(warehouse, path).exists():
        combine(parts).sink_parquet(draft := draft_in(warehouse))
        draft.replace(locate(warehouse, path))
    return [path]


def _content_hash(source: Path) -> str:
    """A partition's folder names a column's value, so it counts as content."""
    if not source.is_dir():
        return file_hash(source)
    return hash_of([(str(part.relative_to(source)), file_hash(part)) for part in parts_of(source)])


def _stamp(source: Path) -> str:
    """What any write changes, even one that puts the size and the modification time back."""
    stats = {str(part): part.stat() for part in parts_of(source)}
    return hash_of({n: (s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for n, s in stats.items()})[:32]
