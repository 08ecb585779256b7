"""What tests share."""

import tempfile
from pathlib import Path

import polars as pl

from ebpipe.files.read import read_table
from ebpipe.validation.bridge import R
from ebpipe.validation.datasets import save_rds
from ebpipe.validation.validate import validate

__all__ = ["assert_r_agrees", "parameter", "r_eval", "r_table"]


def r_eval(code, **variables):
    """Run R code. Numbers come back as arrays, text as lists, and named lists as dicts."""
    return R.evaluate(code, variables)


def r_table(code, folder=Path()):
    """The table of an `r =` data set."""
    with tempfile.TemporaryDirectory() as scratch:
        save_rds(code, folder, saved := Path(scratch, "saved.rds"))
        return read_table(saved)


def parameter(result, name, column="value"):
    return result.parameters.filter(pl.col("name") == name)[column].item()


def assert_r_agrees(result):
    """Validate against live R: something must pass, and nothing may fail on either side."""
    checks = validate(result)
    shown = checks.select("reference", "quantity", "python_value", "r_value", "difference", "status", "note")
    wrong = shown.filter(pl.col("status").is_in(["fail", "r_failed"]))
    assert wrong.is_empty(), wrong.to_dicts()
    assert (checks["status"].eq("pass") & checks["versions"].is_not_null()).any(), shown.to_dicts()
    return checks
