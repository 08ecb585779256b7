"""One analysis: aggregate its table, estimate, validate, and stage what there is to store."""

import json
import os
from dataclasses import dataclass

import polars as pl

from ebpipe.analysis.fitting import FitApart
from ebpipe.analysis.observations import REPEATS
from ebpipe.analysis.result import Result, fit_observed
from ebpipe.analysis.spec import Spec
from ebpipe.pipeline.outcome import Outcome
from ebpipe.pipeline.project import Analysis, Operation
from ebpipe.pipeline.provenance import FITTING_CODE, code_hash, hash_of
from ebpipe.pipeline.tables import Table
from ebpipe.validation import validate as validation
from ebpipe.validation.bridge import r_available
from ebpipe.warehouse.database import Warehouse, connect
from ebpipe.warehouse.quoting import identifier, read_parquet
from ebpipe.warehouse.views import SQL

NO_PACKAGE = "there is no package called"  # R's words


@dataclass(frozen=True)
class Job:
    """An analysis with its input in the warehouse. It holds no rows, so it is cheap to send to a worker."""

    warehouse: Warehouse
    run_id: int
    name: str
    analysis: Analysis
    table: Table
    operation: Operation
    query: str | None = None  # the analysis's own, or the one that its data set puts to a database
    is_accepted: bool = False  # whatever the gate says

    @property
    def n_rows(self) -> int:
        return self.table.scan(self.warehouse).select(pl.len()).collect().item()

    @property
    def spec(self) -> Spec:
        return self.analysis.spec.matched(self.table.scan(self.warehouse).collect_schema().names())

    @property
    def fingerprint(self) -> str:
        spec, checked = self.analysis.spec, self.operation.validate and r_available()
        expect = self.analysis.expect  # so that a new limit is tried on an unchanged input too
        limits = [expect.min_rows, expect.max_set_aside] if expect else [None, None]
        fit = (spec.method.name, spec.arguments, self.query, code_hash(*FITTING_CODE))
        return hash_of(self.table.paths, *fit, checked, limits)


def aggregate(job: Job) -> pl.DataFrame:
    """What the fit reads: a frequency table, made in SQL, for counts; the role columns for the rest."""
    spec = job.spec
    rows = job.table.scan(job.warehouse).select(pl.selectors.by_name(spec.data_columns))
    if not spec.is_counts:
        return rows.collect()
    with connect(job.warehouse.scratch) as connection:
        columns = ", ".join(map(identifier, spec.data_columns))
        source = read_parquet(job.table.files(job.warehouse))
        connection.execute(f"create view observations as select {columns} from {source}")
        table = pl.DataFrame(connection.sql((SQL / "aggregates" / "frequency_table.sql").read_text()))
    # Sorted, so that a seeded sample of it is the same every time.
    return table.cast(rows.collect_schema()).sort(table.columns)


def estimate(job: Job, observed: pl.DataFrame, apart: FitApart | None = None) -> Result:
    return fit_observed(job.spec, job.table.scan(job.warehouse), observed, apart)


def validate(job: Job, result: Result) -> pl.DataFrame:
    if not job.operation.validate:
        return validation.unchecked(result, "Validation was switched off.")
    return validation.validate(result, job.operation.r_timeout)


def stage(job: Job, result: Result, checks: pl.DataFrame) -> Outcome:
    """Write the bulk rows to the scratch folder, and gather the ledger's."""
    bulk = {"results": result.lazy_rows()}
    if result.curves:
        curves = [
            frame.select(pl.lit(name).alias("curve"), pl.all()) for name, frame in result.curves.items()
        ]
        bulk["curves"] = pl.concat(curves, how="diagonal_relaxed").lazy()
    if REPEATS in result.observed.columns:
        counted = "n_rows" if "n_rows" not in result.observed.columns else REPEATS
        bulk["frequencies"] = result.observed.lazy().rename({REPEATS: counted})
    records = {
        "files": pl.DataFrame([_write(job, kind, frame) for kind, frame in bulk.items()]),
        "fits": result.fits,
        "parameters": result.parameters,
        "priors": result.prior,
        "diagnostics": result.diagnostics,
        "validations": checks,
    }
    if result.scorer.models:
        records["scorers"] = pl.DataFrame({"model": [result.scorer.to_json()]})
    if result.spec.settings.backtest:
        records["backtests"] = result.backtest

    failures = checks.filter(status="fail")
    unfinished = checks.filter(status="r_failed", reference=f"{result.spec.method.name}.R")
    lacks_package = checks.filter(status="not_run")["note"].str.contains(NO_PACKAGE).any()
    is_settled = unfinished.is_empty() and not lacks_package
    details = {
        "n_rows": job.n_rows,
        "set_aside": json.dumps(result.observations.set_aside),
        "fingerprint": job.fingerprint if is_settled else None,  # with none, the next run asks R again
        "notes": result.notes or None,
    }
    named = {
        table: frame.with_columns(analysis=pl.lit(job.name)) for table, frame in records.items() if len(frame)
    }
    if len(failures):
        quantities = ", ".join(failures["quantity"].unique(maintain_order=True))
        return Outcome(job.name, "rejected", f"R disagrees on {quantities}.", details, named)
    return Outcome(job.name, "published", None, details, named)


def _write(job: Job, kind: str, frame: pl.LazyFrame) -> dict[str, str]:
    name = f"{job.run_id}-{os.urandom(6).hex()}.parquet"  # never the user's text
    try:
        frame.sink_parquet(job.warehouse.scratch / name, compression="snappy")
    except Exception as error:
        (job.warehouse.scratch / name).unlink(missing_ok=True)  # a full disk needs the room
        if "os error" in str(error):  # which polars may have wrapped in an error of its own
            raise OSError(f"Cannot write to '{job.warehouse.root}': {error}") from error
        raise
    return {"kind": kind, "path": f"data/{kind}/{name}", "layout": hash_of(str(frame.collect_schema()))[:16]}
