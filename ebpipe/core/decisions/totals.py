"""The error that rows share through an estimated prior, which a sum over them does not average away."""

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.batches import Batch
from ebpipe.core.families import Move
from ebpipe.core.mixture import Mixture, update
from ebpipe.core.model import Place
from ebpipe.core.posterior import relative_evidence

MOST_ROWS, STEP = 1000, 1e-3


def shared_variance(batch: Batch, rows: Array, units: Array) -> float:
    """Σ over pairs of different units of the posterior covariance of their θ. `rows` are in order of size."""
    draws = batch.model.shape.draws
    if not draws:
        return 0.0
    pairs = units * 1.0
    if len(rows) > MOST_ROWS:  # each stretch of like rows is summed from its middle one
        edges = np.unique(np.geomspace(1, len(rows) + 1, MOST_ROWS).astype(int)) - 1
        rows, pairs = rows[(edges[:-1] + edges[1:]) // 2], np.add.reduceat(pairs[: edges[-1]], edges[:-1])
    part = batch.take(rows)
    model, data = part.by_row, part.data
    shape = Mixture(draws.averaged().weights, draws.components)
    place = model.place(data, part.covariates)
    place = place._replace(variance=0.0) if place else Place(Move(data.link, keeps_strength=True))

    def between(each: Array, weights: Array) -> float:
        """From each row's mean in each draw."""
        apart = each - weights @ each
        return float(weights @ ((apart @ pairs) ** 2 - apart**2 @ pairs))

    def means(at: Place) -> Array:
        """Each row's posterior mean under each draw."""
        prior = model.placed(shape, data, at)
        log_evidence, components = prior.components.updated(data)
        each = np.broadcast_to(components.moments()[0], log_evidence.shape)
        if draws.shares is None:
            return each
        evidence = relative_evidence(prior, shape, log_evidence)
        return draws.shares @ (evidence * each) / (draws.shares @ evidence)

    def slope(shift: float, log_stretch: float) -> Array:
        up, down = (
            update(model.placed(shape, data, place.nudged(k * shift, k * log_stretch)), data).mean
            for k in (1, -1)
        )
        return (up - down) / (2 * (shift + log_stretch))

    variance = between(means(place), draws.weights)
    if np.any(draws.level_variance):
        sd = np.sqrt(draws.level_variance)
        moved = (means(place.nudged(STEP * sd)) - means(place.nudged(-STEP * sd))) / (2 * STEP)
        variance += float(draws.weights @ ((moved @ pairs) ** 2 - moved**2 @ pairs))
    if predictor := model.predictor:
        design, step = predictor.design(data, part.covariates), STEP * np.sqrt(data.noise(shape.mean).min())
        parts = zip(
            (predictor.location, predictor.scale),
            model.effects,
            (slope(step, 0), slope(0, STEP)),
            strict=False,
        )
        for linear, effect, rate in parts:
            terms = (design - effect.anchor) * rate
            total = terms @ pairs
            variance += float(
                total @ linear.covariance @ total - (linear.covariance @ terms * terms).sum(axis=0) @ pairs
            )
            variance += float(np.mean(effect.variance) * ((rate @ pairs) ** 2 - rate**2 @ pairs))
    return variance
