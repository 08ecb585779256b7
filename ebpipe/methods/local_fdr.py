"""Efron's local false discovery rate: the chance that a test is null, given its z-value."""

from typing import Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.checks import whole_options
from ebpipe.core.errors import require, unknown
from ebpipe.core.fit import Fit, Parameter, Status
from ebpipe.core.testing.nulls import (
    Histogram,
    Null,
    NullFit,
    central_matching,
    maximum_likelihood_null,
    theoretical_null,
)
from ebpipe.core.testing.significance import Alternative, Significance, discoveries
from ebpipe.methods.p_adjust import p_adjust

NullKind: TypeAlias = Literal["maximum_likelihood", "central_matching", "theoretical"]

FEWEST_TESTS = 50
IMPLAUSIBLE_PI0 = 1.5  # a normal curve this much larger than all the data does not describe their centre


@whole_options
def local_fdr(
    z: ArrayLike | None = None,
    *,
    p: ArrayLike | None = None,
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    df: ArrayLike | None = None,
    alternative: Alternative = "two-sided",
    null: NullKind = "maximum_likelihood",
    bins: int = 119,
    spline_df: int | None = None,
    fdr: float = 0.2,
) -> Fit:
    """Estimate lfdr(z) = π0 f0(z) / f(z), with f fitted to the histogram and f0 to its centre.

    Parameters
    ----------
    z, p, estimate, se, df
        The tests, in one of three forms. Two-sided p-values have no sign, so each stands for both ±z.
    alternative
        With one side, the tests on the other side of the null are null.
    null
        How f0 is estimated, or "theoretical" for N(0, 1).
    bins, spline_df
        The histogram's bins, and the flexibility of log f: by default 7, and more if that fits badly.
    fdr
        A row is a `discovery` if its `lfdr` is at most this, and Benjamini-Hochberg at this level, under
        the fitted null, confirms it.

    Returns
    -------
    Fit
        Its columns are `lfdr`; `tail_fdr`, the mean lfdr of tests at least as far out; and `discovery`.

    References
    ----------
    Efron (2007), Size, power and false discovery rates.

    Examples
    --------
    >>> from scipy.special import ndtri
    >>> fit = local_fdr(np.append(ndtri(np.linspace(0.0005, 0.9995, 1000)), 10))
    >>> fit.columns["lfdr"][[500, -1]].round(6)
    array([1., 0.])
    """
    if null not in get_args(NullKind):
        raise unknown("null", null, get_args(NullKind))
    require(20 <= bins <= 2000, f"bins must be from 20 to 2000, not {bins}.")
    require(
        spline_df is None or 3 <= spline_df <= min(bins // 2, 50),
        f"spline_df must be from 3 to 50, and at most half of bins, not {spline_df}.",
    )
    tests = Significance.of(alternative, p=p, z=z, estimate=estimate, se=se, df=df)
    require(
        len(tests) >= FEWEST_TESTS,
        f"local_fdr fits a density, and needs at least {FEWEST_TESTS} tests, not {len(tests)}. Use p_adjust.",
    )
    copies = 1 if tests.signed else 2
    ascending = np.sort(tests.z if tests.signed else np.concatenate([tests.z, -tests.z]))
    histogram = Histogram.of(ascending, bins, spline_df, copies)
    empirical = None if null == "theoretical" else _empirical_null(null, ascending, histogram)
    raw, errors = empirical or theoretical_null(histogram)
    fitted = raw._replace(mean=raw.mean if tests.signed else 0.0, pi0=min(raw.pi0, 1.0))
    errors = errors * np.sqrt(copies)

    null_centre = fitted.sd if empirical and null == "maximum_likelihood" else 0.0
    curve = _curve(histogram, fitted, null_centre, alternative)
    columns = map_blocks(
        lambda rows: _score(tests.z[rows], histogram, curve, fitted, alternative), len(tests)
    )
    found, counted = discoveries(_confirmed(columns["lfdr"], tests, fitted, errors[1], fdr), fdr)
    status, note = _diagnosis(histogram, no_peak=null != "theoretical" and not empirical)
    return Fit(
        parameters={
            "pi0": Parameter(fitted.pi0, errors[2] if raw.pi0 < IMPLAUSIBLE_PI0 else None),
            "null_mean": Parameter(fitted.mean, errors[0] if empirical and tests.signed else None),
            "null_sd": Parameter(fitted.sd, errors[1] if empirical else None),
            "spline_df": Parameter(float(histogram.basis.shape[1])),
            **_power(histogram, curve, fitted, alternative, fdr),
            **counted,
        },
        columns={**tests.derived("z"), **columns, **found},
        curves={"histogram": curve | {name: curve[name] / copies for name in ("count", "fitted", "null")}},
        status=status,
        note=note,
    )


def _empirical_null(kind: NullKind, ascending: Array, histogram: Histogram) -> NullFit | None:
    """None unless the data have a central peak: a truncated normal can be fitted even across a trough."""
    fit = central_matching(histogram)
    if fit and kind == "maximum_likelihood":
        fit = maximum_likelihood_null(ascending)
    return fit if fit and fit.null.pi0 < IMPLAUSIBLE_PI0 else None


def _curve(histogram: Histogram, null: Null, null_centre: float, alternative: Alternative) -> Columns:
    """Each bin's counts and rates. Bins within `null_centre` of the null's mean are taken to be null."""
    z, fitted = histogram.z, histogram.density.fitted
    log_null = null.log_density(z)
    lfdr = np.exp(np.minimum(log_null - histogram.log_density, 0))
    # Between the peak and a bin that is wholly null, a dip below 1 is the spline's noise.
    if (lfdr == 1).any() and abs(z[fitted.argmax()] - null.mean) < null.sd:
        wholly_null = np.append(np.flatnonzero(lfdr == 1), fitted.argmax())
        lfdr[wholly_null.min() : wholly_null.max() + 1] = 1
    lfdr[(np.abs(z - null.mean) < null_centre) | _wrong_side(z, null, alternative)] = 1

    def tail(step: int, beyond: int) -> Array:
        mass = np.maximum(fitted[::step], 1e-300)
        nulls = lfdr[::step] * mass
        return ((nulls.cumsum() - nulls / 2) / (mass.cumsum() - mass / 2 + beyond))[::step]

    return {
        "z": z,
        "count": histogram.count,
        "fitted": fitted,
        "null": np.exp(log_null) * histogram.total * histogram.width,
        "lfdr": lfdr,
        "tail_fdr_left": tail(1, histogram.beyond[0]),
        "tail_fdr_right": tail(-1, histogram.beyond[1]),
    }


def _wrong_side(z: Array, null: Null, alternative: Alternative) -> Array:
    if alternative == "two-sided":
        return np.zeros(len(z), bool)
    return z < null.mean if alternative == "greater" else z > null.mean


def _score(z: Array, histogram: Histogram, curve: Columns, null: Null, alternative: Alternative) -> Columns:
    """Join the bins' rates by lines. Bins are even, so this needs no search, unlike `np.interp`."""
    bins = len(histogram.z)
    with np.errstate(over="ignore"):
        position = (z - histogram.z[0]) / histogram.width
    clipped = np.clip(position, 0, bins - 1)
    index = clipped.astype(np.intp)
    fraction = clipped - index
    table = np.concatenate([curve["lfdr"], curve["tail_fdr_left"], curve["tail_fdr_right"]])
    slope = np.diff(table, append=0)
    right = z > null.mean if alternative == "two-sided" else np.full(len(z), alternative == "greater")
    tail_index = index + bins * (1 + right)
    lfdr = table[index] + fraction * slope[index]
    tail = table[tail_index] + fraction * slope[tail_index]

    # Past the histogram f is held at its last value, while the null goes on falling.
    far = np.flatnonzero(np.abs(position - clipped) > 0.501)
    far = far[~_wrong_side(z[far], null, alternative)]
    lfdr[far] = np.exp(np.minimum(null.log_density(z[far]) - histogram.log_density[index[far]], 0))
    tail[far] = np.minimum(tail[far], lfdr[far])
    return {"lfdr": lfdr, "tail_fdr": tail}


def _confirmed(lfdr: Array, tests: Significance, null: Null, sd_error: float, fdr: float) -> Array:
    """Each lfdr, raised to its Benjamini-Hochberg value under the null if it would be a discovery.

    The spline bends toward the last point in each tail, so that even pure noise often gets one low lfdr.
    """
    rows = np.flatnonzero(lfdr <= fdr)
    if not len(rows):
        return lfdr
    df = null.sd**2 / (2 * sd_error**2) if sd_error else None  # an estimated sd makes the null a t
    p = Significance.of(tests.alternative, estimate=null.standardised(tests.z[rows]), se=1, df=df).p
    confirmed = lfdr.copy()
    confirmed[rows] = np.maximum(lfdr[rows], null.pi0 * p_adjust(p, n_tests=len(tests)))
    return confirmed


def _power(
    histogram: Histogram, curve: Columns, null: Null, alternative: Alternative, fdr: float
) -> dict[str, Parameter]:
    """The mean lfdr of the non-null tests, and the share of them that are found. None if there are none."""
    z = np.append(curve["z"], [-np.inf, np.inf])
    lfdr = np.append(curve["lfdr"], [0, 0])  # for the outliers
    non_null = np.append((1 - curve["lfdr"]) * curve["fitted"], histogram.beyond)
    non_null[_wrong_side(z, null, alternative)] = 0
    averages = {
        "expected_fdr": (lfdr, non_null),
        "expected_fdr_left": (lfdr, non_null * (z < null.mean)),
        "expected_fdr_right": (lfdr, non_null * (z > null.mean)),
        "power": (lfdr <= fdr, non_null),
    }
    return {
        name: Parameter(float(np.average(values, weights=weights)))
        for name, (values, weights) in averages.items()
        if weights.sum() > 1e-6
    }


def _diagnosis(histogram: Histogram, *, no_peak: bool) -> tuple[Status, str | None]:
    nearest_zero = np.abs(histogram.z[histogram.count > 0]).min()
    faults = {
        "The z-values have no normal peak, so an empirical null is not identified: N(0, 1) is used.": no_peak,
        "No z-value is near 0, so the table looks filtered. local_fdr needs every test.": (
            nearest_zero > max(1, 2 * histogram.width)
        ),
        "The z-values are heaped, so no smooth density fits them. Use q_value.": histogram.heaped,
    }
    if note := " ".join(fault for fault, found in faults.items() if found):
        return "not_identified", note
    if not histogram.density.converged:
        return "not_converged", "The density fit did not converge: try a lower spline_df."
    return "ok", None
