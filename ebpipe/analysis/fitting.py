"""A fit for each segment."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

import numpy as np

from ebpipe.analysis.spec import Spec, parameters_of
from ebpipe.core.arrays import Array
from ebpipe.core.errors import InputError, require
from ebpipe.core.fit import Fit
from ebpipe.core.likelihoods import likelihood_of
from ebpipe.core.segments import Segments

MAX_EXPANDED = 100_000_000
FIT_ERRORS = (InputError, ArithmeticError, np.linalg.LinAlgError)

FitApart = Callable[[Spec, Segments], list[Fit]]


def must_expand(spec: Spec, roles: Container[str]) -> bool:
    return "frequency" in roles and "frequency" not in parameters_of(spec.method)


def fit_rows(spec: Spec, arguments: dict[str, Any]) -> Fit:
    """Run the estimator on one set of observations."""
    if spec.method.hooks.form:
        return _learn(spec, arguments, None)[0]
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


def pools(spec: Spec) -> bool:
    """Whether the segments are fitted together."""
    return spec.settings.pooling == "partial" and spec.method.learns_prior


def fit_each(spec: Spec, segments: Segments, apart: FitApart | None = None) -> list[Fit]:
    """Each segment's fit. One bad segment does not stop the rest. `apart` fits each by itself, elsewhere."""
    if len(segments) == 1:
        return [fit_rows(spec, segments.arguments())]
    why_alone = ""
    if pools(spec):
        try:
            return _fit_together(spec, segments)
        except FIT_ERRORS as error:
            why_alone = f"Fitted alone, as the segments could not be pooled: {error}"
    fits = apart(spec, segments) if apart else [fit_alone(spec, segments, s) for s in range(len(segments))]
    require(any(fit.status != "failed" for fit in fits), f"No segment could be fitted. {fits[0].note}")
    if not spec.method.learns_prior and (given := next((fit.model for fit in fits if fit.model), None)):
        return [replace(fit, model=fit.model and given) for fit in fits]  # one prior, so one pass scores all
    return [replace(fit, note=fit.note or why_alone) for fit in fits] if why_alone else fits


def _fit_together(spec: Spec, segments: Segments) -> list[Fit]:
    own = spec.method.hooks.fit_segments
    fits = (
        own(segments, **spec.method_options) if own else _learn(spec, segments.arguments(), segments.bounds)
    )
    if all(fit.model for fit in fits):
        return fits
    pooled = fit_rows(spec, segments.arguments())
    empty = Fit(
        pooled.parameters, pooled.model, pooled_weight=1.0, note="No usable rows: this is the pooled prior."
    )
    return [fit if fit.model else empty for fit in fits]


def _learn(spec: Spec, arguments: dict[str, Any], bounds: Array | None) -> list[Fit]:
    from ebpipe.core.learn import learn  # here, as the methods with no prior need none of it

    make, options, data = spec.method.hooks.form, spec.method_options, likelihood_of(arguments)
    assert make
    trend, seed = options.pop("trend"), options.pop("seed", spec.settings.seed)
    has_draws = spec.settings.intervals == "adjusted" or spec.method.is_bayesian
    frequency, covariates = arguments.get("frequency"), arguments.get("covariates")
    return learn(
        make(data, **options),
        data,
        frequency,
        covariates,
        bounds=bounds,
        trend=trend,
        seed=seed if has_draws else None,
    )


def fit_alone(spec: Spec, segments: Segments, segment: int) -> Fit:
    try:
        return fit_rows(spec, segments.arguments(segments.rows(segment)))
    except FIT_ERRORS as error:
        return Fit(status="failed", note=str(error))
