"""What the machine allows: how many cores, and where to keep caches. This loads no numerical library."""

import os
import stat
import tempfile
from functools import cache
from pathlib import Path

# OpenBLAS, MKL and Arrow follow the first.
THREAD_SETTINGS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "VECLIB_MAXIMUM_THREADS")


@cache
def thread_count() -> int:
    """The cores that this process may use, within its affinity and a container's CPU quota."""
    import loky

    return loky.cpu_count()


def private_folder() -> Path:
    """A folder for a user who has no home. It lasts between runs, and no other user can write there."""
    folder = Path(tempfile.gettempdir(), f"ebpipe-user-{os.getuid()}")
    try:
        folder.mkdir(0o700)
    except FileExistsError:
        found = folder.lstat()  # numba runs what it finds in its cache
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            return Path(tempfile.mkdtemp(prefix=f"{folder.name}-"))
    return folder


def suit_libraries() -> None:
    """Tell libraries that are yet to load what the machine allows. A user's own settings stand.

    It changes the process's environment, so it is for commands, and not for a program that imports ebpipe.
    """
    if thread_count() < (os.cpu_count() or 1):
        for name in THREAD_SETTINGS:
            os.environ.setdefault(name, str(thread_count()))
    try:
        home = Path.home()
    except RuntimeError:  # a container's user, with a number and no name
        os.environ["HOME"] = str(home := private_folder())
    if not os.access(home, os.W_OK):
        # A folder that is there all the same may be mounted, or hold settings.
        for name, usual in {"MPLCONFIGDIR": ".cache/matplotlib", "PREFECT_HOME": ".prefect"}.items():
            if name not in os.environ and not os.path.isdir(home / usual):  # noqa: PTH112
                os.environ[name] = str(private_folder() / Path(usual).name)
