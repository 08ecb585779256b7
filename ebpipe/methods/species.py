"""The missing-species problem: what more sampling would find, and how much has not been seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.checks import whole_options
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Parameter, Status
from ebpipe.core.species import richness, series
from ebpipe.core.species.gamma import FisherGamma
from ebpipe.core.species.good_turing import good_turing
from ebpipe.core.species.table import Abundances

LARGEST_MAX_COUNT = 10_000
LARGEST_EFFORT = 1e6
CUT_OFF_EVIDENCE = 8.0  # the gain in log-likelihood at which a table is taken to be cut off
RARE_COUNTS = (10, 5, 3)  # the recommended curve fits up to the first of these that the model suits
RARE_CEILING = 100.0  # rare species beside a common class need γ > 1, which leaves the curve concave
MODEL_ERROR = 0.015  # times log(1 + t)²: the recommended curve's typical relative bias in simulations


@whole_options
def species(
    count: ArrayLike,
    *,
    frequency: ArrayLike | None = None,
    t: float | Sequence[float] = (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 5, 7.5, 10),
    max_count: int | None = None,
    species_beyond: int = 0,
    sightings: int | None = None,
    euler_terms: int = 9,
    level: float = 0.95,
) -> Fit:
    """Estimate the new species that t times as much sampling again would find, and the total unseen.

    Parameters
    ----------
    count, frequency
        How often each species was seen, and how many species each row stands for. Zeros are passed over.
    t
        The further effort, in units of the first sample.
    max_count
        The count at which the table is cut off. By default, a table that ends abruptly is cut off there.
    species_beyond, sightings
        For a table that is cut off: how many species it leaves out, and all sightings, theirs included.
    euler_terms
        The terms in Efron and Thisted's estimator.

    Returns
    -------
    Fit
        The curve "new_species" has each estimator at each t; read the "recommended" one, where it is
        `trusted`. The curve "good_turing" has the smoothed frequencies.

    References
    ----------
    Efron and Thisted (1976), Estimating the number of unseen species.
    Orlitsky, Suresh and Wu (2016), Optimal prediction of the number of unseen species.

    Examples
    --------
    >>> curve = species([1, 2, 3], frequency=[100, 30, 10], t=1).curves["new_species"]
    >>> curve["new_species"][curve["estimator"] == "good_toulmin"]
    array([80.])
    """
    effort = np.unique(np.asarray(t, dtype=float))
    require(
        0 < len(effort) <= 1000 and ((effort >= 0) & (effort <= LARGEST_EFFORT)).all(),
        f"t must be 1 to 1,000 numbers, each from 0 to {LARGEST_EFFORT:,.0f}.",
    )
    require(1 <= euler_terms <= 100, f"euler_terms must be from 1 to 100, not {euler_terms}.")
    require(0 < level < 1, f"level must be between 0 and 1, not {level}.")
    z = float(special.ndtri((1 + level) / 2))
    given = _table(Abundances.of(count, frequency), max_count, species_beyond, sightings)
    gamma = _fit_whole_table(given)
    table = gamma.table
    log_series = FisherGamma.at_shape(table, 0.0)
    rare, rivals = _fit_rare_species(table)
    status, note = _diagnosis(given, gamma)
    horizon = 0.0 if status == "not_identified" else _horizon(table, rare)

    sums = {
        "good_toulmin": series.good_toulmin(table, effort),
        "efron_thisted": series.efron_thisted(table, effort, euler_terms),
        "orlitsky_suresh_wu": series.orlitsky_suresh_wu(table, effort),
    }
    models = {
        "fisher_gamma": _new_species(gamma, effort),
        "fisher_log_series": log_series.fitted_singletons(lambda at: log_series.per_singleton(at, effort)),
        "recommended": _recommended(rare, rivals, effort),
    }
    curves = {"new_species": _side_by_side(sums, models, effort, horizon, z)}
    if len(table.x) > 1:
        curves["good_turing"] = good_turing(table)
    return Fit(
        parameters={
            "species": Parameter(table.species),
            "sightings": Parameter(table.sightings),
            **({"max_count": Parameter(float(table.max_count))} if table.max_count else {}),
            **richness.coverage(table, z),
            **richness.chao1(table, z),
            **richness.ace(table, z),
            **_model_parameters(gamma, log_series, rare),
            "trusted_t": Parameter(horizon),
        },
        curves=curves,
        log_likelihood=gamma.log_likelihood,
        status=status,
        note=note,
    )


def _table(table: Abundances, max_count: int | None, beyond: int, sightings: int | None) -> Abundances:
    """The table with what the options say of the species that it leaves out."""
    require(beyond >= 0, f"species_beyond cannot be negative: {beyond}.")
    if max_count is None and (beyond or (sightings or 0) > table.sightings):
        max_count = int(table.x[-1])
    if max_count is not None:
        least_cut = max(3, table.x[0])
        require(
            least_cut <= max_count <= LARGEST_MAX_COUNT,
            f"max_count must be from {least_cut:.0f} to {LARGEST_MAX_COUNT:,}, not {max_count}.",
        )
        table = table.up_to(max_count)
    least = table.sightings + beyond * ((max_count or 0) + 1)
    total = least if sightings is None else float(sightings)
    require(total >= least, f"sightings is {sightings}, but these species have at least {least:.0f}.")
    return replace(table, species=table.species + beyond, sightings=total)


def _fit_whole_table(table: Abundances) -> FisherGamma:
    """If the model expects many species past the last count, and none is there, the table stops there."""
    whole = FisherGamma.fit(table)
    last = int(table.x[-1])
    dense = 4 <= last <= min(1000, len(table.x) / 0.75)
    if table.max_count or not dense or table.y[-1] < max(3, table.y[-4:-1].mean() / 3):
        return whole
    cut_off = FisherGamma.fit(table.up_to(last))
    return cut_off if cut_off.log_likelihood - whole.log_likelihood > CUT_OFF_EVIDENCE else whole


def _fit_rare_species(table: Abundances) -> tuple[FisherGamma | None, list[FisherGamma]]:
    """Unseen species are like the rarest seen ones, so common ones have a say only if they fit the model.

    Gives the fit that is chosen, and the wider ones that were passed over.
    """
    rivals: list[FisherGamma] = []
    for most in RARE_COUNTS if table.seen(1) else ():
        fit = FisherGamma.fit(table.up_to(most), RARE_CEILING)
        if fit.adequacy > 0.2:
            return fit, rivals
        rivals.append(fit)
    return None, rivals


def _new_species(model: FisherGamma | None, t: Array) -> tuple[Array, Array]:
    """With no singleton nothing new is expected, give or take what one singleton could stand for."""
    return model.new_species(t) if model and model.table.seen(1) else (np.zeros(len(t)), t)


def _recommended(rare: FisherGamma | None, rivals: list[FisherGamma], t: Array) -> tuple[Array, Array]:
    """The se allows for the model's own error, and for a rival having been passed over by chance."""
    value, se = _new_species(rare, t)
    doubt = sum((rival.new_species(t)[0] - value) ** 2 for rival in rivals) / (len(rivals) + 1)
    return value, np.sqrt(se**2 + (MODEL_ERROR * np.log1p(t) ** 2 * value) ** 2 + doubt)


