"""Check a stored fit again, with today's code and today's R."""

import json
import logging
from typing import Any

import numpy as np
import polars as pl
from duckdb import DuckDBPyConnection as Connection

from ebpipe.analysis.spec import Spec
from ebpipe.pipeline.analyse import Job, aggregate, estimate
from ebpipe.pipeline.project import Analysis, Operation
from ebpipe.pipeline.tables import Table
from ebpipe.validation.validate import validate
from ebpipe.validation.verdicts import SCHEMA, judge, not_checked
from ebpipe.warehouse.database import Warehouse
from ebpipe.warehouse.stored import stored_rows, stored_view

log = logging.getLogger("ebpipe")
COMPARED_ROWS = 100_000
REFERENCE = "ebpipe: the stored input, fitted again"


def recheck(connection: Connection, warehouse: Warehouse, name: str) -> pl.DataFrame:
    """Fit the stored input again, compare that fit with R's, and the stored numbers with that fit."""
    log.info("Checking %s", name)
    stored = stored_view(connection, "analyses", name).row(0, named=True)
    analysis = Analysis(Spec.parse(stored["method"], json.loads(stored["arguments"])))
    table = Table(stored["input_paths"], stored["input_hash"])
    job = Job(warehouse, stored["run_id"], name, analysis, table, Operation())
    result = estimate(job, aggregate(job))

    checks = validate(result)
    made_in = connection.execute("select format from history.runs where run_id = ?", [stored["run_id"]])
    if made_in.fetchall() == [(1,)]:
        why = "An earlier version made this fit, with other estimators. Run it again to store today's."
        return pl.concat([checks, pl.DataFrame([not_checked(REFERENCE, "stored rows", why)], SCHEMA)])

    step = stored["n_rows"] // COMPARED_ROWS + 1
    then, now = (
        rows.select(pl.selectors.float()).gather_every(step).collect()
        for rows in (stored_rows(connection, warehouse, name), result.lazy_rows())
    )
    given = result.table.collect_schema()
    values = [
        frame.sort("segment", "name")["value"]
        for frame in (stored_view(connection, "parameters", name), result.parameters)
    ]
    rows = [
        _compare(column.name, column, now[column.name])
        for column in then
        if column.name in now and column.name not in given
    ]
    return pl.concat([checks, pl.DataFrame([_compare("parameters", *values), *rows], SCHEMA)])


def _compare(quantity: str, stored: pl.Series, fresh: pl.Series) -> dict[str, Any]:
    sizes = np.abs(fresh.to_numpy())
    typical = np.median(finite) if len(finite := sizes[np.isfinite(sizes)]) else 0
    finding = {
        "kind": ["agree"],
        "reference": [REFERENCE],
        "quantity": [f"stored {quantity}"],
        "tolerance": [1e-6],
        "reason": ["The same input, options and seed: only rounding may differ."],
        "python": stored.to_numpy(),
        "r": fresh.to_numpy(),
        "scale": sizes + typical,
    }
    return judge(finding)
