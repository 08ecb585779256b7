"""A fit for each segment."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

import numpy as np

from ebpipe.analysis.spec import Spec, parameters_of
from ebpipe.core.errors import InputError, require
from ebpipe.core.fit import Fit
from ebpipe.core.segments import Segments

MAX_EXPANDED = 100_000_000
FIT_ERRORS = (InputError, ArithmeticError, np.linalg.LinAlgError)


def must_expand(spec: Spec, roles: Container[str]) -> bool:
    return "frequency" in roles and "frequency" not in parameters_of(spec.method)


def fit_rows(spec: Spec, arguments: dict[str, Any]) -> Fit:
    """Run the estimator on one set of observations."""
    estimator, options = spec.method.estimator, spec.method_options
    if not must_expand(spec, arguments):
        return estimator(**arguments, **options)

    # The estimator knows no frequencies: give it a row for each unit, and take each row's first answer.
    repeats = arguments["frequency"].astype(np.int64)
    require(repeats.sum() <= MAX_EXPANDED, f"{spec.method.name} takes at most {MAX_EXPANDED:,} units.")
    expanded = {
        role: values.repeat(repeats, axis=0) for role, values in arguments.items() if role != "frequency"
    }
    fit = estimator(**expanded, **options)
    first = np.minimum(np.cumsum(repeats) - repeats, repeats.sum() - 1)
    columns = {name: values[first] for name, values in fit.columns.items()}
    status = columns.get("row_status", np.full(len(repeats), "ok", object))
    for values in columns.values():
        values[repeats == 0] = np.nan if values.dtype.kind == "f" else 0
    return replace(fit, columns=columns | {"row_status": np.where(repeats > 0, status, "frequency is 0")})


def fit_each(spec: Spec, segments: Segments) -> tuple[list[Fit], Fit | None]:
    """Each segment's fit, and the pooled fit if they lean on one. One bad segment does not stop the rest."""
    if len(segments) == 1:
        return [fit_rows(spec, segments.arguments())], None
    lean = spec.method.hook("fit_segments") if spec.settings.pooling == "partial" else None
    why_alone = ""
    if lean:
        try:
            return _fit_leaning(spec, segments, lean)
        except FIT_ERRORS as error:
            why_alone = f"Fitted alone, as the segments could not be pooled: {error}"
    fits = [fit_alone(spec, segments, segment) for segment in range(len(segments))]
    require(any(fit.status != "failed" for fit in fits), f"No segment could be fitted. {fits[0].note}")
    return [replace(fit, note=fit.note or why_alone) for fit in fits] if why_alone else fits, None


def _fit_leaning(spec: Spec, segments: Segments, lean: Callable[..., list[Fit]]) -> tuple[list[Fit], Fit]:
    pooled = fit_rows(spec, segments.arguments())
    filled = segments.units > 0
    rows = slice(None) if filled.all() else filled[segments.index]
    arguments = segments.arguments(rows)
    covariates = arguments.pop("covariates", {})
    bounds = np.append(0, np.cumsum(np.diff(segments.bounds)[filled]))
    leaning = iter(lean(Segments(arguments, bounds, covariates), pooled, **spec.method_options))
    empty = Fit(
        pooled.parameters, pooled.model, pooled_weight=1.0, note="No usable rows: this is the pooled prior."
    )
    return [next(leaning) if has_rows else empty for has_rows in filled], pooled


def fit_alone(spec: Spec, segments: Segments, segment: int) -> Fit:
    try:
        return fit_rows(spec, segments.arguments(segments.rows(segment)))
    except FIT_ERRORS as error:
        return Fit(status="failed", note=str(error))
