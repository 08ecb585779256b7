"""Adaptive shrinkage: a unimodal prior with a point mass, for effects that are often near zero."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.bins import binned
from ebpipe.core.checks import LARGEST_REAL, frequencies, whole_options
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Model, Parameter
from ebpipe.core.likelihoods import Likelihood, Normal, StudentT, likelihood_of
from ebpipe.core.mixture import Mixture
from ebpipe.core.reach import require_reach
from ebpipe.core.segments import Segments
from ebpipe.core.weights.scale_mixture import Problem, ScaleMixture, Shape
from ebpipe.core.weights.segments import lean_weights
from ebpipe.core.weights.solver import Solution

MOST_SCALES = 1000


@whole_options
def ash(
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    df: ArrayLike | None = None,
    *,
    z: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    components: Shape = "normal",
    null_weight: float | None = None,
    mode: float | Literal["estimate"] = 0.0,
    se_power: float = 0.0,
    grid: int | Sequence[float] | None = None,
) -> Fit:
    """Fit θ / se^se_power ~ π₀ δ(mode) + Σ πₖ gₖ, where the gₖ are one shape at many scales.

    Parameters
    ----------
    estimate, se, df
        Measurements with normal errors, or t errors where `df` is given.
    z
        In their place, statistics with standard error 1.
    frequency
        How many units each row stands for.
    components
        The shape. `"point_normal"` and `"point_laplace"` have one slab, whose scale is estimated.
        With `df`, `"normal"` gives way to `"uniform"`, which has a closed form.
    null_weight
        The penalty (null_weight - 1) log π₀ keeps false discovery rates on the safe side.
        The default is 10, or 1 with one slab.
    mode
        Where the point mass is, or `"estimate"`.
    se_power
        0 if effects do not depend on their standard errors, 1 if they are in proportion to them.
    grid
        The scales, or how many. The default has steps of √2.

    References
    ----------
    Stephens (2017), False discovery rates: a new deal.

    Examples
    --------
    >>> fit = ash([0, 1, -1, 8], 1, frequency=[40, 20, 20, 20])
    >>> round(fit.parameters["pi0"].value, 2)
    0.78
    """
    roles = {"estimate": estimate, "se": se, "df": df, "z": z}
    data, log_jacobian = _standardised(likelihood_of(roles), se_power)
    units = frequencies(frequency, len(data))
    require(
        mode == "estimate" if isinstance(mode, str) else abs(mode) <= LARGEST_REAL,
        "mode must be a finite number, or 'estimate'.",
    )
    problem = _problem(data, units, components, null_weight, grid)
    family = problem.family(problem.best_mode() if mode == "estimate" else float(mode))
    if not (grid is None or isinstance(grid, int)):
        sds = 4 if problem.shape == "normal" else 1  # a uniform ends at its scale
        require_reach(family.mode + sds * max(grid) * np.linspace(-1, 1, 101), data, units)
    solution, _ = problem.solve(family)
    average = partial(problem.averaged_prior, family, solution.weights, estimated_mode=mode == "estimate")
    model = Model(family.prior(solution.weights), average, se_power)
    fit = _described(family, solution, model, float(np.sum(units * log_jacobian)))
    notes = [fit.note, "With df the components are uniform." if problem.shape != components else None]
    return replace(
        fit,
        curves={"grid": {"scale": family.scales, "weight": solution.weights}},
        note=" ".join(filter(None, notes)) or None,
    )


def fit_segments(segments: Segments, pooled: Fit, **options: Any) -> list[Fit]:
    """Weights for each segment that lean on the pooled weights. The mode and the scales are shared."""
    assert pooled.model
    se_power, grid = pooled.model.se_power, pooled.curves["grid"]
    data, log_jacobian = _standardised(likelihood_of(segments.roles), se_power)
    units = frequencies(segments.roles.get("frequency"), len(data))
    shape = options.get("components", "normal")
    problem = _problem(data, units, shape, options.get("null_weight"), options.get("grid"))
    family = ScaleMixture(problem.shape, pooled.parameters["mode"].value, grid["scale"])
    wide, centre = problem.widened(family), grid["weight"]
    if problem.has_one_slab:  # a segment's effects may be of another size than the pooled slab's
        family, centre = wide, (wide.scales[:, None] == family.scales) @ centre

    def lean(family: ScaleMixture, centre: Array, counts: Array) -> list[tuple[Solution, float]]:
        return lean_weights(family.components, data, units, segments.bounds, centre, pseudo_counts=counts)

    @cache
    def averages() -> list[Mixture]:
        leaning = lean(wide, problem.averaged(wide, centre[0]), problem.hyperprior(wide))
        least_se = problem.data.se.min()
        return [wide.compact_prior(solution.weights, least_se) for solution, _ in leaning]

    def average(segment: int) -> Mixture:
        return averages()[segment]

    shifts = np.bincount(segments.index, units * log_jacobian)
    fits = []
    for segment, (solution, share) in enumerate(lean(family, centre, problem.penalty(family))):
        model = Model(family.prior(solution.weights), partial(average, segment), se_power)
        fits.append(replace(_described(family, solution, model, shifts[segment]), pooled_weight=share))
    return fits


def row_columns(prior: Mixture, data: Likelihood, posterior: Mixture) -> Columns:
    """`lfdr`, the chance that θ is at the point mass; `lfsr`, the chance of getting its sign wrong."""
    at_zero = posterior.mass_at(0)
    # The tail away from the mean is the small one. Take it whole, so that it keeps its digits.
    tail, rises = np.empty(len(data)), posterior.mean > 0
    up, down = np.flatnonzero(rises), np.flatnonzero(~rises)
    tail[up], tail[down] = posterior.take(up).cdf(0), posterior.take(down).sf(0)
    lfsr = np.clip(np.minimum(tail + ~rises * at_zero, 1 - tail + rises * at_zero), 0, 1)
    return {"lfdr": np.minimum(posterior.average(prior.components.is_point()), 1), "lfsr": lfsr}


def table_columns(columns: Columns, frequency: Array | None) -> Columns:
    """`q_value` and `s_value`: the mean `lfdr` and `lfsr` of the rows that are at least as sure."""
    return {
        "q_value": _mean_up_to(columns["lfdr"], frequency),
        "s_value": _mean_up_to(columns["lfsr"], frequency),
    }


def _mean_up_to(rates: Array, frequency: Array | None) -> Array:
    order = np.argsort(rates)
    rising = rates[order]
    tied = rising[1:] <= rising[:-1] * (1 + 1e-12)  # to rounding
    units = np.ones(len(rates)) if frequency is None else frequency[order].astype(float)
    means = rising * units  # in place from here: these are the largest arrays of a large table
    np.cumsum(means, out=means)
    np.cumsum(units, out=units)
    np.divide(means, units, out=rising, where=units > 0)
    rising[:-1][tied] = 1  # so that each takes the mean at the last of its ties
    means[order] = np.fmin.accumulate(rising[::-1], out=units)[::-1]
    return means


def _standardised(data: Likelihood, se_power: float) -> tuple[Normal | StudentT, Array | float]:
    """The observations of θ / se^se_power, and what that adds to each one's log density."""
    assert isinstance(data, Normal | StudentT)
    require(0 <= se_power <= 1, "se_power must be from 0 to 1.")
    if not se_power:
        return data, 0.0
    factor = data.se**se_power
    return replace(data, estimate=data.estimate / factor, se=data.se / factor), -np.log(factor)


