"""One linear predictor, from normal pseudo-observations of each row's value.

    value = fixed terms + line + curve + the segment's effect

The line, the curve and the effects are normal. Each has an sd that is 0 with probability ½ and otherwise
half-Cauchy, so each is shrunk by its own evidence. One segment in a hundred is an outlier, whose effect may
be of any size (Box and Tiao 1968): it neither drags the others nor is dragged.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.fitting.newton import inverse

OUTLIERS = 0.01
NODES = 14
OCTAVES = np.arange(-4.0, 3.0)  # of the sd of a line or a curve, from the hyperprior's median
CURVE = 0.25  # a curve's median sd, where that of the segments' effects is 1 and a line's is ½
MOST_SEGMENTS = 4000  # from which the effects' sd is learned


@dataclass(frozen=True)
class Layout:
    """The columns of one predictor: 1, other fixed terms, then the trend's line and curves."""

    matrix: Array  # (columns, rows)
    fixed: Array  # the prior precision of each fixed term
    bounds: Array  # of the segments' rows; none is empty
    largest: float  # sd of the effects
    trust: float = 1.0  # the probability that a trend which the data show is real

    def by_segment(self, values: Array) -> Array:
        return np.add.reduceat(values, self.bounds[:-1], axis=-1)


class Estimate(NamedTuple):
    coefficients: Array
    covariance: Array
    effects: Array
    variances: Array
    anchors: Array  # (columns, segments): see `model.Effect`
    own_weight: Array  # of each segment's own rows in its effect
    level_variance: float  # of the rows' common level, which `variances` leave to the shape

    def values(self, layout: Layout) -> Array:
        effects = self.effects if len(self.effects) == 1 else self.effects.repeat(np.diff(layout.bounds))
        return self.coefficients @ layout.matrix + effects


def solve(
    layout: Layout, weight: Array, score: Array, last: Estimate, unit: float, pull: float = 0.0
) -> Estimate:
    """The posterior, given each row's information and its score at `last`. `unit` scales the hyperpriors.

    `pull` is the slope of a log prior on the first coefficient.
    """
    weighted = layout.matrix * weight
    target = weight * last.values(layout) + score
    information, moment = weighted @ layout.matrix.T, layout.matrix @ target
    information[np.diag_indices(len(layout.fixed))] += layout.fixed
    moment[0] += layout.fixed[0] * last.coefficients[0] + pull
    totals, sums = layout.by_segment(weighted), layout.by_segment(target)
    precision = np.maximum(totals[0], 1e-12 / unit**2)
    means, overall = totals / precision, totals.sum(axis=1, keepdims=True) / precision.sum()
    if len(sums) == 1:
        coefficients, covariance = _with_trend(layout, information, moment, unit)
        return Estimate(
            coefficients, covariance, np.zeros(1), np.zeros(1), overall, np.zeros(1), covariance[0, 0]
        )

    coefficients = last.coefficients
    for _ in range(1 if len(sums) > MOST_SEGMENTS else 2):
        own, own_spread = _own_weights(
            (sums / precision - coefficients @ means) / unit, 1 / precision / unit**2, layout.largest / unit
        )
        absorbed = own * totals
        coefficients, covariance = _with_trend(
            layout, information - absorbed @ means.T, moment - means @ (own * sums), unit
        )
    apart = sums / precision - coefficients @ means
    level = max((overall.T @ covariance @ overall).item() - 1 / precision.sum(), 0)
    variances = own / precision + own_spread * apart**2 + (1 - own) ** 2 * level
    variances = np.minimum(variances, layout.largest**2)
    return Estimate(
        coefficients,
        covariance,
        own * apart,
        variances,
        own * means + (1 - own) * overall,
        own,
        1 / precision.sum(),
    )


