"""R, reached through rpy2 in a process of its own, which can be killed when R hangs."""

import atexit
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

HOW_TO_GET_R = "put micromamba, mamba or conda on PATH and use ./run, or install R and rpy2"
DEFAULT_TIMEOUT = 300.0
OUTPUT_LINES, OUTPUT_BYTES = 30, 4000  # of R's error output, the end that is shown


class RError(RuntimeError):
    """R stopped with an error, crashed or ran out of time. `output` is the last that it wrote."""

    def __init__(self, cause: str, output: str = "") -> None:
        super().__init__(f"{cause} Its last output:\n{output}" if output else cause)
        self.cause, self.output = cause, output


def r_available() -> bool:
    has_r = Path(sys.prefix, "lib", "R").is_dir() or shutil.which("R") or os.environ.get("R_HOME")
    return bool(has_r and importlib.util.find_spec("rpy2"))


def user_renviron(folder: Path) -> str:
    """The file of environment variables that an R started in `folder` would read."""
    places = [os.environ.get("R_ENVIRON_USER", ""), (folder / ".Renviron").absolute(), "~/.Renviron"]
    return next(filter(os.path.isfile, map(os.path.expanduser, map(str, places))), os.devnull)


class RWorker:
    """Starts R on first use, and again after a crash. Calls from several threads take turns.

    It reads no profile and no saved workspace, and of the user's .Renviron only where the libraries are.
    """

    def __init__(self, folder: Path = Path()) -> None:
        self.folder = folder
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
                self._output.truncate(0)
                with suppress(OSError):  # if R has just died, the next line says so
                    self._connection.send((code, variables or {}))
                answer = self._receive(timeout, "R crashed")
            except BaseException:  # Ctrl-C too: a late answer must not meet the next question
                self.stop()
                raise
        if "error" in answer:
            raise RError(answer["error"][0])
        return answer["value"]

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self._connection.close()
            self._output.close()
            self._scratch.cleanup()
            self.process = None

    def _start(self) -> None:
        self.stop()
        self._connection: Connection[Any, Any]
        self._connection, theirs = Pipe()
        self._scratch = tempfile.TemporaryDirectory(prefix="ebpipe-r-")  # a killed R cannot clear its own
        self._output = Path(self._scratch.name, "stderr").open("a+b", buffering=0)  # noqa: SIM115
        # By variables, not R's flags, as they also reach the Rscript from which rpy2 copies its settings.
        unread = dict.fromkeys(["R_ENVIRON_USER", "R_PROFILE", "R_PROFILE_USER"], os.devnull)
        env = {"OPENBLAS_NUM_THREADS": "1", **os.environ, **unread, "TMPDIR": self._scratch.name}
        env.pop("R_DEFAULT_PACKAGES", None)
        # Not multiprocessing's spawn, which would run the caller's main script again.
        command = [sys.executable, "-P", "-m", "ebpipe.validation.worker"]
        self.process = subprocess.Popen(
            [*command, str(theirs.fileno()), user_renviron(self.folder)],
            pass_fds=[theirs.fileno()],
            cwd=self.folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._output,
            start_new_session=True,
        )
        theirs.close()
        self._receive(DEFAULT_TIMEOUT, "R did not start")

    def _receive(self, timeout: float, if_dead: str) -> Any:
        try:
            if self._connection.poll(timeout):
                return self._connection.recv()
            cause = f"R gave no answer in {timeout:g} s and was stopped."
        except (EOFError, OSError):
            cause = f"{if_dead}."
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - OUTPUT_BYTES, 0))
        lines = [line for line in self._output.read().decode(errors="replace").splitlines() if line.strip()]
        raise RError(cause, "\n".join(lines[-OUTPUT_LINES:]))


R = RWorker()
atexit.register(R.stop)
