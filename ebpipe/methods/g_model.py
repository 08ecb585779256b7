"""g-modelling: a smooth prior on a grid, whose log is a spline, by penalised maximum likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.checks import whole_options
from ebpipe.core.errors import InputError, require
from ebpipe.core.families import Atoms
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.fitting.reach import require_reach
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.fitting.splines import natural_spline, polynomial
from ebpipe.core.learn import learn
from ebpipe.core.likelihoods import Likelihood, Poisson, likelihood_of
from ebpipe.core.likelihoods.binomial import ONE_TRIAL
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Model, Shape
from ebpipe.core.priors.form import Form
from ebpipe.core.priors.spline import Point, Problem, accuracy, minimise
from ebpipe.core.priors.spline_grid import MOST_POINTS, lay_grid
from ebpipe.methods.hooks import Hooks

MOST_FUNCTIONS = 50
MOST_COUNTS = 2000  # the longest table of counts that is listed in full
ATOM_SCALE = 30.0  # all but frees the atom from the penalty, or a narrow peak would take its mass

BasisOption = Literal["spline", "polynomial"] | Sequence[Sequence[float]]


@whole_options
def g_model(
    count: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    *,
    successes: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    z: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    trend: bool = False,
    grid: int | Sequence[float] | None = None,
    basis: BasisOption = "spline",
    degree: int | None = None,
    penalty: float = 1.0,
    atom: float | None = None,
    zero_truncated: bool = False,
    max_count: int | None = None,
) -> Fit:
    """Fit g ∝ exp(Q α) on a grid, by minimising -log-likelihood + penalty ‖α‖.

    Parameters
    ----------
    count, exposure, successes, trials, estimate, se, z
        Poisson, binomial or normal observations.
    frequency
        How many units each row stands for.
    covariates
        Numeric terms on which the prior's location depends, on the link's scale.
    trend
        Whether the prior's location and scale depend on a row's precision.
    grid
        The increasing values that θ may take, or how many to lay from the data.
    basis
        Q: a natural spline or a polynomial, with centred columns of length 1; or a matrix with a row
        for each grid point, used as it is. On a grid laid from the data the spline is joined by the
        conjugate family, so that the penalty draws g toward a gamma, beta or normal.
    degree
        The spline's degrees of freedom, or the polynomial's degree: 5, rising to 10 with the number
        of units for a spline on a grid laid from the data.
    penalty
        Efron's c0.
    atom
        A value of θ that gets a free mass of its own.
    zero_truncated
        Units with a count of 0 were never seen.
    max_count
        Rows with a larger count get a posterior but take no part in the fit.

    Returns
    -------
    Fit
        The curve `prior` has g and its cdf, each with a standard error and a bias.

    References
    ----------
    Efron (2016), Empirical Bayes deconvolution estimates.

    Examples
    --------
    >>> fit = g_model([3, 5, 7, 60, 70], frequency=[40] * 5)
    >>> round(fit.parameters["prior_mean"].value)
    29
    """
    counts = {"count": count, "exposure": exposure, "successes": successes, "trials": trials}
    data = likelihood_of(counts | {"estimate": estimate, "se": se, "z": z})
    form = Spline(grid, basis, degree, penalty, atom, zero_truncated, max_count)
    return learn(form, data, frequency, covariates, trend=trend)[0]


@dataclass(frozen=True)
class Spline(Form):
    grid: int | Sequence[float] | None
    basis: BasisOption
    degree: int | None
    penalty: float
    atom: float | None
    zero_truncated: bool
    max_count: int | None

    def __post_init__(self) -> None:
        degree = self.degree
        require(
            degree is None or 1 <= degree <= MOST_FUNCTIONS, f"degree must be from 1 to {MOST_FUNCTIONS}."
        )
        require(0 <= self.penalty <= 1e100, "penalty must be a number, 0 or more.")
        object.__setattr__(self, "spike", self.atom)

    def sample(
        self, data: Likelihood, frequency: ArrayLike | None, covariates: Mapping[str, ArrayLike] | None
    ) -> Sample:
        if not isinstance(data, Poisson):
            require(
                not self.zero_truncated and self.max_count is None,
                "zero_truncated and max_count are for counts.",
            )
            return Sample.of(data, frequency, covariates)
        wanted = data.count <= (np.inf if self.max_count is None else self.max_count)
        require(wanted.any(), "No row says anything about the prior: each is past max_count.")
        sample = Sample.of(data, frequency, covariates, wanted)
        if self.zero_truncated:
            require(
                sample.data.raw.all(), "zero_truncated says that no count of 0 was seen, but some count is 0."
            )
            require(
                not np.ptp(sample.data.log_precision), "zero_truncated needs the same exposure in every row."
            )
        return replace(sample, zero_truncated=self.zero_truncated)

    def fit(self, sample: Sample, rng: np.random.Generator | None) -> Fit:
        grid, basis, layout = self.grid, self.basis, None
        rows = sample.bins.members if sample.place else sample.plain.shortened
        data, units = rows.unmoved, rows.units
        if grid is None or isinstance(grid, int):
            require(grid is None or 10 <= grid <= MOST_POINTS, f"grid must be from 10 to {MOST_POINTS:,}.")
            require(
                isinstance(basis, str), "A basis matrix needs `grid`: the point that each row belongs to."
            )
            layout = lay_grid(data, units, grid)
        theta = layout.theta if layout else np.asarray(grid, dtype=float)
        require(
            theta.ndim == 1 and 2 <= len(theta) <= MOST_POINTS, f"grid needs 2 to {MOST_POINTS:,} points."
        )
        _check_support(theta, data, self.zero_truncated)
        if not layout:
            require_reach(theta if self.atom is None else np.union1d(theta, self.atom), data, units)
        if layout and isinstance(basis, str) and basis == "spline":
            supported = min(np.log(rows.size), len(np.unique(data.raw)) / 3, len(theta) - 3)
            functions = layout.spline(self.degree or int(np.clip(supported, 5, 10)))
        else:
            functions = _functions(theta, basis, self.degree or 5)
        if self.atom is not None:
            _check_support(np.array([self.atom]), data, self.zero_truncated)
            theta, functions = _with_atom(theta, functions, self.atom, ATOM_SCALE if layout else 1.0)

        problem = Problem(sample, theta, functions, self.penalty)
        fit = _report(problem, *minimise(problem), self)
        if rng and fit.model:
            from ebpipe.core.priors.free import with_free_posterior  # here, as a plug-in fit compiles nothing

            given = None if layout and not self.zero_truncated else theta
            fit = replace(fit, model=Model(with_free_posterior(fit.model.shape, sample, rng, given)))
        if sample.data.shows_mean_alone:
            return replace(fit, status="not_identified", note=ONE_TRIAL)
        if layout and layout.too_precise and not fit.note:
            note = (
                f"{layout.too_precise:,} units are more precise than the grid: their means are rounded to it."
            )
            return replace(fit, note=note)
        return fit


def _check_support(theta: Array, data: Likelihood, zero_truncated: bool) -> None:
    require(np.isfinite(theta).all(), "grid and atom must be finite.")
    require((np.diff(theta) > 0).all(), "grid must be increasing.")
    if data.link.high == 1:
        require(theta[0] >= 0 and theta[-1] <= 1, "For proportions, grid and atom must lie in [0, 1].")
    require(theta[0] >= data.link.low, "For counts, grid and atom must not be negative.")
    require(theta[0] > 0 or not zero_truncated, "With zero_truncated, grid and atom must be positive.")


def _with_atom(theta: Array, functions: Array, atom: float, scale: float) -> tuple[Array, Array]:
    """Put the atom on the grid, if it is not there already, and its indicator in the basis."""
    place = np.abs(theta - atom).argmin()
    if abs(theta[place] - atom) > 1e-6 * np.diff(theta).min():
        place = np.searchsorted(theta, atom)
        functions = np.insert(functions, place, [np.interp(atom, theta, f) for f in functions.T], axis=0)
        theta = np.insert(theta, place, atom)
    indicator = np.arange(len(theta)) == place
    return np.where(indicator, atom, theta), np.column_stack([scale * indicator, functions])


def _functions(theta: Array, basis: BasisOption, degree: int) -> Array:
    """Efron's Q."""
    if isinstance(basis, str):
        require(basis in ("spline", "polynomial"), "basis must be 'spline', 'polynomial' or a matrix.")
        columns = (natural_spline if basis == "spline" else polynomial)(theta, degree)(theta)
        columns -= columns.mean(axis=0)
        columns /= np.linalg.norm(columns, axis=0)
    else:
        try:
            columns = np.array(basis, dtype=float, ndmin=2)
        except ValueError:
            raise InputError("The rows of basis must be of one length.") from None
        require(len(columns) == len(theta), f"basis has {len(columns)} rows for {len(theta)} grid points.")
        require(1 <= columns.shape[1] <= MOST_FUNCTIONS, f"basis must have 1 to {MOST_FUNCTIONS} columns.")
        require(np.isfinite(columns).all(), "basis must be finite.")
    return columns


