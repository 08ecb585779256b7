"""Runs a project in a fork of itself for each line of input, and kills the fork where that line says.

The line is JSON: a source file, a line number, and seconds to live from there, so that a kill can land in
a library's write. The answer is the fork's exit code. To `null` it is the lines that a whole run passes.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path

from projects import Folder

import ebpipe.methods.gamma_poisson  # noqa: F401  (once, here, and not in each fork)

WATCHED = ("/ebpipe/pipeline/", "/ebpipe/warehouse/")


def run(folder, point):
    passed = {}

    def die():
        os.kill(os.getpid(), signal.SIGKILL)

    def on_line(frame, event, _):
        place = (frame.f_code.co_filename, frame.f_lineno)
        if point and place == tuple(point[:2]) and place not in passed:
            threading.Timer(point[2], die).start() if point[2] else die()
        passed[place] = None
        return on_line

    sys.settrace(lambda frame, *_: on_line if any(w in frame.f_code.co_filename for w in WATCHED) else None)
    folder.run()
    if point:
        threading.Event().wait(1)  # for a timer that is still running
    else:
        print(json.dumps(list(passed)), flush=True)


if __name__ == "__main__":
    for line in sys.stdin:
        if not (child := os.fork()):
            run(Folder(Path(sys.argv[1])), json.loads(line))
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
