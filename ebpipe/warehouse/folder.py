"""The warehouse's folder, which may hold a user's own files too."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

DATABASE = "ebpipe.duckdb"
WORK = ".ebpipe-work"
REPORT_TITLE = b"<title>ebpipe report"


@dataclass(frozen=True)
class Warehouse:
    root: Path  # absolute

    @property
    def database(self) -> Path:
        return self.root / DATABASE

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def report(self) -> Path:
        """The first of its names that is not taken by a page of the user's."""
        path, number = self.reports / "report.html", 1
        while os.path.lexists(path) and REPORT_TITLE not in head(path):
            path, number = path.with_name(f"report-{number + 1}.html"), number + 1
        return path

    @property
    def work(self) -> Path:
        """The one folder that is ebpipe's alone. Elsewhere it deletes only files that it has a record of."""
        return self.root / WORK

    @property
    def scratch(self) -> Path:
        """For the holder of the lock, who alone can enter it. The next one clears it."""
        return self.work / "scratch"

    @property
    def retired(self) -> Path:
        return self.work / "retired"

    @property
    def sections(self) -> Path:
        """The parts of the report that have been drawn."""
        return self.work / "sections"

    @property
    def starts(self) -> Path:
        return self.work / "starts"


@contextmanager
def private_folder(path: Path) -> Iterator[Path]:
    """An empty folder in the working one, whatever a killed run left there. Hold the lock."""
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # another user's, who alone can empty it
        path.rename(path.with_name(f"{path.name}-{os.urandom(6).hex()}"))
    path.mkdir(0o700)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def head(path: Path) -> bytes:
    """Enough of a file to tell its kind; nothing of a folder, a pipe or a file that cannot be read."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return b""
    with path.open("rb") as file:
        return file.read(4096)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
