"""A costly function of a row, worked out at a few thousand points and interpolated for millions.

Without covariates or segments, all that a row's results depend on is its position and its precision. That
plane is cut into squares, and each is quartered until a Chebyshev series fits it. Rows in a square that holds
too few to repay that, or that never fits, are worked out directly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ebpipe.core.arrays import Array, map_blocks
from ebpipe.core.fitting.kernels import compiled
from ebpipe.core.likelihoods import Likelihood

LEVELS = 6
SIDES = np.array([2.0, 1.0])  # of a square: in standard errors near the centre, and in log precision
KNEE = 6.0  # standard errors, past which squares widen
MOST_SQUARES = 24  # along each side


class Accuracy(NamedTuple):
    nodes: int  # along each side
    tolerance: float  # of the last coefficients, over a column's scale


EXACT, CLOSE = Accuracy(10, 2e-9), Accuracy(5, 4e-4)
Function = Callable[[Likelihood], Array]  # gives (columns, rows)


@dataclass(frozen=True)
class Interpolant:
    function: Function
    centre: float
    corner: Array
    leaves: Array  # for each of the smallest squares, its series, or -1
    squares: Array  # each series' corner and side, in the smallest squares
    series: Array  # (series, nodes, nodes, columns)

    @classmethod
    def of(
        cls,
        function: Function,
        scale: Callable[[Array], Array],
        data: Likelihood,
        centre: float,
        accuracy: Accuracy,
        width: int,
    ) -> Self:
        """`scale` takes values as (columns, squares, nodes), and gives each error's yardstick."""
        side = 2 ** (LEVELS - 1)
        low, high, middle = _extent(data, centre)
        corner = np.floor(np.maximum(low, middle - MOST_SQUARES / 2))
        size = (np.clip(np.floor(high) + 1 - corner, 1, MOST_SQUARES) * side).astype(int)

        def cell(rows: slice) -> dict[str, Array]:
            a, b = _located(data.take(rows), centre, corner)
            inside = (a >= 0) & (a < size[0]) & (b >= 0) & (b < size[1])
            return {
                "cell": np.where(inside, a.astype(int) * size[1] + b.astype(int), size.prod()).astype(
                    np.int32
                )
            }

        counts = np.bincount(map_blocks(cell, len(data))["cell"], minlength=size.prod() + 1)[:-1].reshape(
            size
        )
        nodes = np.cos(np.linspace(np.pi, 0, accuracy.nodes))
        to_series = np.linalg.inv(np.polynomial.chebyshev.chebvander(nodes, accuracy.nodes - 1))
        leaves, squares, series = np.full(size, -1, np.int32), [np.zeros((0, 3))], []
        while side:
            rows = np.where(leaves < 0, counts, 0).reshape(size[0] // side, side, -1, side).sum(axis=(1, 3))
            corners = np.argwhere(rows > 2 * accuracy.nodes**2) * side
            if not len(corners):
                break
            along = (corners[:, :, None] + (nodes + 1) / 2 * side) / 2 ** (LEVELS - 1) + corner[:, None]
            a, b = np.broadcast_arrays(along[:, 0, :, None] * SIDES[0], along[:, 1, None, :] * SIDES[1])
            with np.errstate(all="ignore"):  # a node may lie where no row could
                points = data.charted(KNEE * np.sinh(a.ravel() / KNEE), b.ravel(), centre)
                values = _directly(function, points, width).reshape(-1, *a.shape)
                first = values[..., :1, :1]  # so that a constant comes back exactly
                found = to_series @ (values - first) @ to_series.T
                found[..., :1, :1] += first
                tail = np.abs(found[..., -1, :]).sum(axis=-1) + np.abs(found[..., :-1, -1]).sum(axis=-1)
                allowed = accuracy.tolerance * scale(values.reshape(*tail.shape, -1)) + 1e-14 * np.abs(
                    first[..., 0, 0]
                )
            fits = (tail <= allowed).all(axis=0)
            for number, (i, j) in enumerate(corners[fits], sum(map(len, squares))):
                leaves[i : i + side, j : j + side] = number
            squares.append(np.column_stack([corners[fits], np.full(fits.sum(), side)]))
            series.append(np.moveaxis(found[:, fits], 0, -1))
            side //= 2
        joined = np.ascontiguousarray(np.concatenate(series)) if series else np.zeros((0, 1, 1, 0))
        return cls(function, centre, corner, leaves, np.vstack(squares), joined)

    def __call__(self, data: Likelihood) -> tuple[Array, Array]:
        """The values as (columns, rows), and the rows that have none."""
        values = np.empty((self.series.shape[-1], len(data)))
        missed, nodes = np.ones(len(data), bool), self.series.shape[1]
        series = self.series.reshape(len(self.series), nodes, -1)
        room = np.ones((3, series.shape[2]))
        _evaluate(
            _located(data, self.centre, self.corner), self.leaves, self.squares, series, room, values, missed
        )
        return values, missed

    def at(self, data: Likelihood) -> Array:
        if not len(self.series):
            return self.function(data)
        values, missed = self(data)
        if missed.any():
            values[:, missed] = self.function(data.take(np.flatnonzero(missed)))
        return values


def _directly(function: Function, data: Likelihood, width: int) -> Array:
    def block(rows: slice) -> dict[str, Array]:
        return {str(j): column for j, column in enumerate(function(data.take(rows)))}

    return np.array(list(map_blocks(block, len(data), width).values()))


def _plane(data: Likelihood, centre: float) -> Array:
    position, precision = data.chart(centre)
    return np.array([KNEE * np.arcsinh(position / KNEE), precision]) / SIDES[:, None]


def _extent(data: Likelihood, centre: float) -> tuple[Array, Array, Array]:
    """The least, the greatest and the mean of each coordinate."""
    found = []
    for start in range(0, len(data), 2**16):
        plane = _plane(data.take(slice(start, start + 2**16)), centre)
        plane = plane[:, ~np.isnan(plane[0])]
        found.append(
            [
                plane.min(axis=1, initial=1e9),
                plane.max(axis=1, initial=-1e9),
                plane.sum(axis=1),
                [len(plane.T)] * 2,
            ]
        )
    low, high, total, count = np.moveaxis(np.array(found), 1, 0)
    return low.min(axis=0), high.max(axis=0), total.sum(axis=0) / np.maximum(count.sum(axis=0), 1)


def _located(data: Likelihood, centre: float, corner: Array) -> Array:
    """In the smallest squares from the corner; -1 for a row that is not on the chart."""
    return np.fmin(np.fmax((_plane(data, centre) - corner[:, None]) * 2 ** (LEVELS - 1), -1), 1e6)


@compiled
def _evaluate(
    at: Array, leaves: Array, squares: Array, flat: Array, room: Array, values: Array, missed: Array
) -> None:
    nodes, columns = flat.shape[1], len(values)
    a, b, across, down, total = at[0], at[1], room[0], room[1], room[2]
    for i in range(len(a)):
        if not (0 <= a[i] < leaves.shape[0] and 0 <= b[i] < leaves.shape[1]):
            continue
        leaf = leaves[int(a[i]), int(b[i])]
        if leaf < 0:
            continue
        across[1] = 2 * (a[i] - squares[leaf, 0]) / squares[leaf, 2] - 1
        down[1] = 2 * (b[i] - squares[leaf, 1]) / squares[leaf, 2] - 1
        for k in range(2, nodes):
            across[k] = 2 * across[1] * across[k - 1] - across[k - 2]
            down[k] = 2 * down[1] * down[k - 1] - down[k - 2]
        for m in range(nodes * columns):
            total[m] = flat[leaf, 0, m]
        for k in range(1, nodes):
            weight = across[k]
            for m in range(nodes * columns):
                total[m] += weight * flat[leaf, k, m]
        for column in range(columns):
            value = 0.0
            for k in range(nodes):
                value += down[k] * total[k * columns + column]
            values[column, i] = value
        missed[i] = False
