"""Adjusted p-values: every method of R's `p.adjust`."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from ebpipe.core.arrays import BLOCK_CELLS, Array
from ebpipe.core.checks import as_floats, whole_options
from ebpipe.core.errors import InputError, require, unknown
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.testing.significance import (
    Alternative,
    Significance,
    discoveries,
    family_size,
    filtered_note,
    looks_filtered,
)
from ebpipe.core.testing.sorting import in_sorted_order

Adjustment: TypeAlias = Literal["holm", "hochberg", "hommel", "bonferroni", "BH", "BY", "fdr", "none"]


@whole_options
def p_adjust(p: ArrayLike, adjust: Adjustment = "BH", *, n_tests: int | None = None) -> Array:
    """Adjust p-values for multiple testing.

    Parameters
    ----------
    p
        P-values, of any shape. NaN passes through, and is not counted as a test.
    adjust
        "BH" (or "fdr") and "BY" control the false discovery rate; "bonferroni", "holm", "hochberg" and
        "hommel" the chance of any false discovery.
    n_tests
        How many tests were made, if more than are given. The others count as p = 1.

    References
    ----------
    Benjamini and Hochberg (1995), Controlling the false discovery rate.

    Examples
    --------
    >>> p_adjust([0.01, 0.02, np.nan, 0.04])
    array([0.03, 0.03,  nan, 0.04])
    """
    if adjust not in ADJUSTMENTS:
        raise unknown("adjustment", adjust, ADJUSTMENTS)
    try:
        values = as_floats(p)
    except (TypeError, ValueError) as error:
        raise InputError(f"p must be numbers: {error}") from None
    if not values.size:
        return values.copy()
    least = values.min()
    if np.isnan(least):
        known, adjusted = ~np.isnan(values), values.copy()
        adjusted[known] = p_adjust(values[known], adjust, n_tests=n_tests)
        return adjusted
    require(least >= 0 and values.max() <= 1, "Some p is outside [0, 1].")
    return ADJUSTMENTS[adjust](values.ravel(), family_size(n_tests, values.size)).reshape(values.shape)


@whole_options
def adjust_tests(
    p: ArrayLike | None = None,
    *,
    z: ArrayLike | None = None,
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    df: ArrayLike | None = None,
    adjust: Adjustment = "BH",
    alternative: Alternative = "two-sided",
    n_tests: int | None = None,
    fdr: float = 0.05,
) -> Fit:
    """`p_adjust` for tests in any form. A row is a `discovery` if its `p_adjusted` is at most `fdr`.

    Examples
    --------
    >>> adjust_tests(z=[4.0, -3.0, 0.5], alternative="greater").columns["discovery"]
    array([ True, False, False])
    """
    tests = Significance.of(alternative, p=p, z=z, estimate=estimate, se=se, df=df)
    adjusted = p_adjust(tests.p, adjust, n_tests=n_tests)
    found, counted = discoveries(adjusted, fdr)
    return Fit(
        parameters={"n_tests": Parameter(float(family_size(n_tests, len(tests)))), **counted},
        columns={**tests.derived("p"), "p_adjusted": adjusted, **found},
        note=filtered_note(tests.p) if n_tests is None and looks_filtered(tests.p) else None,
    )


def _step_up(p: Array, factor: Callable[[Array], Array]) -> Array:
    """The least of 1 and factor(rank) × p over each p-value and all larger ones."""

    def descend(ascending: Array) -> Array:
        least = 1.0
        for start in reversed(range(0, len(p), BLOCK_CELLS)):  # in blocks, to stay in cache
            block = ascending[start : start + BLOCK_CELLS]
            block *= factor(np.arange(start + 1.0, start + 1 + len(block)))
            block[-1] = min(block[-1], least)
            np.fmin.accumulate(block[::-1], out=block[::-1])
            least = block[0]
        return ascending

    return in_sorted_order(descend, p)


def _holm(ascending: Array, n: int) -> Array:
    return np.minimum(np.maximum.accumulate((n - np.arange(len(ascending))) * ascending), 1)


def _hommel(ascending: Array, n: int) -> Array:
    """The largest over m of min(m p, Simes' p-value for the m largest p-values).

    The first term grows with m and the second falls, so a binary search finds where they cross. After
    Meijer, Krebs and Goeman (2019), Hommel's procedure in linear time.
    """
    slopes = _least_slopes(ascending)  # Simes' p-value for the m largest is m × slopes[n - m]
    left_out = slopes.searchsorted(ascending)
    m = n - left_out
    return np.minimum(np.maximum(m * ascending, (m + 1) * np.append(0, slopes)[left_out]), 1)


def _least_slopes(ascending: Array) -> Array:
    """For x = 0, 1, ..., the least p(j) / (j - x) over ranks j > x.

    That is the tangent from (x, 0) to the lower convex hull of the points (j, p(j)), and the hull's slopes
    are the isotonic regression of the gaps between them.
    """
    height = np.append(0, ascending)
    corner = optimize.isotonic_regression(np.diff(height)).blocks
    height = height[corner]
    slope = np.diff(height) / np.diff(corner)
    # Each edge, extended, meets the axis where the tangent moves on to the next corner.
    meets_axis = corner[:-1] - np.divide(height[:-1], slope, out=np.full(len(slope), np.inf), where=slope > 0)
    x = np.arange(len(ascending))
    touched = np.maximum.accumulate(meets_axis).searchsorted(x, side="right")
    return height[touched] / (corner[touched] - x)


def _benjamini_hochberg(p: Array, n: float) -> Array:
    return _step_up(p, lambda rank: n / rank)


ADJUSTMENTS: dict[str, Callable[[Array, int], Array]] = {
    "holm": lambda p, n: in_sorted_order(lambda ascending: _holm(ascending, n), p),
    "hochberg": lambda p, n: _step_up(p, lambda rank: n + 1 - rank),
    "hommel": lambda p, n: in_sorted_order(lambda ascending: _hommel(ascending, n), p),
    "bonferroni": lambda p, n: np.minimum(n * p, 1),
    "BH": _benjamini_hochberg,
    "BY": lambda p, n: _benjamini_hochberg(p, n * (special.digamma(n + 1) + np.euler_gamma)),
    "fdr": _benjamini_hochberg,
    "none": lambda p, n: p.copy(),
}
