"""g-modelling: a smooth prior on a grid, whose log is a spline, by penalised maximum likelihood."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.checks import frequencies, whole_options
from ebpipe.core.errors import InputError, require
from ebpipe.core.families import Atoms
from ebpipe.core.fit import Fit, Model, Parameter
from ebpipe.core.likelihoods import ONE_TRIAL, Binomial, Likelihood, Poisson, likelihood_of, shows_mean_alone
from ebpipe.core.mixture import Mixture
from ebpipe.core.reach import require_reach
from ebpipe.core.segments import Segments
from ebpipe.core.smooth.g_family import Point, Problem, accuracy, averaged, minimise
from ebpipe.core.smooth.grid import MOST_POINTS, lay_grid
from ebpipe.core.smooth.splines import natural_spline, polynomial

MOST_FUNCTIONS = 50
MOST_COUNTS = 2000  # the longest table of counts that is listed in full
ATOM_SCALE = 30.0  # all but frees the atom from the penalty, or a narrow peak would take its mass
SETTLED_ROWS = 200_000  # with this many, doubt about a few coefficients adds nothing to an interval
STANDS_ALONE = 0.1  # a segment that would lean less than this gets a grid of its own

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
    roles = {"count": count, "exposure": exposure, "successes": successes, "trials": trials}
    roles |= {"estimate": estimate, "se": se, "z": z, "frequency": frequency}
    data, units = _informative(roles, zero_truncated, max_count)
    require(len(data), "No row says anything about the prior: each has no trials, or is past max_count.")
    require(degree is None or 1 <= degree <= MOST_FUNCTIONS, f"degree must be from 1 to {MOST_FUNCTIONS}.")
    require(0 <= penalty <= 1e100, "penalty must be a number, 0 or more.")

    layout = None
    if grid is None or isinstance(grid, int):
        require(grid is None or 10 <= grid <= MOST_POINTS, f"grid must be from 10 to {MOST_POINTS:,}.")
        require(isinstance(basis, str), "A basis matrix needs `grid`: the point that each row belongs to.")
        layout = lay_grid(data, units, grid)
    theta = layout.theta if layout else np.asarray(grid, dtype=float)
    require(theta.ndim == 1 and 2 <= len(theta) <= MOST_POINTS, f"grid needs 2 to {MOST_POINTS:,} points.")
    _check_support(theta, data, zero_truncated)
    if not layout:
        require_reach(theta if atom is None else np.union1d(theta, atom), data, units)
    if layout and isinstance(basis, str) and basis == "spline":
        supported = min(np.log(units.sum()), len(np.unique(data.raw)) / 3, len(theta) - 3)
        functions = layout.spline(degree or int(np.clip(supported, 5, 10)))
    else:
        functions = _functions(theta, basis, degree or 5)
    if atom is not None:
        _check_support(np.array([atom]), data, zero_truncated)
        theta, functions = _with_atom(theta, functions, atom, ATOM_SCALE if layout else 1.0)

    problem = Problem(data, units, theta, functions, penalty, zero_truncated)
    fit = _report(problem, *minimise(problem), basis, atom, max_count)
    if shows_mean_alone(data):
        return replace(fit, status="not_identified", note=ONE_TRIAL)
    if layout and layout.too_precise and not fit.note:
        note = (
            f"{layout.too_precise:,} units are more precise than the grid: their results are rounded to it."
        )
        return replace(fit, note=note)
    return fit


def fit_segments(
    segments: Segments,
    pooled: Fit,
    *,
    basis: BasisOption = "spline",
    atom: float | None = None,
    zero_truncated: bool = False,
    max_count: int | None = None,
    **options: Any,
) -> list[Fit]:
    """Fit each segment along with κ imagined units drawn from the pooled prior.

    κ comes from how much more the segments' scores at the pooled prior vary than chance would have them.
    """
    shared: dict[str, Any] = {"basis": basis, "atom": atom, "max_count": max_count}
    theta, g = pooled.curves["prior"]["theta"], pooled.curves["prior"]["g"]
    alpha = np.array([p.value for name, p in pooled.parameters.items() if name.startswith("coefficient_")])
    functions = pooled.curves["basis"]["q"].reshape(len(alpha), -1).T

    def problem_of(segment: int, borrowed: float = 0.0) -> Problem:
        data, units = _informative(segments.arguments(segments.rows(segment)), zero_truncated, max_count)
        return Problem(data, units, theta, functions, 0.0, zero_truncated, borrowed * g)

    centred = functions - g @ functions
    whiten = np.linalg.pinv((centred.T * g) @ centred, rcond=1e-10, hermitian=True)
    sizes, excess, information = np.zeros(len(segments)), np.zeros(len(segments)), np.zeros_like(whiten)
    for segment in range(len(segments)):
        problem = problem_of(segment)
        point = problem.at(alpha)
        sizes[segment] = problem.units.sum()
        excess[segment] = point.gradient @ whiten @ point.gradient - np.trace(whiten @ point.information)
        information += point.information
    worth = whiten @ information / sizes.sum()  # of a unit, against one seen without noise
    signal = np.trace(worth @ worth)
    # The scores sum to nothing over the segments, which takes a share of each one's variance.
    share, usable = sizes / sizes.sum(), sizes > 0
    found = np.sum(excess[usable] / sizes[usable] + share[usable] * np.trace(worth))
    found -= np.sqrt(2 * signal * (usable.sum() - 1))  # one standard error, in favour of pooling
    expected = signal * np.sum(np.maximum(sizes - 1, 0) * (1 - share))
    borrowed = min(expected / found, sizes.sum()) if found > 0 and expected > 0 else sizes.sum()

    def lean(segment: int) -> Fit:
        weight = borrowed / (borrowed + sizes[segment] * signal / (np.trace(worth) or 1))
        if weight < STANDS_ALONE and borrowed < sizes.sum():
            roles = segments.arguments(segments.rows(segment))
            with suppress(InputError):
                alone = g_model(**roles, **shared, **options, zero_truncated=zero_truncated)
                return replace(alone, pooled_weight=0.0)
        problem = problem_of(segment, borrowed)
        if not len(problem.data):
            return replace(pooled, log_likelihood=0.0, pooled_weight=1.0)
        fit = _report(problem, *minimise(problem, alpha), **shared)
        parameters = {**fit.parameters, "borrowed_units": Parameter(borrowed)}
        return replace(fit, parameters=parameters, pooled_weight=weight)

    return [lean(segment) for segment in range(len(segments))]


def _informative(
    roles: dict[str, Any], zero_truncated: bool, max_count: int | None
) -> tuple[Likelihood, Array]:
    """The rows that bear on the prior, and their frequencies."""
    data = likelihood_of(roles)
    units = frequencies(roles.get("frequency"), len(data))
    kept = (units > 0) & ~np.isnan(data.raw)
    if not isinstance(data, Poisson):
        require(not zero_truncated and max_count is None, "zero_truncated and max_count are for counts.")
    elif max_count is not None:
        kept &= data.count <= max_count
    if not kept.all():
        data, units = data.take(kept), units[kept]
    if zero_truncated and isinstance(data, Poisson):
        require(data.count.all(), "zero_truncated says that no count of 0 was seen, but some count is 0.")
        require(not np.diff(data.exposure).any(), "zero_truncated needs the same exposure in every row.")
    return data, units


def _check_support(theta: Array, data: Likelihood, zero_truncated: bool) -> None:
    require(np.isfinite(theta).all(), "grid and atom must be finite.")
    require((np.diff(theta) > 0).all(), "grid must be increasing.")
    if isinstance(data, Binomial):
        require(theta[0] >= 0 and theta[-1] <= 1, "For proportions, grid and atom must lie in [0, 1].")
    if isinstance(data, Poisson):
        require(theta[0] >= 0, "For counts, grid and atom must not be negative.")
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


def _report(
    problem: Problem,
    point: Point,
    converged: bool,
    basis: BasisOption,
    atom: float | None,
    max_count: int | None,
) -> Fit:
    def prior_from(g: Array) -> Mixture:
        return Mixture.of(Atoms, g / problem.chance_seen, at=problem.grid)

    def average() -> Mixture:
        return prior_from(averaged(replace(bare), point))

    bare = replace(problem)  # a fit that is kept must not keep the likelihood matrix alive
    prior, size = prior_from(point.g), len(point.alpha)
    curves = {}
    if not np.any(problem.borrowed):  # a segment that borrows has the pooled fit's basis
        term = np.repeat(np.arange(1, size + 1), len(problem.grid))
        curves["basis"] = {"term": term, "theta": np.tile(problem.grid, size), "q": problem.basis.T.ravel()}
    information, dimensions = point.information, size - 1
    if table := _count_table(problem, point, max_count):
        curves["frequencies"], information = table
        dimensions += isinstance(basis, str)  # for counts, Efron's Q has a constant column too
    curves["prior"] = {"theta": problem.grid, "g": point.g, "cdf": np.cumsum(point.g)}
    curves["prior"] |= accuracy(problem, point, information) | {"g_corrected": prior.weights[:, 0]}

    values = {"prior_mean": prior.mean[0], "prior_sd": prior.sd[0], "objective": point.objective}
    if evidence := np.linalg.norm(point.alpha) * np.trace(information):
        values["S"] = problem.penalty * dimensions / evidence
    if atom is not None:
        values["atom_mass"] = prior.weights[problem.grid == atom].sum()
    values |= {f"coefficient_{j}": value for j, value in enumerate(point.alpha, 1)}
    fit = Fit(
        parameters={name: Parameter(float(value)) for name, value in values.items()},
        model=Model(prior, average if len(problem.data) < SETTLED_ROWS else None),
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
    data = problem.data
    if not isinstance(data, Poisson) or np.ptp(data.exposure):
        return None
    first, last = int(problem.zero_truncated), int(data.count.max() if max_count is None else max_count)
    if last > MOST_COUNTS:
        return None
    counts = np.arange(first, last + 1.0)
    table = Poisson.of(counts, data.exposure[0])
    chances = np.exp(table.log_density(problem.grid[:, None]))
    fitted = problem.units.sum() * (point.g / problem.chance_seen) @ chances
    observed = np.bincount(data.count.astype(int), problem.units, last + 1)[first:]
    information = replace(problem, data=table, units=fitted).at(point.alpha).information
    return {"count": counts, "observed": observed, "fitted": fitted}, information
