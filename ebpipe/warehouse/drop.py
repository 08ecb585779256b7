"""Retiring an analysis."""

import polars as pl

from ebpipe.warehouse import ledger
from ebpipe.warehouse.database import Warehouse, locked, reading
from ebpipe.warehouse.starts import now
from ebpipe.warehouse.stored import stored_spelling


def drop(warehouse: Warehouse, name: str) -> str:
    """Take it out of the views, and give its stored name. Its history stays until a prune."""
    with reading(warehouse) as connection:
        known = connection.execute("select analysis from main.status").fetchall()
    name = stored_spelling(name, [analysis for (analysis,) in known])
    with locked(warehouse):
        run_id = ledger.read_state(warehouse).run_id
        run = {"command": "drop", "status": "ok", "started_at": now(), "finished_at": now()}
        rows = {"runs": run, "analyses": {"analysis": name, "outcome": "dropped"}}
        with ledger.clean_scratch(warehouse):
            ledger.publish(warehouse, run_id, [{table: pl.DataFrame([row]) for table, row in rows.items()}])
    return name
