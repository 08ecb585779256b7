"""Kiefer and Wolfowitz's nonparametric maximum likelihood estimate of the prior."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array
from ebpipe.core.bins import Binned, binned, outline
from ebpipe.core.checks import LARGEST_REAL, frequencies, whole_options
from ebpipe.core.errors import require
from ebpipe.core.families import Atoms
from ebpipe.core.fit import Fit, Model, Parameter, Status
from ebpipe.core.likelihoods import ONE_TRIAL, Binomial, Likelihood, Poisson, likelihood_of, shows_mean_alone
from ebpipe.core.mixture import Mixture
from ebpipe.core.reach import require_reach
from ebpipe.core.segments import Segments
from ebpipe.core.weights.bumps import Bumps, Smoothed, points_for, smooth
from ebpipe.core.weights.grids import adaptive_grid
from ebpipe.core.weights.segments import SMALL_SEGMENT, lean_weights
from ebpipe.core.weights.solver import Solution, solve_binned

MOST_POINTS = 10_000
BUMPS, SEGMENT_BUMPS = 300, 120

Grid = int | Sequence[float] | None


@whole_options
def npmle(
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    df: ArrayLike | None = None,
    *,
    z: ArrayLike | None = None,
    count: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    successes: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    grid: Grid = None,
) -> Fit:
    """Find the prior of greatest marginal likelihood, among all priors on a grid.

    Parameters
    ----------
    estimate, se, df
        Measurements with normal errors, or t errors where `df` is given.
    z
        In their place, statistics with standard error 1.
    count, exposure
        Or Poisson counts.
    successes, trials
        Or binomial counts.
    frequency
        How many units each row stands for.
    grid
        The points, or how many even ones over the range of the data. The default follows the data.

    Returns
    -------
    Fit
        Its prior has the points with positive weight, and its curve `grid` has them all.

    References
    ----------
    Kiefer and Wolfowitz (1956), Consistency of the maximum likelihood estimator in the presence of
    infinitely many incidental parameters.

    Examples
    --------
    >>> prior = npmle([0, 20], 1, frequency=[30, 10]).model.prior
    >>> prior.components.at.ravel(), prior.weights.ravel()
    (array([ 0., 20.]), array([0.75, 0.25]))
    """
    counts = {"count": count, "exposure": exposure, "successes": successes, "trials": trials}
    data = likelihood_of({"estimate": estimate, "se": se, "df": df, "z": z} | counts)
    bins = _informative(data, frequencies(frequency, len(data)))
    points = _points(bins, grid)
    solution = solve_binned(Atoms(points[:, None]), bins)
    means, totals = outline(bins)  # all that the model holds of the rows

    def average() -> Mixture:
        smoothed = smooth(Bumps.for_data(means, totals, BUMPS), means, totals)
        return smoothed.prior(means, points if _is_points(grid) else points_for(means, totals))

    fit = _described(points, solution, average)
    return replace(fit, status="not_identified", note=ONE_TRIAL) if shows_mean_alone(data) else fit


def fit_segments(segments: Segments, pooled: Fit, *, grid: Grid = None) -> list[Fit]:
    """Each segment's own weights on the pooled grid, leaning on the pooled weights."""
    data = likelihood_of(segments.roles)
    units = frequencies(segments.roles.get("frequency"), len(data))
    points, weights = pooled.curves["grid"]["theta"], pooled.curves["grid"]["weight"]
    leaning = lean_weights(Atoms(points[:, None]), data, units, segments.bounds, weights)

    @cache
    def shared() -> tuple[Smoothed, Array | None]:
        means, totals = outline(_informative(data, units))
        whole = smooth(Bumps.for_data(means, totals, SEGMENT_BUMPS), means, totals)
        return whole, points if _is_points(grid) else points_for(means, totals)

    def average(segment: int, share: float) -> Mixture:
        assert pooled.model
        rows = segments.rows(segment)
        own, counts = data.take(rows), units[rows]
        if share == 1 or not counts[np.isfinite(own.raw)].any():
            return pooled.model.averaged
        if len(own) > SMALL_SEGMENT:
            own, counts = outline(_informative(own, counts))
        whole, carrier = shared()
        strength = segments.units[segment] * share / (1 - share)
        return smooth(whole.bumps, own, counts, whole, strength).prior(own, carrier)

    return [
        _described(points, solution, partial(average, segment, share), share)
        for segment, (solution, share) in enumerate(leaning)
    ]


def _informative(data: Likelihood, units: Array) -> Binned:
    """A row with no exposure or no trials has likelihood 1 under any prior."""
    if isinstance(data, Poisson | Binomial):
        units = units * np.isfinite(data.raw)
        require(units.any(), "No row has any exposure or trials, so the data say nothing about the prior.")
    return binned(data, units)


def _is_points(grid: Grid) -> bool:
    """If so, θ can be nowhere else, and the smooth prior stays on them too."""
    return not (grid is None or isinstance(grid, int))


def _points(bins: Binned, grid: Grid) -> Array:
    if not _is_points(grid) and shows_mean_alone(bins.data):  # of the best priors, the one that claims least
        return np.array([np.average(bins.data.raw, weights=bins.units)])
    if grid is None:
        return adaptive_grid(bins)
    if isinstance(grid, int):
        require(2 <= grid <= MOST_POINTS, f"grid must be from 2 to {MOST_POINTS:,} points.")
        raw = bins.data.raw
        return np.unique(np.linspace(raw.min(), raw.max(), grid))
    require(1 <= len(grid) <= MOST_POINTS, f"grid must have from 1 to {MOST_POINTS:,} points.")
    points = np.unique(np.asarray(grid, dtype=float))
    low = 0 if isinstance(bins.data, Poisson | Binomial) else -LARGEST_REAL
    high = 1 if isinstance(bins.data, Binomial) else LARGEST_REAL
    require(low <= points[0] and points[-1] <= high, f"The points of grid must be from {low:g} to {high:g}.")
    require_reach(points, bins.data, bins.units)
    return points


def _described(
    points: Array, solution: Solution, average: Callable[[], Mixture], pooled_weight: float | None = None
) -> Fit:
    used = solution.weights > 0
    prior = Mixture(solution.weights[used, None], Atoms(points[used, None]))
    values = {"prior_mean": prior.mean[0], "prior_sd": prior.sd[0], "support_size": prior.size}
    status: Status = "not_converged" if not solution.converged else "ok" if prior.size > 1 else "boundary"
    notes = {
        "not_converged": "The solver stopped short of the optimum: see optimality_gap.",
        "boundary": "The units vary no more than chance explains: the prior is a single point.",
    }
    return Fit(
        {name: Parameter(float(value)) for name, value in values.items()},
        Model(prior, average),
        curves={"grid": {"theta": points, "weight": solution.weights}} if pooled_weight is None else {},
        log_likelihood=solution.log_likelihood,
        optimality_gap=solution.optimality_gap,
        pooled_weight=pooled_weight,
        status=status,
        note=notes.get(status),
    )
