"""A function of a block of rows, over all the rows of a batch."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.batches import Batch
from ebpipe.core.fitting.sample import LONG
from ebpipe.core.likelihoods import Likelihood

CHANCES = ("lfdr", "lfsr", "prob_above")  # interpolated in logs, so that a small one keeps its digits
LEAST_CHANCE = 1e-300
LIKE_THETA = ("post_mean", "mean", "post_sd", "post_lower", "post_upper", "action")

RowFunction = Callable[[Batch], Columns]


def directly(function: RowFunction, batch: Batch, width: int) -> Columns:
    def block(rows: slice) -> Columns:
        part = batch.take(rows)
        return {name: np.array(np.broadcast_to(v, len(part.data))) for name, v in function(part).items()}

    return map_blocks(block, len(batch.data), width)


def quickly(function: RowFunction, batch: Batch, width: int, *, exact: bool) -> Columns:
    """By interpolation, where rows are many and differ only in their position and precision.

    `exact` holds the error to 1e-8 of a column's scale, and otherwise it is about 2e-3 of the row's sd.
    """
    data = batch.data
    if len(data) < LONG or width == 1 or batch.covariates or batch.segment is not None or not data.has_chart:
        return directly(function, batch, width)
    first = directly(function, batch.take(slice(0, 1)), width)
    if any(values.dtype.kind != "f" for values in first.values()):
        return directly(function, batch, width)
    from ebpipe.core.fitting.interpolation import CLOSE, EXACT, Interpolant  # here, as it compiles

    names = list(first)

    def stacked(rows: Likelihood) -> Array:
        found = directly(function, replace(batch, data=rows), width)
        return np.array(
            [np.log(np.maximum(v, LEAST_CHANCE)) if name in CHANCES else v for name, v in found.items()]
        )

    def scale(values: Array) -> Array:
        own = np.ptp(values, axis=-1) + 1e-3 * np.abs(values).min(axis=-1)
        sd = values[names.index("post_sd")].min(axis=-1) if "post_sd" in names else None
        return np.array([
            1 + 0 * own[j] if name in CHANCES else sd if name in LIKE_THETA and sd is not None else own[j]
            for j, name in enumerate(names)
        ])  # fmt: skip

    centre = float(batch.model.prior.mean[0])
    interpolant = Interpolant.of(stacked, scale, data, centre, EXACT if exact else CLOSE, width)
    if not len(interpolant.series):
        return directly(function, batch, width)

    def block(rows: slice) -> Columns:
        values, missed = interpolant(data.take(rows))
        values[:, missed] = 0
        found = dict(zip(names, values, strict=True))
        for name in found.keys() & CHANCES:
            found[name] = np.exp(np.minimum(found[name], 0)) * (found[name] > np.log(2 * LEAST_CHANCE))
        return found | {"missed": missed}

    columns = map_blocks(block, len(data))
    if len(missed := np.flatnonzero(columns.pop("missed"))):
        for name, values in directly(function, batch.take(missed), width).items():
            columns[name][missed] = values
    return columns
