"""Adaptive shrinkage: a unimodal prior with a point mass, for effects that are often near zero."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.checks import LARGEST_REAL, whole_options
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.fitting.reach import require_reach
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.learn import learn
from ebpipe.core.likelihoods import Likelihood, StudentT, likelihood_of
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Model, Shape
from ebpipe.core.priors.form import Form
from ebpipe.core.priors.unimodal import Problem, Slab
from ebpipe.methods.hooks import Hooks, sign_columns

NULL_WEIGHT = 10.0
MOST_SCALES = 1000


@whole_options
def ash(
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    df: ArrayLike | None = None,
    *,
    z: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    trend: bool = False,
    components: Slab = "normal",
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
    covariates
        Numeric terms on which the prior's location depends, on the link's scale.
    trend
        Whether the prior's location and scale depend on a row's precision.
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
    data = likelihood_of({"estimate": estimate, "se": se, "df": df, "z": z})
    form = unimodal(data, components, null_weight, mode, se_power, grid)
    return learn(form, data, frequency, covariates, trend=trend)[0]


def unimodal(
    data: Likelihood,
    components: Slab,
    null_weight: float | None,
    mode: float | str,
    se_power: float,
    grid: int | Sequence[float] | None,
) -> "Unimodal":
    require(components in get_args(Slab), f"components must be one of: {', '.join(get_args(Slab))}.")
    require(0 <= se_power <= 1, "se_power must be from 0 to 1.")
    require(
        mode == "estimate" if isinstance(mode, str) else abs(mode) <= LARGEST_REAL,
        "mode must be a finite number, or 'estimate'.",
    )
    one_slab, slab = components.startswith("point"), components
    if isinstance(data, StudentT):
        require(not one_slab, f"{slab} needs normal errors. Leave out df, or use uniform components.")
        slab = "uniform" if slab == "normal" else slab
    require(
        null_weight is None or 1 <= null_weight <= 1e15,
        "null_weight must be from 1, which is no penalty, to 1e15.",
    )
    if grid is not None:
        require(not one_slab, f"{slab} estimates its one scale, and takes no grid.")
        size = grid if isinstance(grid, int) else len(grid := list(grid))
        require(1 <= size <= MOST_SCALES, f"grid must have from 1 to {MOST_SCALES:,} scales.")
        require(
            isinstance(grid, int) or (any(grid) and all(0 <= scale <= LARGEST_REAL for scale in grid)),
            "The scales in grid must be finite and not negative, and one must be positive.",
        )
    given = None if isinstance(mode, str) else float(mode)
    note = "With df the components are uniform." if slab != components else None
    return Unimodal(
        given, given, se_power, slab, 1.0 if one_slab and not null_weight else null_weight, grid, note
    )


@dataclass(frozen=True)
class Unimodal(Form):
    spike: float | None = None  # the mode, unless it is to be estimated
    centre: float | None = None
    se_power: float = 0.0
    slab: Slab = "normal"
    null_weight: float | None = None
    grid: int | Sequence[float] | None = None
    note: str | None = None

    def fit(self, sample: Sample, rng: np.random.Generator | None) -> Fit:
        problem = Problem(sample, self.slab, self.null_weight or NULL_WEIGHT, self.grid)
        family = problem.family(problem.best_mode() if self.spike is None else self.spike)
        if isinstance(self.grid, Sequence):
            sds = 4 if self.slab == "normal" else 1  # a uniform ends at its scale
            reach = family.mode + sds * max(self.grid) * np.linspace(-1, 1, 101)
            require_reach(reach, sample.unmoved, sample.units)
        solution, _ = problem.solve(family)
        shape = Shape(family.prior(solution.weights), spike=self.spike)
        if rng:  # left to itself, the null is worth no more than a fiftieth of the units
            null_count = self.null_weight or float(np.clip(sample.for_draws.size / 50, 0.5, NULL_WEIGHT))
            drawn = problem.posterior(family, null_count, rng)
            shape = replace(
                problem.with_estimated_mode(drawn) if self.spike is None else drawn, prior=shape.prior
            )

        slabs = solution.weights[1:]
        values = {"pi0": solution.weights[0], "mode": family.mode}
        values |= {name: value[0] for name, value in super().describe(shape.prior).items()}
        if problem.has_one_slab and slabs.any():
            values["slab_scale"] = family.scales[1]
        notes = [
            None if slabs.any() else "The data show no effects: every estimate is shrunk to the mode.",
            self.note,
        ]
        return Fit(
            {name: Parameter(float(value)) for name, value in values.items()},
            Model(shape),
            curves={"grid": {"scale": family.scales, "weight": solution.weights}},
            log_likelihood=solution.log_likelihood,
            optimality_gap=solution.optimality_gap,
            status="not_converged" if not solution.converged else "ok" if slabs.any() else "boundary",
            note=" ".join(filter(None, notes)) or None,
        )

    def describe(self, priors: Mixture) -> Columns:
        return {"pi0": priors.average(priors.components.is_point())} | super().describe(priors)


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


HOOKS = Hooks(form=unimodal, chance_columns=sign_columns, table_columns=table_columns)
