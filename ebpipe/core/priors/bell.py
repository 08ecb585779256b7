"""The posterior of a conjugate shape, tabulated along its variance.

The hyperprior is flat on the level, and half-Cauchy on the sd (Gelman 2006).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array, weighted_quantile
from ebpipe.core.families import Family
from ebpipe.core.fitting.quadrature import gauss_rule, spread_of
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Draws, Shape

NODES = 16
MANY_UNITS = 5000  # past this, no one row has a say in the shape that matters to itself
CERTAIN = 0.1  # a posterior sd of log(sd) at which one node serves a row of a large table


@dataclass(frozen=True)
class Bell:
    """Increasing variances on the link's scale. At each: the level, its variance, and the posterior mass."""

    variance: Array
    level: Array
    level_variance: Array
    mass: Array

    @classmethod
    def of(cls, sample: Sample, level: float | None = None) -> "Bell":
        """By two passes, the second over the range that the first leaves open. `level` may be known."""
        rows = sample.bins.members
        data, units, link = rows.data, rows.units, rows.data.link
        position, error = rows.unmoved.linked()
        start = float(rows.unmoved.pooled(units).linked()[0][0]) if level is None else level
        stretch = rows.place.move.stretch if rows.place else 1.0
        plausible = (
            1.0 if data.is_discrete else np.hypot(np.ptp(position), 10 * weighted_quantile(error, units, 0.5))
        )
        knee = 1 / np.sqrt(units @ error**-2.0)  # no narrower prior could be told from a point

        def tabulate(nodes: Array, levels: Array) -> "Bell":
            variance = (knee * np.sinh(nodes[:, None])) ** 2
            for _ in range(3 if level is None else 1):  # quasi-likelihood steps, exact for normal data
                mean = link.inverse(rows.place.move.level(levels) if rows.place else levels)
                weights = units / (variance * stretch**2 + data.noise(mean))
                total = weights.sum(axis=1, keepdims=True)
                if level is None:
                    score = weights * (data.raw - mean) / np.maximum(link.slope(mean), 1e-150)
                    # Half an event, as from Jeffreys' prior, keeps the level finite where there is none.
                    half = data.is_discrete * (0.5 - link.inverse(levels) / link.high)
                    step = (score.sum(axis=1, keepdims=True) + half) / total
                    levels = levels + np.clip(step, -link.stride / 3, link.stride / 3)
            logs = rows.log_evidence(data.kernels(levels, variance)) @ units + np.log(np.cosh(nodes))
            logs -= np.log1p(variance[:, 0] / plausible**2) + np.log(total[:, 0]) / 2
            return cls(variance[:, 0], levels[:, 0], 1 / total[:, 0], special.softmax(logs))

        low, high = 0.0, np.arcsinh(10 * plausible / knee)
        for _ in range(6):
            step = (high - low) / NODES
            nodes = low + step * (np.arange(NODES) + 0.5)
            bell = tabulate(nodes, np.full((NODES, 1), start))
            kept = nodes[bell.mass > 1e-5 * bell.mass.max()]
            if len(kept) > 5:
                break
            low, high, start = max(kept[0] - step, 0), kept[-1] + step, bell.level[bell.mass.argmax()]
        return bell

    def shortened(self, size: int) -> Self:
        """A Gauss rule in the sd, which turns into its logarithm where that is the more even."""
        sd = np.sqrt(self.variance)
        knee = self.mass @ sd
        nodes = np.arcsinh(sd / knee)
        points, mass = gauss_rule(nodes, self.mass, size)
        level, level_variance = (np.interp(points, nodes, v) for v in (self.level, self.level_variance))
        return type(self)((knee * np.sinh(points)) ** 2, level, level_variance, mass)

    def shape(self, prior: Mixture, units: float, components: Callable[[Array, Array], Family]) -> Shape:
        """With as few nodes as the uncertainty allows."""
        spread = spread_of(np.log(self.variance) / 2, self.mass)
        is_certain = units > MANY_UNITS and spread < CERTAIN

        def draws(size: int) -> Draws:
            short = self.shortened(size)
            family = components(short.level[:, None], short.variance[:, None])
            return Draws(family, short.mass, None, short.level_variance[:, None], not is_certain)

        few = draws(3 if units > MANY_UNITS else int(min(3 + 6 * spread, 8)))
        return Shape(prior, (draws(1) if is_certain else few).averaged(), few)