def _with_trend(layout: Layout, information: Array, moment: Array, unit: float) -> tuple[Array, Array]:
    """The coefficients' mean and covariance, averaged over the sds of the line and the curve."""
    p = len(layout.fixed)
    fixed = inverse(information[:p, :p])
    if p == len(moment):
        return fixed @ moment, fixed
    through = fixed @ information[:p, p:]
    left, rest = information[p:, p:] - information[p:, :p] @ through, moment[p:] - through.T @ moment[:p]
    sd, chance = (
        np.append(0, 2**OCTAVES),
        np.append(1, special.softmax(-np.log(np.cosh(OCTAVES * np.log(2))))),
    )
    line, curve = (axis.ravel() for axis in np.meshgrid(sd / 2, sd * CURVE))
    root = unit * np.column_stack([line, *[curve] * (len(rest) - 1)])
    outer = root[:, :, None] * root[:, None, :]
    damping = np.eye(len(rest)) + left * outer
    covariances = np.linalg.inv(damping) * outer
    each = covariances @ rest
    mass = special.softmax(
        np.log(np.outer(chance, chance).ravel()) + (each @ rest - np.linalg.slogdet(damping)[1]) / 2
    )
    mass *= layout.trust
    mass[0] += 1 - layout.trust
    mean = mass @ each
    spread = np.einsum("k,kij->ij", mass, covariances) + (each - mean).T * mass @ (each - mean)
    lift = np.vstack([-through, np.eye(len(rest))])
    covariance = lift @ spread @ lift.T
    covariance[:p, :p] += fixed
    return np.append(fixed @ moment[:p] - through @ mean, mean), covariance


def _own_weights(estimate: Array, variance: Array, largest: float) -> tuple[Array, Array]:
    """The posterior mean and variance of the weight that each segment's own estimate gets in its effect."""
    order = np.argsort(estimate)
    middle = estimate[
        order[np.searchsorted(np.cumsum(1 / (1 + variance[order])), (1 / (1 + variance)).sum() / 2)]
    ]
    estimate = estimate - middle
    some = slice(None, None, len(order) // MOST_SEGMENTS + 1)
    knee = 1 / np.sqrt((1 / variance).sum())
    low, high = 0.0, np.arcsinh(min(3 * max(np.abs(estimate).max(), 3), largest) / knee)
    for _ in range(4):
        step = (high - low) / NODES
        nodes = low + step * (np.arange(NODES) + 0.5)
        sd = np.append(0, knee * np.sinh(nodes))
        chance = np.append(np.pi / 2, step * knee * np.cosh(nodes) / (1 + sd[1:] ** 2))
        centre = np.zeros((len(sd), 1))
        for _ in range(2):
            logs, odd, _ = _contaminated(estimate[some] - centre, variance[some], sd)
            weights = (1 - odd) / (variance[some] + sd[:, None] ** 2) + 1e-300
            total = weights.sum(axis=1)
            centre = (weights @ estimate[some] / total)[:, None]
        logs = _contaminated(estimate[some] - centre, variance[some], sd)[0]
        mass = special.softmax(np.log(chance) + logs.sum(axis=1) - np.log(total + 1e-6 / (1 + sd**2)) / 2)
        kept = nodes[mass[1:] >= 1e-4 * mass[1:].max()]
        if len(kept) > 3:
            break
        low, high = max(kept[0] - step, 0), kept[-1] + step
    live = mass > 1e-4
    _, odd, odd_weight = _contaminated(estimate - centre[live], variance, sd[live])
    usual, mass = sd[live, None] ** 2 / (variance + sd[live, None] ** 2), mass[live] / mass[live].sum()
    mean = mass @ ((1 - odd) * usual + odd * odd_weight)
    return mean, np.maximum(mass @ ((1 - odd) * usual**2 + odd * odd_weight**2) - mean**2, 0)


def _contaminated(apart: Array, variance: Array, sd: Array) -> tuple[Array, Array, Array]:
    """For each sd and segment: its log density, the chance that it is an outlier, and its weight if it is.

    An outlier's estimate is Cauchy, with the hyperprior's median added to its scale.
    """
    total, square = variance + sd[:, None] ** 2, apart**2
    usual = np.log1p(-OUTLIERS) - (square / total + np.log(2 * np.pi * total)) / 2
    wide = 1 + total
    odd = np.log(OUTLIERS / np.pi * np.sqrt(wide) / (wide + square))
    logs = np.logaddexp(usual, odd)
    return logs, np.exp(odd - logs), np.maximum(1 - 2 * variance / (wide + square), 1 - variance / wide)
