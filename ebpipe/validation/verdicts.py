"""From the numbers that both sides gave to a verdict."""

from typing import Any

import numpy as np
import polars as pl

from ebpipe.core.arrays import Array

KEPT_PAIRS = 60  # for the picture of Python against R
OF_COLUMN = "Published column."  # begins the note of a row whose quantity is a published column

Row = dict[str, Any]

SCHEMA = pl.Schema(
    {
        "segment": pl.String(),
        "reference": pl.String(),
        "quantity": pl.String(),
        "python_value": pl.Float64(),
        "r_value": pl.Float64(),
        "difference": pl.Float64(),
        "tolerance": pl.Float64(),
        "status": pl.String(),
        "reason": pl.String(),
        "note": pl.String(),
        "n": pl.Int64(),
        "python_seconds": pl.Float64(),
        "r_seconds": pl.Float64(),
        "versions": pl.String(),
        "python_values": pl.List(pl.Float64),
        "r_values": pl.List(pl.Float64),
    }
)


def columns_checked(checks: pl.DataFrame) -> tuple[int, int]:
    """How many of the published result columns were compared, and how many there are."""
    columns = checks.filter(pl.col("note").str.starts_with(OF_COLUMN))
    compared = columns.filter(pl.col("status").is_in(["pass", "python_better", "fail"]))
    return compared["quantity"].n_unique(), columns["quantity"].n_unique()


def of_column(row: Row) -> Row:
    return noted(row, OF_COLUMN)


def is_of_column(row: Row) -> bool:
    return (row["note"] or "").startswith(OF_COLUMN)


def noted(row: Row, note: str) -> Row:
    return row | {"note": f"{note} {row['note'] or ''}".strip() or None}


def not_checked(reference: str, quantity: str, why: str, status: str = "not_run") -> Row:
    return {"reference": reference, "quantity": quantity, "status": status, "note": why}


def judge(finding: dict[str, Any]) -> Row:
    """A `validations` row from one finding of an R reference."""
    first = {name: values[0] for name, values in finding.items() if values is not None and len(values)}
    row = {name: first.get(name) for name in ("reference", "quantity", "tolerance", "reason", "note")}
    row["r_seconds"] = first.get("seconds")
    if first.get("warnings"):
        row["note"] = f"{row['note'] or ''} R warned: {first['warnings']}".strip()
    if first["kind"] in ("not_run", "r_failed"):
        return row | {"status": first["kind"]}

    python, r = finding["python"], finding["r"]
    if len(python) != len(r):
        return row | {"status": "fail", "note": f"Python gave {len(python)} values and R {len(r)}."}
    if np.isnan(r).all():
        lacks = "not_run" if np.isnan(python).all() else "r_failed"
        return row | {"status": lacks, "note": "R gave no value to compare."}

    gaps = _gaps(python, r, finding["scale"])
    worst = gaps.argmax()
    status = "pass" if gaps[worst] <= row["tolerance"] else "fail"
    if status == "fail" and first["kind"] == "no_worse" and (python >= r).all():
        status = "python_better"
    kept = np.argsort(r)[np.linspace(0, len(r) - 1, min(len(r), KEPT_PAIRS)).astype(int)]
    values = {"python_value": python[worst], "r_value": r[worst], "difference": gaps[worst]}
    return (
        row
        | values
        | {"status": status, "python_values": python[kept].tolist(), "r_values": r[kept].tolist()}
    )


def _gaps(python: Array, r: Array, scale: Array) -> Array:
    """Scaled differences. A value that only one side has is infinitely far off."""
    same = (python == r) | (np.isnan(python) & np.isnan(r))
    with np.errstate(all="ignore"):
        return np.where(same, 0, np.nan_to_num(np.abs(python - r) / np.abs(scale), nan=np.inf, posinf=np.inf))