def _problem(
    data: Likelihood,
    units: Array,
    shape: Shape,
    null_weight: float | None,
    grid: int | Sequence[float] | None,
) -> Problem:
    require(shape in get_args(Shape), f"components must be one of: {', '.join(get_args(Shape))}.")
    one_slab = shape.startswith("point")
    if isinstance(data, StudentT):
        require(not one_slab, f"{shape} needs normal errors. Leave out df, or use uniform components.")
        shape = "uniform" if shape == "normal" else shape
    if null_weight is None:
        null_weight = 1 if one_slab else 10
    require(1 <= null_weight <= 1e15, "null_weight must be from 1, which is no penalty, to 1e15.")
    if grid is not None:
        require(not one_slab, f"{shape} estimates its one scale, and takes no grid.")
        size = grid if isinstance(grid, int) else len(grid := list(grid))
        require(1 <= size <= MOST_SCALES, f"grid must have from 1 to {MOST_SCALES:,} scales.")
        require(
            isinstance(grid, int) or (any(grid) and all(0 <= scale <= LARGEST_REAL for scale in grid)),
            "The scales in grid must be finite and not negative, and one must be positive.",
        )
    return Problem(binned(data, units), shape, null_weight, grid)


def _described(family: ScaleMixture, solution: Solution, model: Model, log_jacobian: float) -> Fit:
    null, slabs = solution.weights[0], solution.weights[1:]
    values = {
        "pi0": null,
        "mode": family.mode,
        "prior_mean": model.prior.mean[0],
        "prior_sd": model.prior.sd[0],
    }
    if family.shape.startswith("point") and slabs.any():
        values["slab_scale"] = np.sqrt(np.average(family.scales[1:] ** 2, weights=slabs))
    return Fit(
        {name: Parameter(float(value)) for name, value in values.items()},
        model,
        log_likelihood=float(solution.log_likelihood + log_jacobian),
        optimality_gap=solution.optimality_gap,
        status="not_converged" if not solution.converged else "ok" if slabs.any() else "boundary",
        note=None if slabs.any() else "The data show no effects: every estimate is shrunk to the mode.",
    )
