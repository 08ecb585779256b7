"""The conjugate shape: one gamma, beta or normal, by marginal maximum likelihood."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.families import Atoms, Family
from ebpipe.core.fit import Fit, Parameter, Status
from ebpipe.core.fitting.newton import inverse
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.likelihoods.marginal import Marginal
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Effect, Effects, Linear, Model, Predictor, Shape
from ebpipe.core.predictor.covariates import Design
from ebpipe.core.priors.bell import Bell
from ebpipe.core.priors.conjugate.optimiser import maximise
from ebpipe.core.priors.conjugate.posterior import integrate
from ebpipe.core.priors.conjugate.table import Table
from ebpipe.core.priors.form import Form

ONE = np.ones((1, 1))
SEPARATED = 100.0  # a coefficient's variance, on the log or logit scale, when it has run off to infinity


class Conjugate(Form):
    is_conjugate = True

    def fit(self, sample: Sample, rng: np.random.Generator | None) -> Fit:
        if sample.place:
            bell = Bell.of(sample.for_draws, sample.place.move.pivot)
            middle = bell.shortened(1)
            prior = Mixture(ONE, sample.data.kernels(middle.level * ONE, middle.variance * ONE))
            if sample.data.shows_mean_alone:  # as without segments, no spread is claimed
                prior = Mixture(ONE, Atoms(prior.mean * ONE))
            shape = bell.shape(prior, sample.size, sample.data.kernels) if rng else Shape(prior)
            status, note = _verdict(1.0, converged=True, flat=sample.data.shows_mean_alone)
            return Fit(model=Model(shape), status=status, note=note)
        if not sample.design:
            data, frequency = sample.data.tallied(sample.frequency)
            sample = replace(sample, data=data, frequency=frequency)
        if limit := sample.data.limit(sample.total, has_covariates=bool(sample.design)):
            prior = Mixture(ONE, limit.prior)
            parameters = {name: Parameter(value.item()) for name, value in super().describe(prior).items()}
            model = Model(Shape(prior, Mixture(ONE, limit.averaged) if rng else None))
            return Fit(
                parameters, model, log_likelihood=limit.log_likelihood, status="boundary", note=limit.note
            )
        return _maximum(sample, adjusted=bool(rng))

    def describe(self, priors: Mixture) -> Columns:
        fields = {} if isinstance(priors.components, Atoms) else vars(priors.components)
        own = {name: values[0] for name, values in fields.items() if name not in ("mean", "sd")}
        return own | super().describe(priors)


def _maximum(sample: Sample, *, adjusted: bool) -> Fit:
    marginal, data = sample.data.marginal(sample.total, sample.size)
    design, flat = sample.design, data.shows_mean_alone
    matrix = design.matrix if design and len(design.terms) else None
    table = Table(marginal, data, sample.frequency, matrix, np.array([0, len(data)]))
    optimum = maximise(table, flat=flat)
    coefficients, dispersion = optimum.coefficients, optimum.dispersion
    free = slice(None if dispersion else -1)
    covariance = np.zeros_like(optimum.totals.information[0])
    covariance[free, free] = inverse(optimum.totals.information[0, free, free], no_curvature=1e-16)
    separated = data.is_discrete and any(np.diag(covariance)[1:-1] > SEPARATED)

    parameters = _reported(marginal, design, np.append(coefficients, dispersion), covariance)
    family: Family = Atoms(parameters["prior_mean"].value * ONE)
    if dispersion or not data.is_discrete:
        family = marginal.prior(coefficients[0] * ONE, dispersion * ONE)
    shape, slopes, anchor = (
        Shape(Mixture(ONE, family)),
        Linear(coefficients, 0 * covariance[1:, 1:]),
        coefficients,
    )
    if adjusted:
        bell, slopes, anchor = integrate(table, optimum, penalised=separated)
        bell = replace(bell, level_variance=bell.level_variance * marginal.unit**2)
        shape = bell.shape(shape.prior, sample.size, marginal.prior)
    model = Model(shape)
    if design and matrix is not None:
        per_unit = marginal.unit / np.append(np.inf, design.span)  # the level is the shape's
        location = Linear(slopes.coefficients * per_unit, slopes.covariance * per_unit * per_unit[:, None])
        scale = Linear(0 * per_unit, 0 * location.covariance)
        terms, plugin = design.terms.tolist(), coefficients * per_unit
        predictor = Predictor(data.link.name, 0.0, True, terms, None, design.centre, plugin, location, scale)
        model = Model(shape, predictor, Effects(Effect(anchor=(anchor * np.append(1, design.span))[:, None])))

    status, note = _verdict(dispersion, converged=optimum.converged, flat=flat)
    notes = [note, "A coefficient has no finite estimate, as when a category has no events." * separated]
    curve = None if model.predictor else sample.data.frequencies(family, sample.frequency)
    return Fit(
        parameters,
        model,
        curves={"frequencies": curve} if curve else {},
        log_likelihood=optimum.totals.value.item(),
        status=status,
        note=" ".join(filter(None, notes)) or None,
    )


def _verdict(dispersion: float, *, converged: bool, flat: bool) -> tuple[Status, str | None]:
    if not converged:
        return "not_converged", "The search for the best prior stopped early."
    if flat:
        return "not_identified", "With one trial a row, the prior's strength is not identified."
    if not dispersion:
        return "boundary", "The rows differ no more than noise explains: the prior is one point."
    return "ok", None


@np.errstate(all="ignore")  # at the boundary some are infinite, and are not reported
def _reported(
    marginal: Marginal[Any], design: Design | None, estimates: Array, covariance: Array
) -> Mapping[str, Parameter]:
    """Named values and standard errors, by the delta method, from (coefficients, dispersion)."""
    found = {}
    for name, (value, *slopes) in marginal.parameters(estimates[0], estimates[-1]).items():
        size = np.abs(slopes).max()
        slope = np.array(slopes) / size
        found[name] = value, size * np.sqrt(slope @ covariance[[0, -1]][:, [0, -1]] @ slope)
    if design and len(design.terms):
        # Back to the covariates' own units, with the intercept where they are all 0.
        back = np.diag(np.append(1, 1 / design.span))
        back[0, 1:] = -design.centre / design.span
        values = back @ estimates[:-1] * marginal.unit
        values[0] += marginal.origin
        errors = np.sqrt(np.diag(back @ covariance[:-1, :-1] @ back.T)) * marginal.unit
        names = ["intercept", *(f"coef:{term}" for term in design.terms)]
        found |= dict(zip(names, zip(values, errors, strict=True), strict=True))
    return {
        name: Parameter(float(value), float(se) if math.isfinite(se) else None)
        for name, (value, se) in found.items()
        if math.isfinite(value)
    }
