"""Hyperpriors for segments: each is what the other segments predict for one more."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.hyper.posterior import SEARCH_NODES, Hyperposterior, Target
from ebpipe.core.hyper.prior import DEFAULT_LOG_SD, Choices, Law

LOG_SHAPES = np.linspace(-10, 14, 97)


def lean(targets: Sequence[Target]) -> list[tuple[Choices, float]]:
    """From two or more segments under their default hyperpriors: a hyperprior each, and its mean's weight."""
    shapes = _shapes(targets)
    moments = []
    for target, shape in zip(targets, shapes, strict=True):
        hyperprior = replace(target.hyperprior, shape=Law("lognormal", *shape))
        posterior = Hyperposterior.of(replace(target, hyperprior=hyperprior))
        log_mean = posterior.log_shape[:, None] - posterior.log_rate
        centre = (posterior.mass * log_mean).sum()
        moments.append((centre, (posterior.mass * (log_mean - centre) ** 2).sum()))
    return [
        ({"shape": {"lognormal": shape}, "mean": {"lognormal": mean}}, weight)
        for shape, (*mean, weight) in zip(shapes, _means(*np.array(moments).T).tolist(), strict=True)
    ]


def _shapes(targets: Sequence[Target]) -> list[list[float]]:
    """The median and sd of log. A small segment's likelihood of shape is far from normal, so it is tabled."""
    default = targets[0].hyperprior.shape.log_density(LOG_SHAPES)
    joint = [special.logsumexp(target.slices(LOG_SHAPES, SEARCH_NODES)[1], axis=1) for target in targets]
    likelihood = special.softmax(joint - default, axis=1)
    centre, spread = (axis.ravel() for axis in np.meshgrid(LOG_SHAPES, [0.25, 0.5, 1, 2]))
    chance = special.softmax(-0.5 * ((LOG_SHAPES[:, None] - centre) / spread) ** 2, axis=0)
    evidence = np.log(likelihood @ chance + np.finfo(float).tiny)
    belief = special.softmax(np.tile(default, 4) + evidence.sum(axis=0) - evidence, axis=1)
    mean = belief @ centre
    return np.column_stack([np.exp(mean), np.sqrt(belief @ (centre**2 + spread**2) - mean**2)]).tolist()


def _means(estimate: Array, variance: Array) -> Array:
    """The median, sd of log and weight, from normal random effects whose spread has a flat prior."""
    spread = np.geomspace(1e-3, 2 * DEFAULT_LOG_SD, 100)[:, None]
    weight = 1 / (variance + spread**2)
    total, weighted = weight.sum(axis=1, keepdims=True), (weight @ estimate)[:, None]
    misfit = (weight * (estimate - weighted / total) ** 2 - np.log(weight)).sum(axis=1, keepdims=True)
    belief = special.softmax(np.log(spread) - (misfit + np.log(total)) / 2)
    centre = (belief * (weighted - weight * estimate) / (total - weight)).sum(axis=0)
    predictive = (belief * (spread**2 + 1 / (total - weight))).sum(axis=0)
    return np.column_stack([np.exp(centre), np.sqrt(predictive), variance / (variance + predictive)])
