"""The same calls on this checkout and on a commit of it, in turn, with the same libraries.

The commit is the last release, or the one that the variable EBPIPE_BASELINE names.
"""

import os
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.calls import ROLES, ROOT, Call
from benchmarks.harness import Timing
from benchmarks.scale import GOALS

COMMIT = os.environ.get("EBPIPE_BASELINE", "7525dae")
PATIENCE = 180  # seconds for the commit's process
NO_SLOWER = "0.8x, if over 0.1 s"


@cache
def _checkout():
    folder = tempfile.TemporaryDirectory(prefix="ebpipe-baseline-")
    archive = subprocess.check_output(["git", "archive", "--end-of-options", COMMIT], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    return folder


def beside(call):
    """The models differ, so the note says how far the answers do, and nothing is required of that."""
    ours, goal = call.measure(), GOALS.get(call, NO_SLOWER)
    note = f"{ours['memory']:.2f} GB"
    try:
        theirs = call.measure(Path(_checkout().name), PATIENCE)
    except subprocess.TimeoutExpired:
        return Timing(str(call), ours["seconds"], goal, note=f"{note}; {COMMIT} was stopped at {PATIENCE} s")
    note += f" against {theirs['memory']:.2f}"
    if ours["post_mean"]:
        new, old = (np.array(side["post_mean"], float) for side in (ours, theirs))
        note += f"; means differ by {np.sqrt(np.nanmean((new - old) ** 2)) / np.nanstd(old):.1g} of their sd"
    return Timing(str(call), ours["seconds"], goal, COMMIT, theirs["seconds"], note=note)


EVERY_METHOD = [Call(method, rows) for rows in (10**5, 10**7) for method in ROLES]
JOBS = [partial(beside, call) for call in dict.fromkeys([*GOALS, *EVERY_METHOD])]
