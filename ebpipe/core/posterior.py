"""The one posterior of a row: Σ weight × p(θ | row, draw).

A new row updates the weights, which is Bayes' rule on the averaged prior. A fitted row has had its say in
the weights and in the predictor, so it leaves the first alone and is taken out of the second.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.families import Family, Move
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import Mixture, update, weigh
from ebpipe.core.model import Draws, Model, Place

SLIGHT_LEVERAGE = 1e-3  # a row with less stays in the predictor
MOST_LEVERAGE = 0.99  # a row that alone sets its own location has an almost flat prior


def posterior(model: Model, data: Likelihood, covariates: Mapping[str, Array], *, fitted: bool) -> Mixture:
    """It holds components × rows cells, so give it a block of rows."""
    draws, averaged = model.shape.draws, model.shape.averaged
    if not (fitted and draws and averaged):
        return update(model.for_rows(data, covariates, plugin=False), data)
    place = model.place(data, covariates)
    if draws.for_rows and draws.shares is None:
        return Mixture(draws.weights[:, None], _each_alone(model, draws, data, place).given(data))

    shape = draws.averaged() if draws.for_rows else averaged
    if place:
        place = left_out(
            place,
            data,
            lambda places: [_log_density(model.placed(shape, data, at), data) for at in places],
            shape,
        )
    prior = model.placed(shape, data, place)
    if not draws.for_rows:
        return update(prior, data)
    log_evidence, components = prior.components.updated(data)
    evidence = relative_evidence(prior, shape, log_evidence)
    assert draws.shares is not None
    return Mixture(
        evidence * (draws.shares.T @ (draws.weights[:, None] / (draws.shares @ evidence))), components
    )


def left_out(
    place: Place, data: Likelihood, log_densities: Callable[[list[Place]], Iterable[Array]], shape: Mixture
) -> Place:
    """Where the other rows put each row's prior.

    If the shift has posterior mean m and variance v, and the row adds score g and curvature h, the others say
    v' = 1 / (1/v - h) and m' = m - v' g. This is exact for normal data.
    """
    link, variance = place.move.link, place.variance
    theta = link.inverse(place.move.level(link.of(shape.mean)))
    matters = variance > SLIGHT_LEVERAGE * data.noise(theta)
    if not matters.any():
        return place
    step = np.sqrt(np.where(matters, variance, 0)) / 4
    below, here, above = log_densities([place._replace(variance=0.0).nudged(k * step) for k in (-1, 0, 1)])
    with np.errstate(invalid="ignore"):
        leverage = np.clip(np.nan_to_num(16 * (2 * here - below - above)), 0, MOST_LEVERAGE)
        pull = np.nan_to_num(8 * step * (above - below)) / (1 - leverage)
    return place._replace(variance=variance / (1 - leverage)).nudged(
        -np.clip(pull, -link.stride, link.stride)
    )


def relative_evidence(prior: Mixture, shape: Mixture, log_evidence: Array) -> Array:
    """Each component's evidence over the row's best, times what the row's place did to its weight."""
    evidence = np.exp(np.maximum(log_evidence - log_evidence.max(axis=0), -600)) * np.isfinite(log_evidence)
    return evidence if prior.weights is shape.weights else evidence * (prior.weights / shape.weights)


def _each_alone(model: Model, draws: Draws, data: Likelihood, place: Place | None) -> Family:
    """Draws of one component each, as the other rows give them."""
    shape = Mixture(draws.weights[:, None], draws.components)
    place = place or Place(Move(data.link, keeps_strength=True))
    place = place._replace(variance=place.variance + draws.level_variance)

    def log_densities(places: list[Place]) -> list[Array]:
        return [model.placed(shape, data, at).components.log_evidence(data) for at in places]

    return model.placed(shape, data, left_out(place, data, log_densities, shape)).components


def _log_density(prior: Mixture, data: Likelihood) -> Array:
    return weigh(prior, prior.components.log_evidence(data))[1]
