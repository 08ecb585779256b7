"""Long tables and many segments, with every default column. `release` times these beside a commit."""

from functools import partial

from benchmarks.calls import Call
from benchmarks.harness import Timing
from ebpipe.catalog import METHODS

GOALS = {
    **{Call(method, 10**7): "4x the release, 2 GB" for method in ("auto", "npmle", "g_model")},
    Call("ash", 10**7): "30 s, 2 GB",
    **{
        Call(name, 10**6, segmented=True): "3x the release's `npmle`"
        for name, method in METHODS.items()
        if method.learns_prior
    },
}


def alone(call):
    measured = call.measure()
    return Timing(str(call), measured["seconds"], GOALS[call], note=f"{measured['memory']:.2f} GB")


JOBS = [partial(alone, call) for call in GOALS]
