"""Check a result against R: the rows as published, and the fit against the method's own R package."""

import time
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl

from ebpipe.analysis.fitting import fit_rows, must_expand, pools
from ebpipe.analysis.observations import Observations
from ebpipe.analysis.outputs import observation_columns
from ebpipe.analysis.result import Result
from ebpipe.analysis.spec import Spec
from ebpipe.core.arrays import Array, Columns
from ebpipe.core.errors import InputError
from ebpipe.core.fit import Fit
from ebpipe.core.segments import Segments
from ebpipe.core.stored import described_mixture
from ebpipe.validation.bridge import DEFAULT_TIMEOUT, HOW_TO_GET_R, R, RError, r_available
from ebpipe.validation.verdicts import SCHEMA, judge

REFERENCES = files("ebpipe") / "r_reference"
MAX_SEGMENTS = 12
MAX_POSTERIOR_ROWS = 2_000
POOLED = "(pooled)"


def validate(result: Result, timeout: float = DEFAULT_TIMEOUT) -> pl.DataFrame:
    """A row for each compared quantity. `timeout` bounds each call to R, in seconds."""
    if not r_available():
        return unchecked(result, f"R is not installed: {HOW_TO_GET_R}.")
    labels = result.observations.labels
    units = result.observations.segments.units
    fitted = [s for s, fit in enumerate(result.segment_fits) if fit.status != "failed" and units[s]]
    chosen = np.random.default_rng(result.spec.settings.seed).permutation(fitted)[:MAX_SEGMENTS]
    rows: list[dict[str, Any]] = []
    try:
        if result.pooled and pools(result.spec):
            rows += _check_fit(result, POOLED, slice(None), result.pooled, timeout)
        for segment in sorted(chosen):
            rows += _check_segment(result, segment, timeout)
    except RError as error:
        rows.append({"segment": labels[chosen[0]], **_no_check(result, "r_failed", str(error))})
    checked = {row["segment"] for row in rows}
    why = "R was stopped." if len(checked) < len(chosen) else f"A seeded {MAX_SEGMENTS} segments are checked."
    rows += [
        {"segment": labels[s], **_no_check(result, "not_run", why)}
        for s in fitted
        if labels[s] not in checked
    ]
    return pl.DataFrame(rows, SCHEMA)


def unchecked(result: Result, why: str) -> pl.DataFrame:
    row = _no_check(result, "not_run", why)
    return pl.DataFrame([{"segment": label, **row} for label in result.observations.labels], SCHEMA)


def _no_check(result: Result, status: str, why: str) -> dict[str, Any]:
    return {"reference": f"{result.spec.method.name}.R", "quantity": "fit", "status": status, "note": why}


def _check_segment(result: Result, segment: int, timeout: float) -> Iterator[dict[str, Any]]:
    segments, label = result.observations.segments, result.observations.labels[segment]
    rows, fit = segments.rows(segment), result.segment_fits[segment]
    if not (result.pooled and pools(result.spec)):
        yield from _check_fit(result, label, rows, fit, timeout)
    if fit.model and not fit.model.predictor and not fit.model.shape.se_power:
        sample = rows.start + _sample(result.spec, rows.stop - rows.start, MAX_POSTERIOR_ROWS)
        published = {
            name: values[sample] for name, values in result.columns.items() if name not in fit.columns
        }
        view = _fit_view(fit) | {"columns": {"post_mean": published["post_mean"]}}
        options = vars(result.spec.settings)
        for row in _run_reference("posterior", segments.arguments(sample), options, view, timeout):
            yield _noted(
                row | {"segment": label}, _sample_note("R scored", len(sample), rows.stop - rows.start)
            )


