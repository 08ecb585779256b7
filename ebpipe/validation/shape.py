"""The default posterior, against R's own sampling or integration of the shape."""

from dataclasses import replace

import numpy as np

from ebpipe.analysis.fitting import FIT_ERRORS, fit_each
from ebpipe.analysis.observations import Observations
from ebpipe.analysis.outputs import observation_columns
from ebpipe.analysis.result import Result
from ebpipe.validation.published import Published
from ebpipe.validation.references import run_reference
from ebpipe.validation.verdicts import Row, not_checked, noted

SAMPLED_UNITS, INTEGRATED_UNITS, SEGMENTS = 100, 300, 3
UNITS_A_PART = 8  # with fewer, taking each row out of the predictor would hide any error in the shape


def check_shape(result: Result, rows: Published, rng: np.random.Generator, timeout: float) -> list[Row]:
    """`rows` are all those of one fit. Where they are too many for R, both sides fit a sample."""
    spec, labels, fits = result.spec, result.observations.labels, dict(enumerate(result.segment_fits))
    model, notes = fits[rows.segment[0]].model, []
    if not model or not model.shape.averaged:
        return []
    if spec.method.name == "hierarchical" and not model.predictor:
        return []  # its own reference integrates over its own hyperprior
    draws = model.shape.draws
    if not draws or spec.options.get("mode") == "estimate" or spec.options.get("zero_truncated"):
        return _not_run("R has no integration for a prior at a limit, an estimated mode or unseen units.")

    limit = INTEGRATED_UNITS if draws.shares is None else SAMPLED_UNITS // (2 if "df" in spec.roles else 1)
    sizes = np.bincount(rows.segment, rows.units)
    if np.count_nonzero(sizes) > SEGMENTS:
        rows = replace(rows.within(np.argsort(-sizes, kind="stable")[:SEGMENTS]), is_whole=False)
    rows = rows.some_units(limit, rng)
    if not rows.is_whole:
        notes.append(f"Both sides fitted the same seeded sample of {len(rows):,} units.")
    parts = len(np.unique(rows.segment)) + len(rows.covariates) + 2 * bool(spec.method_options["trend"])
    parts *= bool(model.predictor or spec.method_options["trend"])
    if parts * UNITS_A_PART > len(rows):
        if spec.method.name == "hierarchical":
            return []
        notes.append("With so few units, both sides fitted without the predictor.")
        spec, parts = replace(spec, options={**spec.options, "trend": False}), 0
        rows = replace(rows, covariates={}, segment=np.full(len(rows), rows.segment[0]))
    rows, segments = rows.as_segments()
    if note := " ".join(notes):
        try:
            again = fit_each(spec, segments)
        except FIT_ERRORS as error:
            return _not_run(f"{note} {error}")
        fits = dict(zip(np.unique(rows.segment).tolist(), again, strict=True))
        observations = Observations(segments, [labels[s] for s in fits], len(rows))
        rows = replace(rows, columns=observation_columns(spec, observations, again))

    models = [fits[segment].model for segment in rows.segment.tolist()]
    shape, *others = {model.shape if model else None for model in models}
    if others or not shape or not (draws := shape.draws) or not (draws.shares is None or draws.kernels):
        return _not_run(f"{note} R has no integration for a prior at a limit or on a grid, or for several.")
    kernels = None
    if draws.kernels:
        family = draws.kernels.components
        components = {"family": family.name} | {name: values[:, 0] for name, values in vars(family).items()}
        kernels = {"components": components, "hyperprior": draws.kernels.hyperprior._asdict()}
    fit = rows.models(labels, fits) | {"columns": rows.columns, "kernels": kernels, "parts": parts}
    return [
        noted(row, note) for row in run_reference("shape", rows.arguments, vars(spec.settings), fit, timeout)
    ]


def _not_run(why: str) -> list[Row]:
    return [not_checked("shape.R", "coverage of the intervals", why.strip())]
