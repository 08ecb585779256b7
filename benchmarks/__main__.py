"""Usage: python -m benchmarks [MODULE | MODULE.JOB ...]   Prints a Markdown table.

`python -m benchmarks calibration` measures the answers, not their speed.
"""

import importlib
import pkgutil
import sys

import benchmarks

if sys.argv[1:2] == ["calibration"]:
    from benchmarks.calibration import main

    sys.exit(main(sys.argv[2:]))

every_module = [m.name for m in pkgutil.iter_modules(benchmarks.__path__) if m.name != "__main__"]
print("| job | ebpipe | peer | ratio | goal | agrees | note |\n" + "| --- " * 7 + "|")
disagreed = False
for wanted in sys.argv[1:] or every_module:
    module, _, name = wanted.partition(".")
    for job in getattr(importlib.import_module(f"benchmarks.{module}"), "JOBS", []):
        if not name or name == getattr(job, "func", job).__name__:
            timing = job()
            disagreed |= timing.agrees is not None and not timing.agrees
            print(timing.row(), flush=True)
sys.exit(int(disagreed))
