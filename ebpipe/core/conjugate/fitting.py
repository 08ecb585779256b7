"""From a method's rows to its `Fit`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns, Rows
from ebpipe.core.checks import frequencies
from ebpipe.core.conjugate.averaging import Average, average
from ebpipe.core.conjugate.marginal import Marginal, Table
from ebpipe.core.conjugate.optimiser import inverse, maximise
from ebpipe.core.errors import require
from ebpipe.core.families import Atoms, Family
from ebpipe.core.fit import Fit, Model, Parameter, Status
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import Mixture
from ebpipe.core.regression import Design, Regression, widened

ONE = np.ones((1, 1))
LARGEST_COUNT = 1e12
CURVE_CELLS = 40_000
SEPARATED = 100.0  # a coefficient's variance, on the log or logit scale, when it has run off to infinity


@dataclass(frozen=True)
class Sample:
    """The rows that say something about the prior."""

    data: Any
    frequency: Array | None
    design: Design | None
    rows: Rows  # where they were in the input

    @classmethod
    def of(
        cls,
        data: Likelihood,
        informative: Array | None,
        frequency: ArrayLike | None,
        covariates: Mapping[str, ArrayLike] | None,
    ) -> Self:
        units = None if frequency is None else frequencies(frequency, len(data))
        used = np.ones(len(data), bool) if informative is None else informative
        used = used if units is None else used & (units > 0)
        require(used.any(), "No row has any exposure or trials: there is nothing to learn a prior from.")
        rows = slice(None) if used.all() else np.flatnonzero(used)
        units = None if units is None or (units[rows] == 1).all() else units[rows]
        design = Design.of(covariates, len(data), rows, units) if covariates else None
        return cls(data.take(rows), units, design, rows)

    def total(self, values: Array) -> float:
        return float((values if self.frequency is None else values * self.frequency).sum())

    @property
    def units(self) -> float:
        return len(self.data) if self.frequency is None else float(self.frequency.sum())

    def table(self, marginal: Marginal[Any], bounds: Array | None = None) -> Table:
        matrix = self.design.matrix if self.design and len(self.design.terms) else None
        bounds = np.array([0, len(self.data)]) if bounds is None else bounds
        return Table(marginal, self.data, self.frequency, matrix, bounds)


def fit_prior(marginal: Marginal[Any], sample: Sample, *, flat: bool = False) -> Fit:
    """The marginal maximum likelihood fit. `flat` says that the dispersion has no effect on the data."""
    table = sample.table(marginal)
    optimum = maximise(table, flat=flat)
    coefficients, dispersion = optimum.coefficients, optimum.dispersion
    free = slice(None if dispersion else -1)
    covariance = np.zeros_like(optimum.totals.information[0])
    covariance[free, free] = inverse(optimum.totals.information[0, free, free], no_curvature=1e-16)
    separated = marginal.link != "identity" and any(np.diag(covariance)[1:-1] > SEPARATED)

    @cache
    def averaged() -> Average:
        return average(table, optimum, restrained=separated)

    def averaged_prior() -> Mixture:
        family = marginal.prior(averaged().coefficients[0] * ONE, averaged().dispersion * ONE)
        variance = averaged().covariance * marginal.unit**2
        return Mixture(ONE, family if table.width > 1 else widened(family, variance))

    values = reported(marginal, sample.design, np.append(coefficients, dispersion)[None], covariance[None])
    (parameters,) = named(values)
    if dispersion or marginal.link == "identity":
        prior = marginal.prior(coefficients[0] * ONE, dispersion * ONE)
    else:
        prior = Atoms(parameters["prior_mean"].value * ONE)
    regression = None
    if sample.design and table.width > 1:
        regression = regression_of(marginal, sample.design, coefficients, averaged())

    status, note = verdict(dispersion, converged=optimum.converged, flat=flat)
    notes = [note] if note else []
    if separated:
        notes.append("A coefficient has no finite estimate, as when a category has no events.")
    if sample.design and sample.design.left_out:
        notes.append(f"Left out as constant or collinear: {', '.join(sample.design.left_out)}.")
    return Fit(
        parameters,
        Model(Mixture(ONE, prior), averaged_prior, regression=regression),
        log_likelihood=optimum.totals.value.item(),
        status=status,
        note=" ".join(notes) or None,
    )


def verdict(dispersion: float, *, converged: bool, flat: bool) -> tuple[Status, str | None]:
    if not converged:
        return "not_converged", "The search for the best prior stopped early."
    if flat:
        return "not_identified", "With one trial a row, the prior's strength is not identified."
    if not dispersion:
        return "boundary", "The rows differ no more than noise explains: the prior is one point."
    return "ok", None


def require_moderate(role: str, values: Array) -> None:
    require(
        values.max() <= LARGEST_COUNT,
        f"{role} is over {LARGEST_COUNT:.0e}, where rounding swamps the likelihood. "
        "Counts this large have next to no noise: use normal, or look for a placeholder.",
    )


def limit_fit(prior: Mixture, averaged: Family, log_likelihood: float, note: str) -> Fit:
    """A fit whose maximum lies at an infinite level or dispersion, and is known in closed form."""
    return Fit(
        {"prior_mean": Parameter(prior.mean.item()), "prior_sd": Parameter(prior.sd.item())},
        Model(prior, lambda: Mixture(ONE, averaged)),
        log_likelihood=log_likelihood,
        status="boundary",
        note=note,
    )


def reported(
    marginal: Marginal[Any], design: Design | None, estimates: Array, covariance: Array
) -> dict[str, tuple[Array, Array]]:
    """Named values and standard errors, by the delta method, for each row of (coefficients, dispersion)."""
    found = {}
    with np.errstate(all="ignore"):  # at the boundary some are infinite, and are not reported
        for name, (value, *slopes) in marginal.parameters(estimates[:, 0], estimates[:, -1]).items():
            slope = np.column_stack(np.broadcast_arrays(*slopes, value)[:2])
            size = np.abs(slope).max(axis=1)
            slope = slope / size[:, None]
            variance = np.vecdot(slope, np.matvec(covariance[:, [0, -1]][:, :, [0, -1]], slope))
            found[name] = value, size * np.sqrt(variance)
        if design and len(design.terms):
            # Back to the covariates' own units, with the intercept where they are all 0.
            back = np.diag(np.append(1, 1 / design.span))
            back[0, 1:] = -design.centre / design.span
            values = estimates[:, :-1] @ back.T * marginal.unit
            values[:, 0] += marginal.origin
            errors = np.sqrt((back @ covariance[:, :-1, :-1] * back).sum(axis=2)) * marginal.unit
            for j, name in enumerate(["intercept", *(f"coef:{term}" for term in design.terms)]):
                found[name] = values[:, j], errors[:, j]
    return found


def named(values: Mapping[str, tuple[Array, Array]]) -> list[dict[str, Parameter]]:
    """The finite ones among each fit's reported numbers."""
    columns = [
        map(Parameter, value.tolist(), [error if math.isfinite(error) else None for error in se.tolist()])
        for value, se in values.values()
    ]
    return [
        {
            name: parameter
            for name, parameter in zip(values, row, strict=True)
            if math.isfinite(parameter.value)
        }
        for row in zip(*columns, strict=True)
    ]


def regression_of(
    marginal: Marginal[Any], design: Design, coefficients: Array, averaged: Average
) -> Regression:
    units = marginal.unit / np.append(1, design.span)
    return Regression(
        marginal.link,
        design.terms,
        design.centre,
        (coefficients * units)[1:],
        (averaged.coefficients * units)[1:],
        averaged.covariance * units * units[:, None],
    )


def frequency_curve(
    fit: Fit,
    sample: Sample,
    counts: Array,
    sizes: Array,
    log_density: Callable[[Family, Array, Array], Array],
) -> dict[str, Columns]:
    """Observed and fitted numbers of units at each count, where that is cheap."""
    if not fit.model or fit.model.regression or len(counts) > CURVE_CELLS:
        return {}
    distinct, position = np.unique(sizes, return_inverse=True)
    if counts.max() > 1000 or len(distinct) * (counts.max() + 1) > CURVE_CELLS:
        return {}
    count = np.arange(counts.max() + 1)
    density = np.exp(log_density(fit.model.prior.components, count[:, None], distinct))
    observed = np.bincount(counts.astype(int), sample.frequency).astype(float)
    fitted = density @ np.bincount(position, sample.frequency)
    return {"frequencies": {"count": count, "observed": observed, "fitted": fitted}}
