"""One scale on which many posteriors can be compared, and a few marks on it that trace each of them.

A place on the scale is an index into `points`, which run from the largest θ down. A row's P(θ > point) is
computed at its marks and taken as a straight line between them. A point mass fills the whole step after its
point, so that rows which share it are tied, and the tie is broken at random.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array, Rows
from ebpipe.core.families import Atoms
from ebpipe.core.mixture import Mixture
from ebpipe.core.quantiles import quantiles

PILOT_ROWS = 128  # their quantiles sketch the whole population
SCALE_ROWS = 16_384  # their own marks make up the scale


@dataclass(frozen=True)
class RankScale:
    points: Array  # the negatives of θ, so that they increase
    shared: Array  # marks that every row gets: they resolve wide posteriors, and the race for the top
    offsets: Array  # a row's own marks, in sds from its mean: they resolve narrow posteriors

    @classmethod
    def of(
        cls, posterior_of: Callable[[Rows], Mixture], mean: Array, sd: Array, units: Array, detail: int
    ) -> Self:
        """The scale for these rows. The number of marks is in proportion to `detail`."""
        order = np.lexsort((sd, -(mean + 2 * sd)))
        order = order[units[order] > 0]
        rows, shares = _spread(order, units, PILOT_ROWS)
        pilot = posterior_of(rows)
        shared = _population_quantiles(pilot, shares, units.sum(), detail)
        places = np.broadcast_arrays(
            pilot.components.moments()[0], pilot.components.is_point() & (pilot.weights > 0)
        )
        atoms = shared[np.isin(-shared, places[0][places[1]])]
        offsets = np.sinh(np.linspace(-2.3, 2.3, 16 * detail)) * 1.1

        if isinstance(pilot.components, Atoms) and pilot.components.at.shape[1] == 1:
            own = -pilot.components.at[:, 0]
        else:
            rows = order if units.sum() <= SCALE_ROWS else _spread(order, units, SCALE_ROWS)[0]
            own = (sd[rows, None] * offsets - mean[rows, None]).ravel()
            exact = np.append(atoms, -mean[rows][sd[rows] == 0])
            own = np.concatenate([own, np.nextafter(exact, np.inf)])
        points = np.unique(np.concatenate([own, shared, [-np.inf, np.inf]]))
        marks = np.append(np.searchsorted(points, shared), np.searchsorted(points, atoms) + 1)
        return cls(points, np.union1d(marks, [0, len(points) - 1]), offsets)

    def marks(self, mean: Array, sd: Array) -> Array:
        """Each row's marks, in order: (marks, rows). Its own are rounded away from its mean."""
        own = np.searchsorted(self.points, sd[:, None] * self.offsets - mean[:, None], "right")
        own -= self.offsets < 0
        return np.sort(np.hstack([own, np.broadcast_to(self.shared, (len(mean), len(self.shared)))])).T

    def above(self, posterior: Mixture, marks: Array) -> Array:
        """P(θ > point) at each mark."""
        theta = -self.points[marks]
        family = posterior.components
        if isinstance(family, Atoms) and family.at.shape[1] == 1:
            from_top = np.cumsum(np.insert(posterior.weights[::-1], 0, 0, axis=0), axis=0)
            return np.take_along_axis(from_top, np.searchsorted(-family.at[::-1, 0], -theta), axis=0)
        return 1 - np.array([posterior.cdf(x) for x in theta])


def _spread(order: Array, units: Array, size: int) -> tuple[Array, Array]:
    """Rows that stand for all, closer together at both ends, and the share of units that each stands for."""
    edges = np.sin(np.linspace(0, np.pi / 2, size + 1)) ** 2
    through = np.cumsum(units[order])
    chosen = np.searchsorted(through, (edges[1:] + edges[:-1]) / 2 * through[-1])
    distinct, position = np.unique(chosen, return_inverse=True)
    return order[distinct], np.bincount(position, np.diff(edges))


def _population_quantiles(pilot: Mixture, shares: Array, units: float, detail: int) -> Array:
    """Points with even shares of the population between them, and ever smaller ones toward the top."""
    z = np.linspace(-3.5, 6, 39)
    middles = special.ndtr((z[1:] + z[:-1]) / 2).tolist()
    points = -np.broadcast_to(quantiles(pilot, middles), (len(middles), len(shares))).ravel()
    order = np.argsort(points, kind="stable")
    through = np.cumsum(np.outer(np.diff(special.ndtr(z)), shares).ravel()[order])
    step = 1 / (16 * detail)
    ladder = step * np.exp(-np.arange(0, np.log(step * units * 10), 0.9 / detail))
    levels = np.concatenate([ladder, np.arange(step, 1, step), [1 - step / 4]])
    return np.unique(points[order][np.searchsorted(through, levels * through[-1])])
