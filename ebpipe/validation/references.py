"""Calls to the files in r_reference."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from ebpipe.validation.bridge import R
from ebpipe.validation.verdicts import Row, judge

REFERENCES = files("ebpipe") / "r_reference"
RUN = """
    jit <- compiler::enableJIT(0) # these functions are read afresh each time, so compiling never pays
    for (file in files) source(file, local = TRUE, chdir = TRUE)
    findings$rows <- list()
    set.seed(1)
    against(basename(files[2]), check(data, options, fit))
    compiler::enableJIT(jit)
    lapply(findings$rows, function(row) c(row, versions = versions_behind(row$reference)))
"""


def run_reference(
    name: str, arguments: dict[str, Any], options: Mapping[str, Any], fit: dict[str, Any], timeout: float
) -> list[Row]:
    n = len(next(iter(arguments.values())))
    data = {"frequency": np.ones(n), **arguments}
    variables = {"files": [_path("common"), _path(name)], "data": data, "options": options, "fit": fit}
    return [
        judge(finding) | {"n": n, "versions": finding["versions"][0]}
        for finding in R.evaluate(RUN, variables, timeout)
    ]


def has_reference(name: str) -> bool:
    return (REFERENCES / f"{name}.R").is_file()


def most_rows(name: str) -> float:
    """As many as this reference takes in seconds."""
    return _max_rows(_path(name))


@cache
def _max_rows(file: str) -> float:
    code = "max_rows <- Inf; source(file, local = TRUE, chdir = TRUE); max_rows"
    return float(R.evaluate(code, {"file": file})[0])


def _path(name: str) -> str:
    return str(REFERENCES / f"{name}.R")
