"""The fully Bayesian Poisson-gamma model: a rate for each unit, and a hyperprior on their gamma prior."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.checks import frequencies, whole_options
from ebpipe.core.decisions.losses import Loss, decide
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Model, Parameter
from ebpipe.core.hyper.pooling import lean
from ebpipe.core.hyper.posterior import Hyperposterior, Target
from ebpipe.core.hyper.prior import Choices, Hyperprior
from ebpipe.core.likelihoods import Poisson
from ebpipe.core.mixture import Mixture, update
from ebpipe.core.quantiles import quantiles
from ebpipe.core.segments import Segments

CHAINS = 4
MAX_DRAWS = 1_000_000
MAX_UNIT_DRAWS = 500_000_000


@whole_options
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
    posterior = Hyperposterior.of(_target(data, units, hyperprior or {}))

    values = _named(np.exp(posterior.log_shape)[:, None], np.exp(posterior.log_rate))
    exposed, events = units @ (data.exposure > 0), float(units @ data.count)
    if not posterior.target.hyperprior.ratio_has_variance(events, exposed * values["shape"].min()):
        del values["rate" if posterior.target.hyperprior.is_of_mean else "prior_mean"]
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
    choices = [(options.pop("hyperprior"), 0.0)] * len(exposed)
    if len(exposed) > 1 and not choices[0][0]:
        tables = [
            (Poisson.of(rows[s]["count"], rows[s].get("exposure")), rows[s].get("frequency")) for s in exposed
        ]
        choices = lean([_target(data, frequencies(units, len(data)), {}) for data, units in tables])
    fits = {
        s: replace(hierarchical(**rows[s], **options, hyperprior=choice), pooled_weight=weight)
        for s, (choice, weight) in zip(exposed, choices, strict=True)
    }
    unexposed = Fit(pooled.parameters, pooled.model, pooled_weight=1.0)
    return [fits.get(s, unexposed) for s in range(len(segments))]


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


def _target(data: Poisson, units: Array, choices: Choices) -> Target:
    pooled_mean = float((units @ data.count + 0.5) / (units @ data.exposure))
    return Target.of(Hyperprior.of(choices, pooled_mean), data, units)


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
        np.geomspace(np.quantile(drawn[name], 0.001), np.quantile(drawn[name], 0.999), size)
        for name in ("shape", "rate")
    )
    log_shape, log_rate = np.log(shape), np.log(rate)[None]
    low, high = posterior.target.hyperprior.log_rate_bounds(log_shape[:, None])
    log_density = posterior.target.given(log_shape)(log_rate) - log_shape[:, None] - log_rate
    density = np.exp(
        np.where((low <= log_rate) & (log_rate <= high), log_density, -np.inf) - posterior.log_evidence
    )
    return {"shape": shape.repeat(size), "rate": np.tile(rate, size), "density": density.ravel()}
