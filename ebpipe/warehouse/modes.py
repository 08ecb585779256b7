"""What is stored from an input is no more readable than the input."""

import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def restrict(path: Path, sources: Iterable[Path]) -> None:
    """Close `path` to its group, or to others, if they cannot read one of its sources. It opens nothing."""
    own = path.stat()
    mode = stat.S_IMODE(own.st_mode)
    for source in sources:
        with suppress(FileNotFoundError):
            theirs = source.stat()
            is_public = theirs.st_mode & stat.S_IROTH
            if not is_public:
                mode &= ~stat.S_IRWXO
            if not (theirs.st_mode & stat.S_IRGRP and (is_public or theirs.st_gid == own.st_gid)):
                mode &= ~stat.S_IRWXG
    if mode != stat.S_IMODE(own.st_mode):
        with suppress(PermissionError):  # it is another user's, or this file system has no modes
            path.chmod(mode)
