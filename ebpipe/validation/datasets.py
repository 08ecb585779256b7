"""Data sets that R code makes. Each has an R of its own, so nothing that it does can reach the checks."""

from pathlib import Path

from ebpipe.core.errors import InputError, require
from ebpipe.validation.bridge import HOW_TO_GET_R, RError, RWorker, r_available, user_renviron

SAVE = """
    readRenviron(renviron) # where R's users keep their passwords
    value <- eval(parse(text = code), globalenv())
    if (is.null(value) || is.function(value)) stop("its last expression gives no table.")
    plain <- c("data.frame", "table", "ts", "factor", "Date", "POSIXct", "integer64")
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
