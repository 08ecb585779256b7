"""From the rows of many segments to a `Fit` for each, leaning on what they have in common."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.conjugate.averaging import MARGIN, Average
from ebpipe.core.conjugate.fitting import ONE, Sample, named, regression_of, reported, verdict
from ebpipe.core.conjugate.marginal import Marginal, Table
from ebpipe.core.conjugate.pooling import Pooling, pool
from ebpipe.core.errors import require
from ebpipe.core.families import Atoms, Family
from ebpipe.core.fit import Fit, Model
from ebpipe.core.likelihoods import likelihood_of
from ebpipe.core.mixture import Mixture, log_marginal
from ebpipe.core.regression import Regression, widened
from ebpipe.core.segments import Segments

MOST_CELLS = 10_000_000  # in the segments' information matrices


def lean_on(pooled: Fit, segments: Segments, marginal: Marginal[Any], sample: Sample) -> list[Fit]:
    """A fit for each segment. Where nothing shows that they differ, each is the pooled fit."""
    filled, first = np.unique(segments.index[sample.rows], return_index=True)
    if len(filled) < 2:
        return share(pooled, segments)
    table = sample.table(marginal, np.append(first, len(sample.data)))
    require(
        len(filled) * table.width**2 <= MOST_CELLS,
        f"{len(filled):,} segments with {table.width - 1} covariate terms are too many to pool. "
        'Use fewer of either, or pooling = "none".',
    )
    pooling = pool(table, flat=pooled.status == "not_identified")
    if not pooling.differs.any():
        return share(pooled, segments)
    fits = dict(zip(filled.tolist(), _fits(pooled, sample, table, pooling), strict=True))
    uninformed = replace(pooled, curves={}, log_likelihood=0.0, pooled_weight=1.0)
    return [fits.get(segment, uninformed) for segment in range(len(segments))]


def share(pooled: Fit, segments: Segments) -> list[Fit]:
    """The pooled fit for every segment, with the segment's own part of the log-likelihood."""
    assert pooled.model
    data = likelihood_of(segments.roles)
    units = segments.roles.get("frequency", 1.0)
    density = np.where(units, log_marginal(pooled.model.for_rows(data, segments.covariates), data), 0)
    return [
        replace(pooled, curves={}, log_likelihood=value, pooled_weight=1.0)
        for value in np.bincount(segments.index, density * units).tolist()
    ]


def _fits(pooled: Fit, sample: Sample, table: Table, pooling: Pooling) -> list[Fit]:
    marginal, coefficients = table.marginal, pooling.estimates[:, :-1]
    flat = pooled.status == "not_identified"
    dispersion = marginal.noise * np.expm1(np.maximum(pooling.estimates[:, -1], 0) * (not flat))
    u, variance = _positive_part(pooling.estimates[:, -1], np.minimum(pooling.covariance[:, -1, -1], 4))
    wider = marginal.noise * np.expm1(u + MARGIN * np.sqrt(variance))
    if flat:
        wider[:] = marginal.plausible

    stretch = np.column_stack([np.ones_like(coefficients), dispersion + marginal.noise])
    covariance = pooling.covariance * stretch[:, None, :] * stretch[:, :, None]
    values = reported(marginal, sample.design, np.column_stack([coefficients, dispersion]), covariance)
    parameters = named(values)

    level = coefficients[:, 0]
    with np.errstate(divide="ignore"):  # a segment with no dispersion takes its prior from `points`
        priors = marginal.prior(level, dispersion)
    points = priors if marginal.link == "identity" else Atoms(values["prior_mean"][0])
    regressions, level_variance = _regressions(marginal, sample, pooling)
    averaged = widened(marginal.prior(level, wider), level_variance * marginal.unit**2)
    log_likelihood = table.totals(coefficients, dispersion).value.tolist()
    leaning = pooling.leaning.min(axis=1).tolist()
    fits = []
    for s, spread in enumerate(dispersion.tolist()):
        prior = _one(priors if spread else points, s)
        status, note = verdict(spread, converged=pooling.settled[s], flat=flat)
        fits.append(
            Fit(
                parameters[s],
                Model(prior, partial(_one, averaged, s), regression=regressions[s]),
                log_likelihood=log_likelihood[s],
                pooled_weight=leaning[s],
                status=status,
                note=note,
            )
        )
    return fits


def _regressions(
    marginal: Marginal[Any], sample: Sample, pooling: Pooling
) -> tuple[list[Regression | None], Array]:
    """Each segment's regression, and the part of its level's variance that the regression does not hold."""
    coefficients, covariance = pooling.estimates[:, :-1], pooling.covariance[:, :-1, :-1]
    if not sample.design or coefficients.shape[1] == 1:
        return [None] * len(coefficients), covariance[:, 0, 0]
    make = partial(regression_of, marginal, sample.design)
    if pooling.differs[1:-1].any():
        each = zip(coefficients, covariance, strict=True)
        return [make(b, Average(b, 0, v)) for b, v in each], np.zeros(len(coefficients))
    slopes_only = covariance[0].copy()
    slopes_only[0] = slopes_only[:, 0] = 0
    shared = make(coefficients[0], Average(coefficients[0], 0, slopes_only))
    return [shared] * len(coefficients), covariance[:, 0, 0]


def _positive_part(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The mean and variance of a normal distribution, given that it is positive."""
    sd = np.sqrt(np.maximum(variance, 1e-24))
    z = np.maximum(mean / sd, -1000)
    hazard = np.sqrt(2 / np.pi) / special.erfcx(-z / np.sqrt(2))
    return sd * (z + hazard), sd**2 * np.clip(1 - hazard * (z + hazard), 0, 1)


def _one(family: Family, segment: int) -> Mixture:
    return Mixture(ONE, family.map(lambda values: values[segment : segment + 1, None]))
