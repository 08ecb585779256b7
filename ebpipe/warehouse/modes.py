"""What is stored from an input is no more readable than the input."""

import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection

from ebpipe.files.replace import replacing


def restrict(path: Path, sources: Iterable[Path]) -> None:
    """Close `path` to its group, or to others, if they cannot read one of its sources. It opens nothing."""
    if not path.exists():
        return
    own = path.stat()
    mode = stat.S_IMODE(own.st_mode)
    for source in sources:
        with suppress(OSError):
            theirs = source.stat()
            is_public = theirs.st_mode & stat.S_IROTH
            if not is_public:
                mode &= ~stat.S_IRWXO
            if not (theirs.st_mode & stat.S_IRGRP and (is_public or theirs.st_gid == own.st_gid)):
                mode &= ~stat.S_IRWXG
    if mode != stat.S_IMODE(own.st_mode):
        with suppress(OSError):  # it is another user's, or this file system is read-only or has no modes
            path.chmod(mode)


@contextmanager
def replacing_from(path: Path, sources: Collection[Path]) -> Iterator[Path]:
    """A draft that replaces `path` whole. That keeps its mode, but is never more readable than `sources`."""
    with replacing(path) as draft:
        yield draft
        restrict(draft, sources)
        restrict(path, sources)  # whose mode the draft takes


def restrict_fits(connection: Connection, root: Path, which: str = "true") -> set[Path]:
    """Make the files of these fits no more readable than their inputs, and give those inputs."""
    rows = connection.execute(
        "select path, input_paths from history.files join history.analyses using (analysis, run_id) "
        f"where {which}"
    ).fetchall()
    for path, inputs in rows:
        restrict(root / path, (root / source for source in inputs))
    return {root / source for _, inputs in rows for source in inputs}


def restrict_format_1(connection: Connection, root: Path) -> set[Path]:
    """Format 1 gave every file the default mode. Go by the sources that remain, and give their copies."""
    loads = connection.execute("select path, source from history.loads").fetchall()
    for path, source in loads:
        restrict(root / path, [Path(source)] if source.startswith("/") else [])  # else it is R code
    for paths, parts in connection.execute("select paths, loaded_paths from history.datasets").fetchall():
        if paths != parts:
            restrict(root / paths[0], (root / part for part in parts))
    queried = connection.execute(
        "select input_paths[1], list(distinct path) from history.analyses join history.loads "
        "on query is not null and ebpipe_reads(null, query, loads.dataset) group by all"
    ).fetchall()
    for path, parts in queried:
        if path:  # else the query failed
            restrict(root / path, (root / part for part in parts))
    restrict_fits(connection, root)
    return {root / path for path, _ in loads}