def _check_fit(
    result: Result, label: str, rows: slice, fit: Fit | None, timeout: float
) -> Iterator[dict[str, Any]]:
    """Compare `fit` with R's. Without one, or where R would take too long, Python fits again as R will."""
    spec, segments = result.spec, result.observations.segments
    if spec.method.name == "auto":
        return
    start, stop, _ = rows.indices(segments.bounds[-1])
    limit = R.evaluate(
        "max_rows <- Inf; source(file, local = TRUE, chdir = TRUE); max_rows",
        {"file": _path(spec.method.name)},
    )
    every = np.arange(start, stop)
    if expanded := must_expand(spec, segments.roles):  # R, like the estimator, gets a row for each unit
        every = every.repeat(segments.roles["frequency"][rows].astype(int))
    sample = every[_sample(spec, len(every), limit[0])]
    note = _sample_note("Both sides fitted", len(sample), len(every))
    if fit is None:
        note = f"R has no pooling, so both sides fitted the segment alone. {note}"
    arguments = segments.arguments(sample)
    if expanded:
        del arguments["frequency"]
        fit = fit and replace(fit, columns={name: v[sample - start] for name, v in fit.columns.items()})
    started = time.perf_counter()
    try:
        again = fit_rows(spec, arguments)  # timed even where the published fit is the one compared
    except InputError as error:
        yield {"segment": label, **_no_check(result, "not_run", f"{note} {error}".strip())}
        return
    seconds = time.perf_counter() - started
    fit = again if note or fit is None else fit
    if (
        fit.model
        and fit.model.predictor
        and (fit.model.predictor.trend or spec.method.name in ("ash", "npmle", "g_model"))
    ):
        return
    view = _fit_view(fit) | {"columns": _plugin_columns(spec, arguments, fit)}
    for row in _run_reference(spec.method.name, arguments, spec.method_options, view, timeout):
        yield _noted(row | {"segment": label, "python_seconds": seconds}, note)


def _run_reference(
    name: str, arguments: dict[str, Any], options: dict[str, Any], fit: dict[str, Any], timeout: float
) -> Iterator[dict[str, Any]]:
    n = len(next(iter(arguments.values())))
    code = """
        for (file in files) source(file, local = TRUE, chdir = TRUE)
        findings$rows <- list()
        set.seed(1)
        against(basename(files[2]), check(data, options, fit))
        lapply(findings$rows, function(row) c(row, versions = versions_behind(row$reference)))
    """
    data = {"frequency": np.ones(n), **arguments}
    variables = {"files": [_path("common"), _path(name)], "data": data, "options": options, "fit": fit}
    for finding in R.evaluate(code, variables, timeout):
        yield judge(finding) | {"n": n, "versions": finding["versions"][0]}


def _fit_view(fit: Fit) -> dict[str, Any]:
    shape = fit.model and fit.model.shape
    return ({"prior": described_mixture(shape.prior), "se_power": shape.se_power} if shape else {}) | {
        "parameters": {name: p.value for name, p in fit.parameters.items()},
        "se": {name: np.nan if p.se is None else p.se for name, p in fit.parameters.items()},
        "log_likelihood": fit.log_likelihood,
        "optimality_gap": fit.optimality_gap,
        "status": fit.status,
        "curves": dict(fit.curves),
    }


def _plugin_columns(spec: Spec, arguments: dict[str, Any], fit: Fit) -> Columns:
    roles = {role: values for role, values in arguments.items() if role != "covariates"}
    n = len(next(iter(roles.values())))
    observations = Observations(Segments(roles, np.array([0, n]), arguments.get("covariates", {})), [""], n)
    return observation_columns(
        replace(spec, options={**spec.options, "intervals": "plugin"}), observations, [fit]
    )


def _sample(spec: Spec, n: int, limit: float) -> Array:
    if n <= limit:
        return np.arange(n)
    return np.sort(np.random.default_rng(spec.settings.seed).choice(n, int(limit), replace=False))


def _sample_note(who: str, size: int, n: int) -> str:
    return f"{who} the same seeded sample: {size:,} of {n:,} observations." if size < n else ""


def _noted(row: dict[str, Any], note: str) -> dict[str, Any]:
    return row | {"note": f"{note} {row['note'] or ''}".strip() or None}


def _path(name: str) -> str:
    return str(REFERENCES / f"{name}.R")
