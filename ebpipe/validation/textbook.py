"""A fit against the method's own R package, or its formula in base R."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ebpipe.analysis.fitting import fit_rows, must_expand
from ebpipe.analysis.observations import Observations
from ebpipe.analysis.outputs import observation_columns
from ebpipe.analysis.spec import Spec
from ebpipe.core.errors import InputError
from ebpipe.core.fit import Fit
from ebpipe.core.stored import described_mixture
from ebpipe.validation.published import Published
from ebpipe.validation.references import most_rows, run_reference
from ebpipe.validation.verdicts import Row, not_checked, noted, of_column

CONJUGATE = ("gamma_poisson", "beta_binomial", "normal")  # whose R packages take covariates too


def check_textbook(
    spec: Spec, rows: Published, fit: Fit | None, rng: np.random.Generator, timeout: float
) -> Iterator[Row]:
    """Compare `fit` with R's. Without one, or where R would take too long, Python fits again as R will."""
    method, notes = spec.method, []
    pick = rows.some_units if must_expand(spec, rows.roles) else rows.some_rows
    rows = pick(most_rows(method.name), rng)
    if not rows.is_whole:
        notes.append(f"Both sides fitted the same seeded sample of {len(rows):,} observations.")
    if spec.options.get("trend") or (rows.covariates and method.name not in CONJUGATE):
        notes.append("R's package has no such predictor, so both sides fitted without it.")
        spec = replace(spec, options={**spec.options, "trend": False})
        rows = rows if method.name in CONJUGATE else replace(rows, covariates={})
    if method.has_posterior:
        spec = replace(spec, options={**spec.options, "intervals": "plugin"})

    started = time.perf_counter()
    try:
        again = fit_rows(spec, rows.arguments)  # timed even where the published fit is the one compared
    except InputError as error:
        yield not_checked(f"{method.name}.R", "fit", " ".join([*notes, str(error)]))
        return
    seconds = time.perf_counter() - started
    is_row_by_row = method.name == "bayes" and not spec.options.get("sequential")
    is_published = not method.learns_prior and (rows.is_whole or is_row_by_row)
    fit = again if notes or fit is None else fit
    columns = rows.columns
    if not is_published:
        own = replace(rows, segment=0 * rows.segment).as_segments()[1]
        scored = replace(fit, model=again.model, columns=again.columns) if method.learns_prior else fit
        columns = observation_columns(spec, Observations(own, [""], len(rows)), [scored])

    view = _view(fit) | {"columns": columns, "level": spec.settings.level}
    names = fit.curves[method.result_curve] if method.result_curve else columns
    for row in run_reference(method.name, rows.arguments, spec.method_options, view, timeout):
        row = noted(row | {"python_seconds": seconds}, " ".join(notes))
        if row["quantity"] not in names:
            yield row
        else:
            yield of_column(row) if is_published else row | {"quantity": f"{row['quantity']}, fitted again"}


def _view(fit: Fit) -> dict[str, Any]:
    view = {
        "parameters": {name: p.value for name, p in fit.parameters.items()},
        "se": {name: np.nan if p.se is None else p.se for name, p in fit.parameters.items()},
        "log_likelihood": fit.log_likelihood,
        "optimality_gap": fit.optimality_gap,
        "status": fit.status,
        "curves": dict(fit.curves),
    }
    if not fit.model:
        return view
    shape = fit.model.shape
    return view | {
        "prior": described_mixture(shape.prior),
        "se_power": shape.se_power,
        "se_unit": shape.se_unit,
    }
