"""The process that hosts R. It answers requests on the socket whose descriptor is its first argument."""

import os
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

# Of a .Renviron, take the libraries, and put every variable back as it was.
FIND_LIBRARIES = """function(renviron) {
  before <- Sys.getenv()
  readRenviron(renviron)
  named <- paste(Sys.getenv(c("R_LIBS", "R_LIBS_USER", "R_LIBS_SITE")), collapse = ":")
  Sys.unsetenv(setdiff(names(Sys.getenv()), names(before)))
  do.call(Sys.setenv, as.list(before[nzchar(names(before))]))
  .libPaths(c(strsplit(.expand_R_libs_env_var(named), ":")[[1]], .libPaths()))
}"""


def serve(connection: Connection, renviron: str) -> None:
    if (bundled := Path(sys.prefix, "lib", "R")).is_dir():  # a conda environment that is not activated
        os.environ["R_HOME"] = str(bundled)
    import rpy2.rinterface as r
    from rpy2.rinterface_lib import callbacks, embedded

    flags: Any = ("ebpipe", "--quiet", "--no-save", "--no-restore")
    embedded.set_initoptions(flags)
    callbacks.consolewrite_warnerror = lambda s: print(s, end="", file=sys.stderr, flush=True)
    r.initr(interactive=False)  # nobody is there to answer a question
    find_libraries: Any = r.evalr(FIND_LIBRARIES)
    find_libraries(renviron)
    base = r.baseenv

    def to_r(value: Any) -> Any:
        if value is None:
            return r.NULL
        if isinstance(value, dict):
            return base["names<-"](
                r.ListSexpVector([to_r(v) for v in value.values()]), r.StrSexpVector(list(value))
            )
        if isinstance(value, list | tuple) and not all(np.isscalar(item) for item in value):
            return r.ListSexpVector([to_r(item) for item in value])
        array = np.asarray(value)
        flat = array.ravel(order="F")
        vector: Any
        if array.dtype.kind in "OU":
            vector = r.StrSexpVector([r.NA_Character if item is None else str(item) for item in flat])
        elif not array.size:
            vector = r.FloatSexpVector([])
        else:  # as doubles: R's integers have 32 bits, and an NA that reads as a number
            vector = r.FloatSexpVector.from_memoryview(memoryview(np.ascontiguousarray(flat, float)))
            vector = base["as.logical"](vector) if array.dtype.kind == "b" else vector
        return base["dim<-"](vector, r.IntSexpVector(array.shape)) if array.ndim > 1 else vector

    def from_r(value: Any) -> Any:
        if value is r.NULL or base["is.null"](value)[0]:
            return None
        if base["is.list"](value)[0]:
            items, names = [from_r(item) for item in value], from_r(base["names"](value))
            return items if names is None else dict(zip(names, items, strict=True))
        if base["is.numeric"](value)[0] or base["is.logical"](value)[0]:
            return np.array(base["as.double"](value).memoryview() if len(value) else [])
        return [None if item is r.NA_Character else item for item in base["as.character"](value)]

    # Code and data travel apart, so a user's text is never parsed as R.
    run: Any = r.evalr(
        """function(code, variables) tryCatch(
             list(value = eval(parse(text = code), list2env(variables, parent = globalenv()))),
             error = function(e) list(error = conditionMessage(e)))"""
    )
    connection.send({})
    while True:
        code, variables = connection.recv()
        connection.send(from_r(run(r.StrSexpVector([code]), to_r(variables))))


def exit_with(parent: int) -> None:
    """R may be deep in a long call when its parent is killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=exit_with, args=[os.getppid()], daemon=True).start()
    serve(Connection(int(sys.argv[1])), sys.argv[2])
