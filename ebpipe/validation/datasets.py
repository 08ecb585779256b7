"""Data sets that R code makes. Each has an R of its own, so nothing that it does can reach the checks."""

import tempfile
from pathlib import Path

import polars as pl

from ebpipe.core.errors import InputError, require
from ebpipe.files.read import read_table
from ebpipe.validation.bridge import HOW_TO_GET_R, RError, RWorker, r_available, user_renviron

SAVE = """
    readRenviron(renviron) # where R's users keep their passwords
    value <- eval(parse(text = code), globalenv())
    plain <- c("data.frame", "table", "factor", "Date", "POSIXct", "integer64")
    if (isS4(value) || is.object(value) && !inherits(value, plain)) value <- as.data.frame(value)
    base::saveRDS(value, target, compress = FALSE)
"""


def save_rds(code: str, folder: Path, target: Path) -> None:
    """Run R code in `folder`, and save its value. A package's own kind of object is made a data frame."""
    require(r_available(), f"This data set comes from R, which is not installed: {HOW_TO_GET_R}.")
    variables = {"code": code, "target": str(target.absolute()), "renviron": user_renviron(folder)}
    r = RWorker(folder)
    try:
        r.evaluate(SAVE, variables)
    except RError as error:  # what the code printed may be anything, so it is for the terminal alone
        raise InputError(f"R could not make the data set: {error.cause}", error.output or None) from None
    finally:
        r.stop()


def r_table(code: str, folder: Path = Path()) -> pl.DataFrame:
    """The table that R code gives: the same as its value would give from an rds file."""
    with tempfile.TemporaryDirectory(prefix="ebpipe-r-") as scratch:
        save_rds(code, folder, saved := Path(scratch, "the R data set.rds"))
        return read_table(saved)
