"""Robbins' formula: a Poisson posterior mean from the frequencies alone, with no prior."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from ebpipe.core.arrays import Array
from ebpipe.core.checks import frequencies
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.likelihoods import Poisson


def robbins(
    count: ArrayLike, exposure: ArrayLike | None = None, *, frequency: ArrayLike | None = None
) -> Fit:
    """Estimate E[θ | x] = (x + 1) y(x + 1) / y(x), where y(x) units have count x.

    Parameters
    ----------
    count
        Each unit's count.
    exposure
        The same for every unit. Rates are per unit of it.
    frequency
        How many units each row stands for.

    Returns
    -------
    Fit
        Its columns are `post_mean`, the raw formula; `post_mean_se`, its standard error; and
        `post_mean_monotone`, the closest increasing curve. Where no unit has the next count the raw
        formula has no estimate.

    References
    ----------
    Robbins (1956), An empirical Bayes approach to statistics.

    Examples
    --------
    >>> robbins([0, 1, 2], frequency=[100, 20, 5]).columns["post_mean"]
    array([0.2, 0.5, nan])
    """
    data = Poisson.of(count, exposure)
    units = frequencies(frequency, len(data))
    scale = data.exposure[0]
    require(
        scale > 0 and np.allclose(data.exposure, scale, rtol=1e-12, atol=0),
        "robbins needs the same positive exposure in every row. "
        "For unequal exposure use gamma_poisson, hierarchical, g_model or npmle.",
    )
    x, position = np.unique(data.count, return_inverse=True)
    y = np.bincount(position, units)
    y_next = np.append(np.where(np.diff(x) == 1, y[1:], 0), 0)

    known = (y > 0) & (y_next > 0)
    mean, se = np.full((2, len(x)), np.nan)
    mean[known] = (x + 1)[known] * y_next[known] / y[known] / scale
    se[known] = mean[known] * np.sqrt(1 / y[known] + 1 / y_next[known])  # the delta method
    status = np.array(
        ["no estimate: no unit has the next count", "no estimate: no unit has this count", "ok"]
    )

    columns = {
        "post_mean": mean,
        "post_mean_se": se,
        "post_mean_monotone": _monotone(x, mean, y, known),
        "row_status": status.astype(object)[np.where(known, 2, y == 0)],
    }
    return Fit(
        parameters={"prior_mean": Parameter(np.average(x, weights=y) / scale)},
        columns={name: values[position] for name, values in columns.items()},
        status="ok" if known.any() else "not_identified",
        note=None if known.any() else "No two counts are consecutive, so the formula gives no estimate.",
    )


def _monotone(x: Array, mean: Array, y: Array, known: Array) -> Array:
    """Isotonic regression weighted by frequency: joined by lines over gaps, and level past the ends."""
    if not known.any():
        return mean
    return np.interp(x, x[known], optimize.isotonic_regression(mean[known], weights=y[known]).x)
