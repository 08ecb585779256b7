"""The fully Bayesian Poisson-gamma model: a rate for each unit, and a hyperprior on their gamma prior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.checks import frequencies, whole_options
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.learn import NO_ROWS, learn
from ebpipe.core.likelihoods import Poisson, likelihood_of
from ebpipe.core.links import LOG
from ebpipe.core.model import Draws, Model, Shape
from ebpipe.core.predictor.placing import Placed, fit_predictor
from ebpipe.core.priors.conjugate.fitting import Conjugate
from ebpipe.core.priors.hyper.posterior import Hyperposterior, Target
from ebpipe.core.priors.hyper.prior import DEFAULT_LOG_SD, Choices, Hyperprior
from ebpipe.core.segments import Segments
from ebpipe.methods.hooks import Hooks

MOST_SEGMENTS = 200  # that each get a quadrature and draws; more are fitted by Laplace's method
CHAINS = 4
MAX_DRAWS = 1_000_000
MAX_UNIT_DRAWS = 500_000_000


@whole_options
def hierarchical(
    count: ArrayLike,
    exposure: ArrayLike | None = None,
    *,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    trend: bool = False,
    hyperprior: Choices | None = None,
    draws: int = 4000,
    seed: int = 0,
) -> Fit:
    """The posterior of count ~ Poisson(θ exposure), θ ~ Gamma(shape, rate), with a hyperprior on both.

    Parameters
    ----------
    count, exposure, frequency
        Each unit's count and exposure, and how many units each row stands for.
    covariates
        Numeric terms on which the prior's location depends, on the link's scale.
    trend
        Whether the prior's location and scale depend on a row's precision.
    hyperprior
        For `shape`, and for `rate` or `mean`: `{"uniform": [low, high]}`, `{"gamma": [shape, rate]}` or
        `{"lognormal": [median, sd of log]}`. By default shape and mean are lognormal with sd 2, around 2 and
        around the pooled rate.
    draws, seed
        How many independent draws of shape and rate to make. The posterior itself does not depend on them.

    Returns
    -------
    Fit
        The parameters are posterior means, with the posterior sd as `se`. The curves are
        `draws`, their `summary` and `hyper_posterior`. `model` is for new units. See also `unit_draws`.

    Examples
    --------
    >>> flat = {"uniform": [0, 10]}
    >>> fit = hierarchical([25250], [5000], hyperprior={"shape": flat, "rate": flat})
    >>> round(fit.parameters["shape"].value, 3)
    6.667
    """
    data = Poisson.of(count, exposure)
    units = frequencies(frequency, len(data))
    require(100 <= draws <= MAX_DRAWS, f"draws must lie between 100 and {MAX_DRAWS:,}.")
    if covariates or trend:
        require(not hyperprior, "A hyperprior of your own takes no covariates or trend.")
        return learn(Conjugate(), data, units, covariates, trend=trend, seed=seed)[0]
    require(units @ data.exposure > 0, "No unit has any exposure, so there is nothing to learn from.")
    posterior = Hyperposterior.of(_target(data, units, hyperprior or {}))

    values = _named(np.exp(posterior.log_shape)[:, None], np.exp(posterior.log_rate))
    exposed, events = units @ (data.exposure > 0), float(units @ data.count)
    if not posterior.target.hyperprior.ratio_has_variance(events, exposed * values["shape"].min()):
        del values["rate" if posterior.target.hyperprior.is_of_mean else "prior_mean"]
    drawn = _named(*posterior.draw(np.random.default_rng(seed), draws))
    prior = posterior.mixture()
    columns = {}
    if "prior_mean" not in values and (unexposed := data.exposure == 0).any():
        columns["row_status"] = np.where(unexposed, "no estimate: no exposure, and the prior has no sd", "ok")
    return Fit(
        parameters={name: Parameter(*posterior.mean_and_sd(v)) for name, v in values.items()},
        model=Model(Shape(prior, prior, Draws(prior.components, prior.weights[:, 0]), reaches_bounds=True)),
        columns=columns,
        curves={"summary": _summary(drawn), "draws": drawn, "hyper_posterior": _surface(posterior, drawn)},
        log_likelihood=posterior.log_evidence,
        note=None
        if exposed > 1 and events
        else "One unit, or no event, cannot identify the prior: the hyperprior decides.",
    )


def _fit_segments(
    segments: Segments, *, hyperprior: Choices | None, trend: bool, **options: Any
) -> list[Fit]:
    """Centre each segment's hyperprior on the others, with the spread that the segments show.

    A hyperprior that the user chose stands as it is.
    """
    data, units = likelihood_of(segments.roles), segments.roles.get("frequency")
    if segments.covariates or trend or (len(segments) > MOST_SEGMENTS and not hyperprior):
        require(not hyperprior, "A hyperprior of your own takes no covariates or trend.")
        return learn(
            Conjugate(), data, units, segments.covariates, bounds=segments.bounds, trend=trend, seed=0
        )
    sample = Sample.of(data, units)
    bounds = sample.bounds(segments.bounds)
    exposed = np.flatnonzero(np.diff(bounds)).tolist()
    choices: list[tuple[Choices | None, float]] = [(hyperprior, 0.0)] * len(exposed)
    if len(exposed) > 1 and not hyperprior and sample.data.raw.any():
        choices = _from_the_others(fit_predictor(Conjugate(), sample, np.unique(bounds), None, 1.0))
    fits = {
        s: replace(
            hierarchical(**segments.arguments(segments.rows(s)), **options, hyperprior=own),
            pooled_weight=weight,
        )
        for s, (own, weight) in zip(exposed, choices, strict=True)
    }
    return [fits.get(s, NO_ROWS) for s in range(len(segments))]


def _from_the_others(placed: Placed) -> list[tuple[Choices | None, float]]:
    """What the predictor expects of each segment's mean and shape, before its own rows are seen."""
    location, scale, _ = placed.state.estimates
    level, spread = (
        np.minimum(
            np.sqrt(e.variances / np.maximum(1 - e.own_weight, 1e-6) + e.covariance[0, 0]), DEFAULT_LOG_SD * 2
        )
        for e in (location, scale)
    )
    mean, shape = np.exp(placed.state.move.pivot), 1 / placed.shape.components.linked(LOG)[1].item()
    return [
        (
            {"mean": {"lognormal": [mean, a]}, "shape": {"lognormal": [shape, min(2 * b, DEFAULT_LOG_SD)]}},
            1 - own,
        )
        for a, b, own in zip(level.tolist(), spread.tolist(), location.own_weight.tolist(), strict=True)
    ]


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


HOOKS = Hooks(fit_segments=_fit_segments)
