"""Fit the model: any shape, to any likelihood, under any predictor."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array
from ebpipe.core.batches import batches
from ebpipe.core.errors import require
from ebpipe.core.families import Move
from ebpipe.core.fit import Fit
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.predictor.placing import place_rows
from ebpipe.core.predictor.segments import segment_fits
from ebpipe.core.priors.form import Form

NO_ROWS = Fit(status="failed", note="it has no usable row")


def learn(
    form: Form,
    data: Likelihood,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    *,
    bounds: Array | None = None,
    trend: bool = False,
    seed: int | None = None,
) -> list[Fit]:
    """A fit for each segment, where segment s holds rows bounds[s] to bounds[s + 1].

    With a `seed`, each also has draws from the shape's posterior.
    """
    require(not (trend and form.se_power), "trend and se_power both tie effects to their errors. Give one.")
    sample = replace(form.sample(data, frequency, covariates), spike=form.spike)
    used = sample.bounds(np.array([0, len(data)]) if bounds is None else bounds)
    filled, (se_unit, scaled) = np.unique(used), _per_se(sample, form.se_power)
    placed, note = place_rows(form, scaled, filled, trend=trend)
    notes = [note]
    if sample.design and sample.design.left_out:
        notes.append(f"Left out as constant or collinear: {', '.join(sample.design.left_out)}.")

    def fit_shape(rows: Sample) -> Fit:
        fit = form.fit(rows, None if seed is None else np.random.default_rng([seed, 4]))
        assert fit.model
        has_bounds = seed is not None and data.is_discrete and not sample.zero_truncated
        shape = replace(fit.model.shape, se_power=form.se_power, se_unit=se_unit, reaches_bounds=has_bounds)
        return replace(
            fit,
            model=replace(fit.model, shape=shape),
            note=" ".join(filter(None, [fit.note, *notes])) or None,
        )

    if placed:
        fits = segment_fits(form, placed, fit_shape)
    elif len(filled) > 2:
        fits = [replace(fit_shape(scaled), curves={}, pooled_weight=1.0)] * (len(filled) - 1)
    else:
        fits = [fit_shape(scaled)]
    if form.se_power or placed or len(fits) > 1 or fits[0].log_likelihood is None:
        fits = _with_log_likelihoods(fits, sample, filled, covariates or {})
    if len(used) > 2 and len(fits) == 1:
        fits = [replace(fits[0], pooled_weight=1.0)]
    each = iter(fits)
    return [next(each) if size else NO_ROWS for size in np.diff(used)]


def _per_se(sample: Sample, power: float) -> tuple[float, Sample]:
    """The observations of θ / (se / unit)^power. The unit keeps the mean square of θ as it is."""
    if not power:
        return 1.0, sample
    se = sample.data.linked()[1]
    relative = (se / se.max()) ** power
    typical = np.sqrt(np.average(relative**2, weights=sample.frequency))
    data = sample.data.unmoved(Move(sample.data.link, stretch=relative / typical))
    return float(se.max() * typical ** (1 / power)), replace(sample, data=data)


def _with_log_likelihoods(
    fits: list[Fit], sample: Sample, bounds: Array, covariates: Mapping[str, ArrayLike]
) -> list[Fit]:
    """With each segment's log-likelihood under its own plug-in prior."""
    terms = {term: np.asarray(values, float)[sample.rows] for term, values in covariates.items()}
    log_density = np.empty(len(sample))
    for batch in batches([fit.model for fit in fits], sample.data, terms, bounds):
        log_density[batch.rows] = batch.log_density()
    if sample.frequency is not None:
        log_density *= sample.frequency
    totals = np.add.reduceat(log_density, bounds[:-1]).tolist()
    return [replace(fit, log_likelihood=total) for fit, total in zip(fits, totals, strict=True)]
