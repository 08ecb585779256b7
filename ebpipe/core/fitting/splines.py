"""Smooth bases for log densities. Neither holds the constant function."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline, PPoly

from ebpipe.core.arrays import Array
from ebpipe.core.errors import require


@dataclass(frozen=True)
class Basis:
    """Piecewise polynomials in (x - centre) / scale, so that any unit of x is as good as another."""

    pieces: PPoly
    centre: float
    scale: float

    def __call__(self, x: ArrayLike, derivative: int = 0) -> Array:
        """A row for each point and a column for each function."""
        values = self.pieces((np.asarray(x) - self.centre) / self.scale, derivative)
        return np.asarray(values / self.scale**derivative)

    def combined(self, coefficients: Array) -> Self:
        """The one function `basis @ coefficients`, which is cheap to evaluate at many points."""
        return replace(self, pieces=PPoly(self.pieces.c @ coefficients, self.pieces.x))


def natural_spline(x: Array, df: int) -> Basis:
    """Cubic splines with knots at the quantiles of x, straight past its ends: R's `splines::ns`.

    >>> natural_spline(np.arange(5.0), 2)([2, 4]).round(4)
    array([[ 0.5663, -0.2108],
           [ 0.3441,  0.7706]])
    """
    centre, scale = _span(x, df)
    knots = np.quantile((x - centre) / scale, np.linspace(0, 1, df + 1))
    cubics = BSpline(np.pad(knots, 3, mode="edge"), np.eye(df + 3)[:, 1:], 3)
    uncurved_at_ends = np.linalg.qr(cubics(knots[[0, -1]], 2).T, mode="complete").Q[:, 2:]

    breaks = np.concatenate([[knots[0] - 1], knots, [knots[-1] + 1]])
    starts = np.maximum(breaks[:-1], knots[0])
    taylor = np.array([cubics(starts, 3) / 6, cubics(starts, 2) / 2, cubics(starts, 1), cubics(starts)])
    taylor[:2, [0, -1]] = 0  # the two outer pieces are straight
    taylor[3, 0] -= taylor[2, 0]  # the first begins one unit before the first knot
    return Basis(PPoly(taylor @ uncurved_at_ends, breaks), centre, scale)


def polynomial(x: Array, degree: int) -> Basis:
    """Polynomials of degree 1 to `degree`, orthonormal over x: R's `poly`.

    >>> polynomial(np.arange(3.0), 2)([0, 2]).round(4)
    array([[-0.7071,  0.4082],
           [ 0.7071,  0.4082]])
    """
    centre, scale = _span(x, degree)
    triangle = np.linalg.qr(np.vander((x - centre) / scale, degree + 1, increasing=True), mode="r")
    powers = np.linalg.inv(triangle) * np.sign(np.diag(triangle))
    return Basis(PPoly(powers[::-1, None, 1:], [0, 1]), centre, scale)


def _span(x: Array, size: int) -> tuple[float, float]:
    require(
        0 < size < len(np.unique(x)), f"A basis of {size} functions needs more than {size} distinct points."
    )
    return (x.max() + x.min()) / 2, (x.max() - x.min()) / 2
