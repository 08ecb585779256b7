"""The prior family that best predicts held-out units."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.analysis.fitting import FIT_ERRORS, fit_each, fit_rows
from ebpipe.analysis.posterior import Batch, batches
from ebpipe.analysis.sampling import aggregate, sample_units, take, units_of
from ebpipe.analysis.spec import Spec
from ebpipe.catalog import METHODS
from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.checks import checked
from ebpipe.core.fit import Fit
from ebpipe.core.mixture import log_marginal
from ebpipe.core.segments import Segments

FOLDS = 5
FEWEST_UNITS = 20  # with fewer, the standard error of a difference means nothing
MOST_SEGMENTS = 30
STANDARD_ERRORS = 2  # by which a richer family must win
WORST_LOSS = 10.0  # a unit counts against a family by at most this much, so that no one outlier decides


def auto(
    count: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    successes: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    df: ArrayLike | None = None,
    z: ArrayLike | None = None,
    *,
    frequency: ArrayLike | None = None,
    seed: int = 0,
) -> Fit:
    """Fit the simplest family that no other beats in cross-validated marginal likelihood.

    Parameters
    ----------
    count, exposure, successes, trials, estimate, se, df, z
        Poisson, binomial, normal or t observations.
    frequency
        How many units each row stands for.
    seed
        For the folds, and the sample that is taken of a large table.

    Returns
    -------
    Fit
        The chosen method's, on all the rows. Its note gives each family's score.

    Examples
    --------
    >>> auto([0, 1, 2, 3, 4], frequency=[400, 100, 25, 6, 2]).note[:19]
    'Chose gamma_poisson'
    """
    counts = {"count": count, "exposure": exposure, "successes": successes, "trials": trials}
    given = counts | {"estimate": estimate, "se": se, "df": df, "z": z, "frequency": frequency}
    names = {role: role for role, values in given.items() if values is not None}
    spec, roles = Spec.parse("auto", {**names, "seed": seed}), checked(**given)
    segments = Segments(roles, np.array([0, len(next(iter(roles.values())))]))
    spec, why = choose(spec, segments)
    fit = fit_rows(spec, segments.arguments())
    return replace(fit, note=f"{why} {fit.note or ''}".strip())


def choose(spec: Spec, segments: Segments) -> tuple[Spec, str]:
    """One family for all the segments, and the reason."""
    candidates = _candidates(spec, segments.roles)
    scores: Columns = {}
    if segments.units.sum() >= FEWEST_UNITS:
        sample = _folded_sample(segments, np.random.default_rng([spec.settings.seed, 3]))
        for name, candidate in candidates.items():
            with suppress(*FIT_ERRORS):  # it does not suit these data
                scores[name] = _held_out(candidate, sample)
    if not scores or not np.isfinite(best := np.fmax.reduce(list(scores.values()))).any():
        name = next(iter(candidates))
        return candidates[name], f"Chose {name}, the simplest: the data are too few to compare families."

    known = np.isfinite(best)
    units = units_of(sample)[known]
    scores = {name: np.fmax(score, best - WORST_LOSS)[known] for name, score in scores.items()}
    unbeaten = (n for n in scores if not any(_beats(rival, scores[n], units) for rival in scores.values()))
    name = next(unbeaten)
    listed = ", ".join(f"{n} {np.average(score, weights=units):.4f}" for n, score in scores.items())
    return candidates[name], (
        f"Chose {name}, the simplest family that no other beats by {STANDARD_ERRORS} standard errors "
        f"in mean held-out log-likelihood on {units.sum():,.0f} units: {listed}."
    )


def _candidates(spec: Spec, roles: Columns) -> dict[str, Spec]:
    """The families that suit the data, simplest first."""

    def family(method: str, **options: Any) -> dict[str, Spec]:
        name = method + "".join(f" with {option} = {value:g}" for option, value in options.items())
        return {name: replace(spec, method=METHODS[method], options={**spec.options, **options})}

    if spec.is_counts:
        return (
            family("gamma_poisson" if "count" in roles else "beta_binomial")
            | family("g_model")
            | family("npmle")
        )
    unimodal = family("ash")
    if "se" in roles and roles["se"].max() > 1.001 * roles["se"].min():  # else the powers are one model
        unimodal |= family("ash", se_power=1.0) | family("ash", se_power=0.5)
    if "df" in roles:
        return unimodal | family("npmle")
    return family("normal") | unimodal | family("g_model") | family("npmle")


def _folded_sample(segments: Segments, rng: np.random.Generator) -> Segments:
    """Sampled units with a `fold` among their roles, each segment dealt evenly to the folds."""
    rows = sample_units(segments, MOST_SEGMENTS, rng)
    rows = rows[np.lexsort([rng.random(len(rows)), segments.index[rows]])]
    roles = {role: values[rows] for role, values in segments.roles.items() if role != "frequency"}
    sample = aggregate(take(segments, rows, roles | {"fold": np.arange(len(rows)) % FOLDS}))
    return replace(sample, bounds=np.unique(sample.bounds))


def _held_out(spec: Spec, sample: Segments) -> Array:
    """Each row's log marginal density under the prior fitted to the other folds; NaN if there is none."""
    roles = dict(sample.roles)
    fold = roles.pop("fold")
    sample, scores = replace(sample, roles=roles), np.full(len(fold), np.nan)
    for k in np.unique(fold):
        fits, _ = fit_each(spec, take(sample, np.flatnonzero(fold != k)))
        rows = np.flatnonzero(fold == k)
        for batch in batches(spec, take(sample, rows), [fit.model for fit in fits]):
            scores[rows[batch.rows]] = _log_marginal(batch)
    return scores


def _log_marginal(batch: Batch) -> Array:
    def block(rows: slice) -> Columns:
        return {"score": log_marginal(batch.prior(rows), batch.data.take(rows))}

    return map_blocks(block, len(batch.data), batch.model.prior.size)["score"]


def _beats(rival: Array, score: Array, units: Array) -> bool:
    gain = np.average(rival - score, weights=units)
    variance = np.average((rival - score - gain) ** 2, weights=units) / units.sum()
    # A gain of under one in the whole log-likelihood is no evidence, however steady it is.
    return bool(gain > max(STANDARD_ERRORS * np.sqrt(variance), 1 / units.sum()))
