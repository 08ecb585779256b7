"""Did it help? The method, the raw values and the pooled mean, scored on data that none of them saw."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ebpipe.analysis.fitting import fit_each
from ebpipe.analysis.observations import REPEATS, observe
from ebpipe.analysis.outputs import attach, output_frame, place
from ebpipe.analysis.posterior import batches
from ebpipe.analysis.sampling import aggregate, sample_units, take, units_of
from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.batches import Batch
from ebpipe.core.checks import problems
from ebpipe.core.errors import InputError, require
from ebpipe.core.fit import Fit
from ebpipe.core.likelihoods import Likelihood, likelihood_of
from ebpipe.core.mixture import Mixture, update
from ebpipe.core.prediction import judge
from ebpipe.core.segments import Segments
from ebpipe.files.numbers import read_number

if TYPE_CHECKING:
    from ebpipe.analysis.result import Result

SCHEMA = pl.Schema(
    {
        "design": pl.String,
        "estimator": pl.String,
        "n": pl.Int64,
        "error": pl.Float64,
        "log_likelihood": pl.Float64,
        "coverage": pl.Float64,
        "note": pl.String,
    }
)
SHARE = 0.75  # of each observation goes to the refit: less flatters shrinkage, more leaves little to test on
MOST_SEGMENTS = 40
MOST_CONJUGATE_SEGMENTS = 400  # these are refitted all at once
SIMULATIONS = 200_000  # shared among the rows, for their predictive intervals
ONE = np.ones((1, 1))
MOMENTS = ("post_mean", "post_sd")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """Estimates, and data to test them on.

    The roles of `sample` are those that the fits saw, the held-out ones as `later_*`, and `post_mean` and
    `post_sd` for a method that has no prior to derive them from.
    """

    design: str
    sample: Segments
    fits: Sequence[Fit]
    pooled: Likelihood
    notes: list[str]


def backtest(result: "Result") -> pl.DataFrame:
    """A row for each estimator; no rows if the method estimates no θ, or nothing can be held out."""
    spec, rows = result.spec, []
    estimates = any(fit.model or "post_mean" in fit.columns for fit in result.segment_fits)
    if estimates and not spec.method.result_curve and "observed" not in spec.roles:
        try:
            with np.errstate(all="ignore"):
                rows = _scores(result, _trial(result))
        except InputError as error:
            log.info("No backtest: %s", error)
        except Exception as error:  # the fit stands without its backtest
            log.warning("The backtest failed: %r", error)
    return pl.DataFrame(rows, SCHEMA).fill_nan(None)


def _trial(result: "Result") -> Trial:
    rng = np.random.default_rng([result.spec.settings.seed, 1])  # not the stream that simulated data may use
    if not any(role.startswith("later_") for role in result.spec.roles):
        return _split(result, rng, [])
    try:
        return _later_period(result, rng)
    except InputError as error:
        return _split(result, rng, [str(error)])


def _split(result: "Result", rng: np.random.Generator, notes: list[str]) -> Trial:
    spec, segments = result.spec, result.observations.segments
    rows = _sample(result, segments, rng, notes)
    kept, held_out = likelihood_of(segments.roles).take(rows).split(SHARE, rng)
    roles = vars(kept) | {f"later_{role}": values for role, values in vars(held_out).items()}
    sample = take(segments, rows, roles)
    if spec.options.get("zero_truncated"):  # the refit, like the fit, never hears of a unit with no count
        sample = take(sample, np.flatnonzero(roles["count"]))
    require(sample.bounds[-1], "No unit is left to refit.")
    sample = aggregate(sample)

    seen = {role: values for role, values in sample.roles.items() if not role.startswith("later_")}
    sample = replace(sample, bounds=np.unique(sample.bounds))
    fits = fit_each(spec, replace(sample, roles=seen))
    moments: Columns = {}
    parts = ({name: fit.columns[name] for name in MOMENTS if name in fit.columns} for fit in fits)
    place(moments, sample.bounds[-1], ((sample.rows(s), part) for s, part in enumerate(parts)))
    notes.append(f"Refitted on {SHARE:.0%} of each observation, and tested on the rest.")
    if "df" in roles:
        notes.append("With a t likelihood the two parts are only nearly independent.")
    design = "binomial thinning" if spec.is_counts else "added noise"
    pooled = likelihood_of(seen).pooled(units_of(sample))
    return Trial(design, replace(sample, roles=sample.roles | moments), fits, pooled, notes)


def _later_period(result: "Result", rng: np.random.Generator) -> Trial:
    spec, notes = result.spec, []
    later = {role: names[0] for role, names in spec.roles.items() if role.startswith("later_")}
    columns = list(dict.fromkeys([*spec.data_columns, *later.values()]))
    query = result.table.select(columns)
    table = (query.group_by(columns).len(REPEATS) if REPEATS in result.observed.columns else query).collect()
    observations = observe(table, spec, result.covariates)
    segments = observations.segments
    usable = slice(None) if observations.position is None else observations.position

    first = likelihood_of(segments.roles)
    outcome, size, *_ = vars(first)
    require(f"later_{outcome}" in later, f"A later period needs later_{outcome}.")
    if f"later_{size}" not in later and size in spec.roles:
        notes.append(f"With no later_{size}, each row's {size} is taken to be as before.")
    second = {
        role: read_number(table[later[f"later_{role}"]])[0][usable] if f"later_{role}" in later else values
        for role, values in vars(first).items()
    }
    bad = np.any([second[size] == 0, *(problem.rows for problem in problems(second))], axis=0)
    units = units_of(segments)
    require(units[~bad].any(), "No row has a usable later value.")
    if units[bad].any():
        notes.append(f"Units left out for want of a usable later value: {units[bad].sum():,.0f}.")

    roles = segments.roles | {f"later_{role}": values for role, values in second.items()}
    if not spec.method.has_posterior:
        outputs = output_frame(result.observations, result.columns)
        names = [name for name in MOMENTS if name in outputs.columns]
        joined = attach(table.lazy(), result.observed, outputs[names]).collect()
        roles |= {name: joined[name].to_numpy()[usable] for name in names}
    segments = take(replace(segments, roles=roles), np.flatnonzero(~bad))
    rows = _sample(result, segments, rng, notes)
    sample = take(
        segments, rows, {role: v[rows] for role, v in segments.roles.items() if role != "frequency"}
    )
    return Trial("later period", aggregate(sample), result.segment_fits, first.pooled(units), notes)


def _sample(result: "Result", segments: Segments, rng: np.random.Generator, notes: list[str]) -> Array:
    single = all(fit.model and fit.model.shape.prior.size == 1 for fit in result.segment_fits)
    rows = sample_units(segments, MOST_CONJUGATE_SEGMENTS if single else MOST_SEGMENTS, rng)
    if len(rows) < segments.units.sum():
        notes.append(f"A sample of {len(rows):,} of {segments.units.sum():,.0f} units.")
    return rows


def _scores(result: "Result", trial: Trial) -> list[dict[str, Any]]:
    """Each estimator's means over the same units: those with a held-out part and an estimate from all."""
    settings, roles = result.spec.settings, trial.sample.roles
    later = {role.removeprefix("later_"): v for role, v in roles.items() if role.startswith("later_")}
    testable = ~np.isnan(likelihood_of(later).raw + likelihood_of(roles).raw)
    require(testable.any(), "No observation can be split in two.")
    sample = take(trial.sample, np.flatnonzero(testable))
    seen, held_out = likelihood_of(sample.roles), likelihood_of(later).take(testable)
    n, units = len(seen), units_of(sample)
    draws = int(np.clip(SIMULATIONS / n, 39, 3999))

    def judged(belief: Mixture, data: Likelihood, start: int = 0) -> Columns:
        return judge(belief, data, settings.level, draws, np.random.default_rng([settings.seed, 2, start]))

    def with_prior(batch: Batch) -> Columns:
        data = held_out.take(batch.rows)

        def block(rows: slice) -> Columns:
            part = batch.take(rows)
            belief = part.posterior(fitted=True)
            mean = belief.mean if result.spec.method.is_bayesian else update(part.prior(), part.data).mean
            return {"estimate": np.broadcast_to(mean, len(part.data))} | judged(
                belief, data.take(rows), rows.start
            )

        shape = batch.model.shape
        return map_blocks(block, len(data), max((shape.averaged or shape.prior).size, 32))

    method: Columns = {}
    found = batches(sample, [fit.model for fit in trial.fits])
    place(method, n, ((batch.rows, with_prior(batch)) for batch in found))
    if not found:
        mean, sd = sample.roles["post_mean"], sample.roles.get("post_sd", np.zeros(n))
        family = held_out.matched(*np.nan_to_num([[mean], [sd**2]]))
        method = {"estimate": mean} | judged(Mixture(ONE, family), held_out)
        if "post_sd" not in sample.roles:
            trial.notes.append("The method gives no sd, so its likelihood and coverage take it to be exact.")
    estimators = {
        "method": method,
        "raw": {"estimate": seen.raw} | judged(Mixture(ONE, seen.unshrunk()), held_out),
        "pooled_mean": {"estimate": trial.pooled.raw}
        | judged(Mixture(ONE, trial.pooled.unshrunk()), held_out),
    }

    scored = ~np.isnan(method["estimate"]) & (units > 0)
    require(scored.any(), "The method gives no estimate.")
    if lost := units_of(trial.sample).sum() - units[scored].sum():
        trial.notes.append(f"Units left out for want of an estimate or a held-out part: {lost:,.0f}.")

    def mean_of(values: Array, weights: Array) -> float:
        return float(np.average(values[scored], weights=weights[scored]))

    return [
        {
            "design": trial.design,
            "estimator": name,
            "n": int(units[scored].sum()),
            "error": mean_of((columns["estimate"] - held_out.raw) ** 2, units * held_out.information),
            "log_likelihood": mean_of(columns["log_likelihood"], units),
            "coverage": mean_of(columns["coverage"], units),
            "note": " ".join(trial.notes) or None,
        }
        for name, columns in estimators.items()
    ]
