"""From what a user names, to files."""

import glob
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from ebpipe.core.errors import InputError


def find_files(pattern: str | Path) -> list[Path]:
    """The file or folder of Parquet partitions of this name; or else the files that it matches, sorted."""
    path = Path(pattern).expanduser()
    if path.is_file() or (path.is_dir() and parts_of(path)):
        return [path]
    shown = path.name if path.is_absolute() else path  # a message is stored, so it gives no absolute path
    excerpt = str(path) if path.is_absolute() else None
    if path.is_dir():
        advice = f"Name a file, or a glob such as '{Path(shown, '*.csv')}'."
        raise InputError(f"'{shown}' is a folder, and not one of Parquet files. {advice}", excerpt)
    # Folders that exist are taken as written, even with brackets in their names.
    root = next(parent for parent in path.parents if parent.is_dir())
    matches = (root / name for name in glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True))  # noqa: PTH207
    files = sorted(match for match in matches if match.is_file() and not match.name.startswith("~$"))
    if not files:
        raise InputError(f"No file matches '{shown}'.", excerpt)
    return files


def parts_of(source: Path) -> list[Path]:
    """A file itself; or a folder's files, if all are Parquet but for hidden ones and such as _SUCCESS."""
    if not source.is_dir():
        return [source]
    parts = []
    for path in source.rglob("*"):
        if path.is_file() and not any(name[0] in "._" for name in path.relative_to(source).parts):
            if path.suffix.lower() not in (".parquet", ".pq", ".parq"):
                return []
            parts.append(path)
    return sorted(parts)


@contextmanager
def spooled(source: str | Path) -> Iterator[str | Path]:
    """A private file with what "-" or a pipe gives, as they can be read only once; or the source itself."""
    path, is_stdin = Path(source), str(source) in ("-", "/dev/stdin")
    if not is_stdin and not path.is_fifo():
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="ebpipe-") as folder:
        copy = Path(folder) / ("stdin" if is_stdin else path.name)
        copy.touch(0o600)
        with (
            nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as stream,
            copy.open("wb") as file,
        ):
            shutil.copyfileobj(stream, file)
        yield copy