def _horizon(table: Abundances, rare: FisherGamma | None) -> float:
    """No estimator can see further than a multiple of log n. These limits are from simulations."""
    horizon = float(max(1, np.log10(table.species) - 1))
    suits_no_table = rare and rare.table.max_count == RARE_COUNTS[-1]
    return min(horizon, 2.0) if suits_no_table else horizon


def _side_by_side(
    sums: dict[str, tuple[Array, Array]],
    models: dict[str, tuple[Array, Array]],
    t: Array,
    horizon: float,
    z: float,
) -> Columns:
    limits = [(value - z * se, value + z * se) for value, se in sums.values()]
    limits += [_score_interval(value, se, z) for value, se in models.values()]
    value, se = np.concatenate([*sums.values(), *models.values()], axis=1)
    lower, upper = np.concatenate(limits, axis=1)
    estimator = np.repeat(np.array([*sums, *models], dtype=object), len(t))
    effort = np.tile(t, len(limits))
    # Any other estimator is trusted only where it lies within the recommended one's interval.
    least, most = (np.tile(limit, len(limits)) for limit in limits[-1])
    reach = np.where(estimator == "good_toulmin", min(horizon, 1), horizon)
    return {
        "estimator": estimator,
        "t": effort,
        "new_species": value,
        "se": se,
        "lower": lower,
        "upper": upper,
        "trusted": (effort <= reach) & (least <= value) & (value <= most),
    }


def _score_interval(estimate: Array, se: Array, z: float) -> tuple[Array, Array]:
    """Limits for a multiple of a Poisson count, whose variance grows with its mean. Never below 0."""
    dispersion = np.divide(se**2, estimate, out=np.array(se, dtype=float), where=estimate > 0)
    shift = z**2 * dispersion / 2
    upper = estimate + shift + np.sqrt(shift * (2 * estimate + shift))
    return np.divide(estimate**2, upper, out=np.zeros_like(upper), where=upper > 0), upper


def _model_parameters(
    gamma: FisherGamma, log_series: FisherGamma, rare: FisherGamma | None
) -> dict[str, Parameter]:
    values, errors = gamma.estimate(lambda point: np.exp(point) - [1, 0])
    parameters = {
        name: Parameter(value, se if free else None)
        for name, value, se, free in zip(("shape", "scale"), values, errors, gamma.free, strict=True)
    }
    if log_series.free[1]:  # with singletons alone, alpha is infinite
        (alpha,), (se,) = log_series.fitted_singletons(lambda point: 1 / log_series.gamma(point))
        parameters["fisher_alpha"] = Parameter(alpha, se)
    if rare:
        parameters["rare_shape"] = Parameter(np.expm1(rare.point[0]))
        parameters["rare_gamma"] = Parameter(rare.gamma(rare.point)[0])
        parameters["rare_max_count"] = Parameter(float(rare.table.max_count or 0))
    return parameters


def _diagnosis(given: Abundances, gamma: FisherGamma) -> tuple[Status, str | None]:
    table = gamma.table
    least, rarest = table.x[0], table.y[0]
    # Under any mixture of Poissons, at least this many species are expected one count lower.
    expected_below = least * rarest**2 / ((least + 1) * max(table.seen(least + 1), 1))
    if least > 1 and min(expected_below, 2 * rarest) >= 10:
        return "not_identified", (
            f"No species was seen fewer than {least:.0f} times, so singletons look filtered out. Every "
            "estimate of the unseen rests on them, and is too low: use the counts from before filtering."
        )
    if table.x[-1] == 1 and not table.species_beyond:
        return "not_identified", "No species was seen twice, so nothing limits how many more there are."
    notes = []
    if table.max_count and not given.max_count:
        notes.append(
            f"The table ends abruptly, so it is taken to be cut off at a count of {table.max_count}. "
            "Set species_beyond and sightings to count what it leaves out."
        )
    if not gamma.free.all():
        notes.append("The gamma model's best fit is at a limit of its shape or scale.")
    return "ok" if gamma.free.all() else "boundary", " ".join(notes) or None
