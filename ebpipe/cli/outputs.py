"""Where a command may write: never over its input, a warehouse or a file of another kind."""

import json
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import polars as pl

from ebpipe.core.errors import require
from ebpipe.files.replace import replacing
from ebpipe.files.sources import find_files, parts_of
from ebpipe.files.write import check_output, write_table
from ebpipe.pipeline.fetch import is_stream
from ebpipe.warehouse.files import is_part_of_a_warehouse
from ebpipe.warehouse.folder import head
from ebpipe.warehouse.modes import restrict

SIGNATURES = {".parquet": b"PAR1", ".xlsx": b"PK\x03\x04"}
STDIN = Path("/dev/stdin")
UTF_16 = (b"\xff\xfe", b"\xfe\xff")


def check_out(out: Path | None, source: str | Path) -> list[Path]:
    """Refuse a missing input, or an output that must not be written, before any work. Gives the inputs."""
    path = Path(source).expanduser()
    sources = [] if is_stream(path) else [part for found in find_files(source) for part in parts_of(found)]
    if out:
        check_output(out)
        overwrites = out.exists() and any(out.samefile(file) for file in sources or [STDIN] if file.exists())
        require(not overwrites, f"--out would overwrite the input '{out}'. Give it another name.")
        require(
            not _would_be_read(out, path),
            f"'{out}' would be read as input by the next '{source}'. Give --out another name or folder.",
        )
        _require_replaceable(out, _is_a_table(out), f"a {out.suffix} table")
    return sources


def write_rows(rows: pl.LazyFrame, path: Path, sources: Iterable[Path]) -> None:
    """A new file is no more readable than its sources. One that is replaced keeps its mode."""
    with replacing(path) as draft:
        write_table(rows, draft)
        restrict(draft, sources)


def check_json(path: Path) -> None:
    require(path.parent.is_dir(), f"Cannot write '{path}': there is no folder '{path.parent}'.")
    require(not path.is_dir(), f"Cannot write '{path}': it is a folder.")
    _require_replaceable(path, _holds_checks(path), "the JSON of an earlier `ebpipe validate`")


def write_json(text: str, path: Path, sources: Iterable[Path]) -> None:
    if path.exists() and not path.is_file():  # a pipe or a device
        path.write_text(text, encoding="utf-8")
        return
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
        restrict(draft, sources)


def _require_replaceable(path: Path, is_same_kind: bool, kind: str) -> None:
    require(not is_part_of_a_warehouse(path), f"'{path}' is part of a warehouse. Give another name.")
    is_empty = not (path.is_file() and path.stat().st_size)
    require(is_empty or is_same_kind, f"'{path}' is not {kind}, and was left as it is. Give another name.")


def _is_a_table(path: Path) -> bool:
    start = head(path)
    if signature := SIGNATURES.get(path.suffix.lower()):
        return start.startswith(signature)
    return start.startswith(UTF_16) or b"\0" not in start


def _holds_checks(path: Path) -> bool:
    try:
        return head(path).lstrip()[:1] == b"[" and all(
            {"analysis", "quantity"} <= row.keys() for row in json.loads(path.read_bytes())
        )
    except (ValueError, AttributeError):
        return False


def _would_be_read(out: Path, source: Path) -> bool:
    if source.exists():  # a file, or a folder of partitions
        return source.resolve() in out.resolve().parents
    root = next(parent for parent in source.parents if parent.is_dir())
    target = out.parent.resolve() / out.name
    is_below = target.is_relative_to(root.resolve())
    return is_below and _matches(target.relative_to(root.resolve()).parts, source.relative_to(root).parts)


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    if not (names and pattern):
        return not (names or pattern)
    if pattern[0] == "**":
        return len(pattern) == 1 or _matches(names, pattern[1:]) or _matches(names[1:], pattern)
    return fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])
