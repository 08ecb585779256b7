"""Replacing a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

PREFIX = ".ebpipe-draft-"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, in a private folder. On success it takes the place, and the mode, of `path`."""
    path = path.resolve()  # a link stays a link
    clear_abandoned(path.parent)
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=path.parent))
    try:
        with FileLock(folder / "lock"):
            (folder / "draft").mkdir()
            draft = folder / "draft" / path.name
            yield draft
            if path.exists():
                with suppress(PermissionError):  # only a member may give a file to a group
                    os.chown(draft, -1, path.stat().st_gid)
                shutil.copymode(path, draft)
            draft.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def clear_abandoned(parent: Path) -> None:
    """A writer makes `draft` once it holds the lock, so a free lock beside one means that it was killed."""
    for draft in parent.glob(f"{PREFIX}*/draft"):
        with suppress(OSError), FileLock(draft.with_name("lock"), timeout=0):
            shutil.rmtree(draft.parent)
