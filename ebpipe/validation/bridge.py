"""R, reached through rpy2 in a process of its own, which can be killed when R hangs."""

import atexit
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import polars as pl

from ebpipe.core.errors import InputError

HOW_TO_GET_R = "put micromamba, mamba or conda on PATH and use ./run, or install R and rpy2"
DEFAULT_TIMEOUT = 300.0


class RError(RuntimeError):
    """R stopped with an error, crashed or ran out of time."""


def r_available() -> bool:
    has_r = Path(sys.prefix, "lib", "R").is_dir() or shutil.which("R") or os.environ.get("R_HOME")
    return bool(has_r and importlib.util.find_spec("rpy2"))


class RWorker:
    """Starts R on first use, and again after a crash. Calls from several threads take turns."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._turn = threading.Lock()

    def evaluate(
        self, code: str, variables: dict[str, Any] | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> Any:
        """The value of R code. Numbers come back as arrays, text as lists, and lists as lists or dicts."""
        with self._turn:
            try:
                if self.process is None or self.process.poll() is not None:
                    self._start()
                self._connection.send((code, variables or {}))
                answer = self._receive(timeout)
            except BaseException as error:  # Ctrl-C too: a late answer must not meet the next question
                self.stop()
                if isinstance(error, EOFError | OSError):
                    raise RError("R crashed, or did not start.") from None
                raise
        if "error" in answer:
            raise RError(answer["error"][0])
        return answer["value"]

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self._connection.close()
            self._scratch.cleanup()
            self.process = None

    def _start(self) -> None:
        self.stop()
        self._connection: Connection[Any, Any]
        self._connection, theirs = Pipe()
        self._scratch = tempfile.TemporaryDirectory(prefix="ebpipe-r-")  # a killed R cannot clear its own
        # Not multiprocessing's spawn, which would run the caller's main script again.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ebpipe.validation.worker", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "TMPDIR": self._scratch.name},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        theirs.close()
        self._receive(DEFAULT_TIMEOUT)

    def _receive(self, timeout: float) -> Any:
        if not self._connection.poll(timeout):
            raise RError(f"R gave no answer in {timeout:g} s and was stopped.")
        return self._connection.recv()


R = RWorker()
atexit.register(R.stop)


def r_table(code: str, folder: Path | None = None) -> pl.DataFrame:
    """The data frame that R code gives, run in `folder`."""
    if not r_available():
        raise InputError(f"This data set comes from R, which is not installed: {HOW_TO_GET_R}.")
    wrapper = """
        setwd(folder)
        table <- as.data.frame(eval(parse(text = code), new.env()))
        if (is.character(attr(table, "row.names"))) table <- cbind(row_name = rownames(table), table)
        names(table) <- make.unique(names(table))
        list(columns = as.list(table), types = vapply(table, function(column) class(column)[1], ""))
    """
    try:
        answer = R.evaluate(wrapper, {"code": code, "folder": str(folder or Path.cwd())})
    except RError as error:
        raise InputError(f"R could not make the data set: {error}") from None
    types = {"integer": pl.Int64, "logical": pl.Boolean, "Date": pl.Date}
    columns = [pl.Series(name, values, nan_to_null=True) for name, values in dict(answer["columns"]).items()]
    return pl.DataFrame(
        [c.cast(types.get(kind, c.dtype)) for c, kind in zip(columns, answer["types"], strict=True)]
    )
