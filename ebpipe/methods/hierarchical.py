"""The fully Bayesian Poisson-gamma model: a rate for each unit, and a hyperprior on their gamma prior."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.checks import frequencies
from ebpipe.core.decisions import Loss, decide
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Model, Parameter
from ebpipe.core.hyperposterior import Hyperposterior, Target
from ebpipe.core.hyperprior import DEFAULT_LOG_SD, Choices, Hyperprior
from ebpipe.core.likelihoods import Poisson
from ebpipe.core.mixture import Mixture, update
from ebpipe.core.quantiles import quantiles
from ebpipe.core.segments import Segments

CHAINS = 4
MAX_DRAWS = 1_000_000
MAX_UNIT_DRAWS = 500_000_000


def hierarchical(
    count: ArrayLike,
    exposure: ArrayLike | None = None,
    *,
    frequency: ArrayLike | None = None,
    hyperprior: Choices | None = None,
    draws: int = 4000,
    level: float = 0.95,
    loss: Loss | None = None,
    threshold: float | None = None,
    seed: int = 0,
) -> Fit:
    """The posterior of count ~ Poisson(θ exposure), θ ~ Gamma(shape, rate), with a hyperprior on both.

    Parameters
    ----------
    count, exposure, frequency
        Each unit's count and exposure, and how many units each row stands for.
    hyperprior
        For `shape`, and for `rate` or `mean`: `{"uniform": [low, high]}`, `{"gamma": [shape, rate]}` or
        `{"lognormal": [median, sd of log]}`. By default shape and mean are lognormal with sd 2, around 2 and
        around the pooled rate.
    draws, seed
        How many independent draws of shape and rate to make. The posterior itself does not depend on them.
    level, loss, threshold
        For each unit's interval, `action` and `prob_above`.

    Returns
    -------
    Fit
        The parameters are posterior means, with the posterior sd as `se`. The curves are
        `draws`, their `summary` and `hyper_posterior`. `model` is for new units. See also `unit_draws`.

    Examples
    --------
    >>> flat = {"uniform": [0, 10]}
    >>> fit = hierarchical([25250], [5000], hyperprior={"shape": flat, "rate": flat})
    >>> round(fit.parameters["shape"].value, 3), fit.columns["post_mean"].round(4)
    (6.667, array([5.0498]))
    """
    data = Poisson.of(count, exposure)
    units = frequencies(frequency, len(data))
    require(100 <= draws <= MAX_DRAWS, f"draws must lie between 100 and {MAX_DRAWS:,}.")
    require(0 < level < 1, "level must lie between 0 and 1.")
    require(units @ data.exposure > 0, "No unit has any exposure, so there is nothing to learn from.")
    pooled_mean = (units @ data.count + 0.5) / (units @ data.exposure)
    chosen = Hyperprior.of(hyperprior or {}, pooled_mean)
    posterior = Hyperposterior.of(Target.of(chosen, data, units))

    values = _named(np.exp(posterior.log_shape)[:, None], np.exp(posterior.log_rate))
    exposed, events = units @ (data.exposure > 0), units @ data.count
    if not chosen.ratio_has_variance(events, exposed * values["shape"].min()):
        del values["rate" if chosen.is_of_mean else "prior_mean"]
    drawn = _named(*posterior.draw(np.random.default_rng(seed), draws))
    prior = posterior.mixture()
    columns = _unit_columns(prior, data, units, level, loss, threshold)
    if "prior_mean" not in values and (unexposed := data.exposure == 0).any():
        for column in columns.values():
            column[unexposed] = None  # NaN in a column of numbers
        columns["row_status"] = np.where(unexposed, "no estimate: no exposure, and the prior has no sd", "ok")
    return Fit(
        parameters={name: Parameter(*posterior.mean_and_sd(v)) for name, v in values.items()},
        model=Model(prior),
        columns=columns,
        curves={"summary": _summary(drawn), "draws": drawn, "hyper_posterior": _surface(posterior, drawn)},
        log_likelihood=posterior.log_evidence,
        note=None
        if exposed > 1 and events
        else "One unit, or no event, cannot identify the prior: the hyperprior decides.",
    )


def fit_segments(segments: Segments, pooled: Fit, **options: Any) -> list[Fit]:
    """Centre each segment's hyperprior on the other segments, with the spread that the segments show.

    A hyperprior that the user chose stands as it is. A segment with no exposure gets the pooled prior.
    """
    rows = [segments.arguments(segments.rows(s)) for s in range(len(segments))]
    exposed = [s for s, part in enumerate(rows) if np.any(part.get("exposure", 1) * part.get("frequency", 1))]
    fits = {s: replace(hierarchical(**rows[s], **options), pooled_weight=0.0) for s in exposed}
    if not options["hyperprior"] and len(exposed) > 1:
        shapes, means = (
            _leaning([fit.parameters[n] for fit in fits.values()]) for n in ("shape", "prior_mean")
        )
        for s, shape, mean in zip(exposed, shapes, means, strict=True):
            chosen = {"shape": {"lognormal": shape[:2]}, "mean": {"lognormal": mean[:2]}}
            fits[s] = replace(
                hierarchical(**rows[s], **options | {"hyperprior": chosen}), pooled_weight=mean[2]
            )
    unexposed = Fit(pooled.parameters, pooled.model, pooled_weight=1.0)
    return [fits.get(s, unexposed) for s in range(len(segments))]


def _leaning(alone: list[Parameter]) -> Array:
    """For each segment: the median and sd of log that the others predict, and that prediction's weight.

    The logs follow a normal random-effects model, whose spread is averaged over a flat prior.
    """
    mean, sd = np.array(alone).T
    variance = np.log1p((sd / mean) ** 2)  # as if lognormal
    estimate = np.log(mean) - variance / 2
    spread = np.geomspace(1e-3, 2 * DEFAULT_LOG_SD, 100)[:, None]
    weight = 1 / (variance + spread**2)
    total, weighted = weight.sum(axis=1, keepdims=True), (weight @ estimate)[:, None]
    misfit = (weight * (estimate - weighted / total) ** 2 - np.log(weight)).sum(axis=1, keepdims=True)
    belief = special.softmax(np.log(spread) - (misfit + np.log(total)) / 2)
    centre = (belief * (weighted - weight * estimate) / (total - weight)).sum(axis=0)
    predictive = (belief * (spread**2 + 1 / (total - weight))).sum(axis=0)
    return np.column_stack([np.exp(centre), np.sqrt(predictive), variance / (variance + predictive)])


def unit_draws(fit: Fit, count: ArrayLike, exposure: ArrayLike | None = None, *, seed: int = 0) -> Array:
    """Draws of the rates of units that were in the fit: a row for each draw of shape and rate.

    >>> unit_draws(hierarchical([0, 3, 9]), [0, 3, 9]).shape
    (4000, 3)
    """
    data = Poisson.of(count, exposure)
    shape, rate = (fit.curves["draws"][name][:, None] for name in ("shape", "rate"))
    require(
        len(shape) * len(data) <= MAX_UNIT_DRAWS, "That is over 4 GB of draws: ask for fewer units at once."
    )
    rng = np.random.default_rng([seed, 1])  # a stream apart from that of shape and rate
    return rng.gamma(shape + data.count) / (rate + data.exposure)


def _own_posterior(prior: Mixture, data: Poisson, units: Array) -> Mixture:
    """The posteriors of rows that were in the fit. The weights have seen their counts, so they stay."""
    if units.all():
        return Mixture(prior.weights, prior.components.given(data))
    as_new = update(prior, data)
    return Mixture(np.where(units > 0, prior.weights, as_new.weights), as_new.components)


def _unit_columns(
    prior: Mixture, data: Poisson, units: Array, level: float, loss: Loss | None, threshold: float | None
) -> Columns:
    def block(rows: slice) -> Columns:
        posterior = _own_posterior(prior, data.take(rows), units[rows])
        lower, upper = quantiles(posterior, [(1 - level) / 2, (1 + level) / 2])
        columns = {
            "post_mean": posterior.mean,
            "post_sd": posterior.sd,
            "post_lower": lower,
            "post_upper": upper,
        }
        if threshold is not None:
            columns["prob_above"] = posterior.sf(threshold)
        return columns if loss is None else columns | decide(posterior, loss)

    return map_blocks(block, len(data), prior.size)


def _named(shape: Array, rate: Array) -> Columns:
    return {"shape": shape, "rate": rate, "prior_mean": shape / rate}


def _summary(drawn: Columns) -> Columns:
    """As Stan prints it. The draws are independent, so each is an effective one."""
    values = np.array(list(drawn.values()))
    size, sd = values.shape[1], values.std(axis=1, ddof=1)
    length = size // (2 * CHAINS)
    halves = values[:, : length * 2 * CHAINS].reshape(len(values), 2 * CHAINS, length)
    between, within = halves.mean(axis=2).var(axis=1, ddof=1), halves.var(axis=2, ddof=1).mean(axis=1)
    return {
        "parameter": np.array(list(drawn), object),
        "mean": values.mean(axis=1),
        "se_mean": sd / np.sqrt(size),
        "sd": sd,
        **{f"{percent:g}%": np.percentile(values, percent, axis=1) for percent in (2.5, 25, 50, 75, 97.5)},
        "n_eff": np.full(len(values), float(size)),
        "Rhat": np.sqrt(1 - 1 / length + between / within),
    }


def _surface(posterior: Hyperposterior, drawn: Columns, size: int = 48) -> Columns:
    """The joint density on a grid that is even in logs, over the bulk of the draws."""
    shape, rate = (
        np.geomspace(*np.quantile(drawn[name], [0.001, 0.999]), size) for name in ("shape", "rate")
    )
    log_shape, log_rate = np.log(shape), np.log(rate)[None]
    low, high = posterior.target.hyperprior.log_rate_bounds(log_shape[:, None])
    log_density = posterior.target.given(log_shape)(log_rate) - log_shape[:, None] - log_rate
    density = np.exp(
        np.where((low <= log_rate) & (log_rate <= high), log_density, -np.inf) - posterior.log_evidence
    )
    return {"shape": shape.repeat(size), "rate": np.tile(rate, size), "density": density.ravel()}