def _report(problem: Problem, point: Point, converged: bool, form: Spline) -> Fit:
    seen = problem.sample.chance_seen(Atoms(problem.grid[:, None]))[:, 0] if form.zero_truncated else 1
    prior, size = Mixture.of(Atoms, point.g / seen, at=problem.grid), len(point.alpha)
    term = np.repeat(np.arange(1, size + 1), len(problem.grid))
    curves = {"basis": {"term": term, "theta": np.tile(problem.grid, size), "q": problem.basis.T.ravel()}}
    information, dimensions = point.information, size - 1
    if table := _count_table(problem, point, form.max_count):
        curves["frequencies"], information = table
        dimensions += isinstance(form.basis, str)  # for counts, Efron's Q has a constant column too
    curves["prior"] = {"theta": problem.grid, "g": point.g, "cdf": np.cumsum(point.g)}
    curves["prior"] |= accuracy(problem, point, information) | {"g_corrected": prior.weights[:, 0]}

    values = {"prior_mean": prior.mean[0], "prior_sd": prior.sd[0], "objective": point.objective}
    if evidence := np.linalg.norm(point.alpha) * np.trace(information):
        values["S"] = problem.penalty * dimensions / evidence
    if form.atom is not None:
        values["atom_mass"] = prior.weights[problem.grid == form.atom].sum()
    values |= {f"coefficient_{j}": value for j, value in enumerate(point.alpha, 1)}
    fit = Fit(
        parameters={name: Parameter(float(value)) for name, value in values.items()},
        model=Model(Shape(prior, spike=form.atom)),
        curves=curves,
        log_likelihood=float(point.log_likelihood),
    )
    if not converged:
        return replace(fit, status="not_converged", note="The fit did not settle. Try a larger penalty.")
    if not point.alpha.any():
        return replace(fit, status="boundary", note="The penalty outweighs the data: g is flat on the grid.")
    return fit


def _count_table(problem: Problem, point: Point, max_count: int | None) -> tuple[Columns, Array] | None:
    """Observed and fitted frequencies, and the expected information, where all units share one exposure."""
    sample, data = problem.sample, problem.sample.data
    if not isinstance(data, Poisson) or np.ptp(data.exposure) or sample.place:
        return None
    first, last = int(sample.zero_truncated), int(data.count.max() if max_count is None else max_count)
    if last > MOST_COUNTS:
        return None
    counts = np.arange(first, last + 1.0)
    table = replace(sample, data=Poisson.of(counts, data.exposure[0]), frequency=None)
    fitted = sample.size * point.g @ np.exp(table.log_evidence(Atoms(problem.grid[:, None])))
    observed = np.bincount(data.count.astype(int), sample.units, last + 1)[first:]
    information = replace(problem, sample=replace(table, frequency=fitted)).at(point.alpha).information
    return {"count": counts, "observed": observed, "fitted": fitted}, information


HOOKS = Hooks(form=lambda data, **options: Spline(**options))
