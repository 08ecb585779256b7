"""Kiefer and Wolfowitz's nonparametric maximum likelihood estimate of the prior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array
from ebpipe.core.checks import LARGEST_REAL, whole_options
from ebpipe.core.errors import require
from ebpipe.core.families import Atoms
from ebpipe.core.fit import Fit, Parameter, Status
from ebpipe.core.fitting.bins import Binned
from ebpipe.core.fitting.grids import adaptive_grid
from ebpipe.core.fitting.reach import require_reach
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.fitting.solver import solve_weights
from ebpipe.core.learn import learn
from ebpipe.core.likelihoods import likelihood_of
from ebpipe.core.likelihoods.binomial import ONE_TRIAL
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Model, Shape
from ebpipe.core.priors.form import Form
from ebpipe.core.priors.free import with_free_posterior
from ebpipe.methods.hooks import Hooks

MOST_POINTS = 10_000
NOTES = {
    "not_converged": "The solver stopped short of the optimum: see optimality_gap.",
    "boundary": "The units vary no more than chance explains: the prior is a single point.",
    "not_identified": ONE_TRIAL,
}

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
    covariates: Mapping[str, ArrayLike] | None = None,
    trend: bool = False,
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
    covariates
        Numeric terms on which the prior's location depends, on the link's scale.
    trend
        Whether the prior's location and scale depend on a row's precision.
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
    return learn(Discrete(grid), data, frequency, covariates, trend=trend)[0]


@dataclass(frozen=True)
class Discrete(Form):
    """Maximise Σ units log Σₖ weightₖ p(row | pointₖ) over the weights."""

    grid: Grid

    def fit(self, sample: Sample, rng: np.random.Generator | None) -> Fit:
        points = self._points(sample.sorted)
        solution = solve_weights(Atoms(points[:, None]), sample)
        used = solution.weights > 0
        prior = Mixture(solution.weights[used, None], Atoms(points[used, None]))
        shape = Shape(prior)
        if rng:
            shape = with_free_posterior(shape, sample, rng, points if self._is_given else None)
        values = {"prior_mean": prior.mean[0], "prior_sd": prior.sd[0], "support_size": prior.size}
        status: Status = "not_converged" if not solution.converged else "ok" if prior.size > 1 else "boundary"
        status = "not_identified" if sample.data.shows_mean_alone else status
        return Fit(
            {name: Parameter(float(value)) for name, value in values.items()},
            Model(shape),
            curves={"grid": {"theta": points, "weight": solution.weights}},
            log_likelihood=solution.log_likelihood,
            optimality_gap=solution.optimality_gap,
            status=status,
            note=NOTES.get(status),
        )

    @property
    def _is_given(self) -> bool:
        return not (self.grid is None or isinstance(self.grid, int))

    def _points(self, bins: Binned) -> Array:
        grid, link = self.grid, bins.data.link
        if not self._is_given and bins.data.shows_mean_alone:  # of the best priors, the one that claims least
            return np.array([np.average(bins.data.raw, weights=bins.units)])
        if grid is None:
            return adaptive_grid(bins)
        if isinstance(grid, int):
            require(2 <= grid <= MOST_POINTS, f"grid must be from 2 to {MOST_POINTS:,} points.")
            return np.unique(np.linspace(bins.data.raw.min(), bins.data.raw.max(), grid))
        require(1 <= len(grid) <= MOST_POINTS, f"grid must have from 1 to {MOST_POINTS:,} points.")
        points = np.unique(np.asarray(grid, dtype=float))
        low, high = max(link.low, -LARGEST_REAL), min(link.high, LARGEST_REAL)
        require(
            low <= points[0] and points[-1] <= high, f"The points of grid must be from {low:g} to {high:g}."
        )
        require_reach(points, bins.data, bins.units)
        return points


HOOKS = Hooks(form=lambda data, grid: Discrete(grid))
