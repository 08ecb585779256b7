"""Usage: python -m benchmarks [--list] [MODULE | MODULE.JOB | MODULE:N | MODULE:N-M ...]

Prints a Markdown table of timings. `--list` numbers the jobs, and runs none.
`python -m benchmarks calibration` measures the answers, not their speed.
"""

import importlib
import pkgutil
import re
import sys

import benchmarks


def chosen_jobs(wanted):
    """Each job that is asked for, with its number and its function's name."""
    asked = re.fullmatch(r"(\w+)(?:\.(\w+)|:(\d+)(?:-(\d+))?)?", wanted) or sys.exit(__doc__)
    module, name, first, last = asked.groups()
    for number, job in enumerate(getattr(importlib.import_module(f"benchmarks.{module}"), "JOBS", []), 1):
        own = getattr(job, "func", job).__name__
        if name in (None, own) and (not first or int(first) <= number <= int(last or first)):
            yield f"{module}:{number}", own, job


def main(arguments):
    every_module = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if m.name != "__main__"]
    wanted = [word for word in arguments if word != "--list"] or every_module
    jobs = [job for word in wanted for job in chosen_jobs(word)] or sys.exit("There is no such job.")
    if "--list" in arguments:
        for label, name, job in jobs:
            print(
                label,
                name,
                *getattr(job, "args", ()),
                *(f"{k}={v}" for k, v in getattr(job, "keywords", {}).items()),
                sep="  ",
            )
        return 0
    print("| job | ebpipe | peer | ratio | goal | agrees | note |\n" + "| --- " * 7 + "|")
    disagreed = False
    for *_, job in jobs:
        timing = job()
        disagreed |= timing.agrees is not None and not timing.agrees
        print(timing.row(), flush=True)
    return int(disagreed)


if sys.argv[1:2] == ["calibration"]:
    sys.exit(importlib.import_module("benchmarks.calibration").main(sys.argv[2:]))
sys.exit(main(sys.argv[1:]))
