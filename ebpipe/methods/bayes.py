"""Bayes' rule with a prior that the user gives: over named states, or over a number."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.checks import LARGEST_REAL, frequencies
from ebpipe.core.errors import InputError, require
from ebpipe.core.families import Atoms, Betas, Gammas, Normals
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.likelihoods import Likelihood, likelihood_of
from ebpipe.core.mixture import Mixture, log_marginal
from ebpipe.core.model import Model, Shape
from ebpipe.core.states import Table, fit_states
from ebpipe.methods.hooks import Hooks, Scored

MAX_POINTS = 100_000
FORMS = "{shape, rate} for counts, {alpha, beta} for successes, {mean, sd} for estimates, or {at, weight}"


def bayes(
    count: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    *,
    successes: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    df: ArrayLike | None = None,
    z: ArrayLike | None = None,
    observed: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    prior: Mapping[str, float | Sequence[float]] | None = None,
    likelihood: Table | None = None,
    actions: Table | None = None,
    sequential: bool = False,
) -> Fit:
    """Each row's posterior, its mode and its evidence, under the given prior.

    Parameters
    ----------
    count, exposure, successes, trials, estimate, se, df, z
        Numeric data, of one kind.
    observed
        Named observations: one for each row, or a table with several for each row.
    frequency
        How many units each row stands for.
    prior
        For numbers: `{"shape", "rate"}`, `{"alpha", "beta"}`, `{"mean", "sd"}`, or a grid,
        `{"at", "weight"}`. For named observations: each state's weight. Weights are equal by default.
    likelihood
        For each state, the probability of each named observation.
    actions
        For each action, its loss in each state.
    sequential
        Take the rows in turn as named observations of one unit, each starting from the posterior before it.

    Examples
    --------
    >>> asks = {"buyer": {"asks": 0.9}, "browser": {"asks": 0.3}}
    >>> fit = bayes(observed=["asks"], prior={"buyer": 0.2, "browser": 0.8}, likelihood=asks)
    >>> fit.columns["prob_buyer"] * 7
    array([3.])
    """
    if observed is not None:
        return fit_states(observed, frequency, likelihood or {}, prior, actions, sequential)
    require(
        not (likelihood or actions or sequential),
        "likelihood, actions and sequential go with named observations. For numbers, decide with `loss`.",
    )
    counts = {"count": count, "exposure": exposure, "successes": successes, "trials": trials}
    data = likelihood_of(counts | {"estimate": estimate, "se": se, "df": df, "z": z})
    units = frequencies(frequency, len(data))
    given = _prior(prior or {}, data)
    evidence = log_marginal(given, data)
    possible = np.isfinite(evidence)
    require(units @ possible, "The prior rules out every row.")
    fields = vars(given.components) if given.size == 1 and not isinstance(given.components, Normals) else {}
    values = {name: field[0] for name, field in fields.items()} | {
        "prior_mean": given.mean,
        "prior_sd": given.sd,
    }
    return Fit(
        parameters={name: Parameter(value.item()) for name, value in values.items()},
        model=Model(Shape(given)),
        log_likelihood=float(units[possible] @ evidence[possible]),
        note=None if possible.all() else "Rows that the prior rules out are left out of the log-likelihood.",
    )


def _row_columns(rows: Scored) -> Columns:
    evidence = log_marginal(rows.prior, rows.data)
    return {
        "post_mode": np.where(np.isfinite(evidence), _mode(rows.posterior), np.nan),
        "log_evidence": evidence,
    }


def _prior(given: Mapping[str, float | Sequence[float]], data: Likelihood) -> Mixture:
    fields = {name: np.atleast_1d(np.asarray(values, float)) for name, values in given.items()}
    require(
        all(values.size and (np.abs(values) < LARGEST_REAL).all() for values in fields.values()),
        "The prior's numbers must be finite.",
    )
    if fields.keys() - {"weight"} == {"at"}:
        return _grid(fields["at"], fields.get("weight", np.ones_like(fields["at"])), data)
    for family in (Gammas, Betas, Normals):
        if fields.keys() == set(family.__match_args__):
            for name, values in fields.items():
                require(values.size == 1, f"The prior's {name} must be one number.")
                require(name == "mean" or values > 0, f"The prior's {name} must be positive.")
            return Mixture.of(family, **fields)
    raise InputError(f"bayes needs a prior: {FORMS}. It was given: {', '.join(fields) or 'none'}.")


def _grid(at: Array, weight: Array, data: Likelihood) -> Mixture:
    require(len(at) == len(weight) <= MAX_POINTS, f"A grid has one weight a point, and up to {MAX_POINTS:,}.")
    require(weight.min() >= 0 and weight.any(), "A grid's weights cannot be negative, or all 0.")
    require(at.min() >= data.link.low, "A rate cannot be negative.")
    require(at.max() <= data.link.high, "A proportion cannot be above 1.")
    points, position = np.unique(at, return_inverse=True)
    return Mixture.of(Atoms, np.bincount(position, weight), at=points)


def _mode(posterior: Mixture) -> Array:
    """NaN for a beta that is flat or has a peak at each end."""
    match posterior.components:
        case Gammas(shape, rate):
            return (np.maximum(shape - 1, 0) / rate)[0]
        case Betas(alpha, beta):
            rises, falls = np.maximum(alpha - 1, 0), np.maximum(beta - 1, 0)
            at_an_end = np.select([(alpha < 1) & (beta == 1), (alpha == 1) & (beta < 1)], [0, 1], np.nan)
            return np.divide(rises, rises + falls, out=at_an_end, where=rises + falls > 0)[0]
    likeliest = posterior.weights.argmax(axis=0)[None]
    return np.take_along_axis(posterior.components.moments()[0], likeliest, axis=0)[0]


HOOKS = Hooks(row_columns=_row_columns)
