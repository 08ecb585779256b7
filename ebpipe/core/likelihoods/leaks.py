"""Standard errors that were computed from their estimates. A trend in such an se would fit the noise."""

import numpy as np

from ebpipe.core.arrays import Array

GROWS = 0.35  # se goes as a rate to the power ½, and as a mean of amounts to the power 1
ROUNDING_SHOWS = 0.5  # the mean of cos(2π count) at which implied counts are plainly whole numbers


def leak_of(estimate: Array, se: Array, units: Array) -> float:
    """L = (b s)² / ((b s)² + r), where log se has slope b on the estimate and residual variance r.

    s is the median se. If the errors are plainly those of counts, the leak is certain, and L is 1 unless it
    is too small to matter.
    """
    typical = np.quantile(se, 0.5, weights=units, method="inverted_cdf")
    usual = (se < 100 * typical) & (se > typical / 100)  # a placeholder says nothing of the rest
    estimate, se, units = estimate[usual], se[usual], units[usual]
    share, slope = _share(estimate / typical, np.log(se), 1.0, units)
    if (
        estimate.min() > 0
    ):  # an error in proportion to a power of its estimate leaks most in the noisiest rows
        noise = np.average(np.minimum(se / estimate, 1) ** 2, weights=units)
        relative, power = _share(np.log(estimate), np.log(se), noise, units)
        share = max(share, relative * (power > GROWS))
    return 1.0 if share * units.sum() > 1 and _is_of_counts(estimate, se, units, slope / typical) else share


def _share(estimate: Array, log_se: Array, noise: float, units: Array) -> tuple[float, float]:
    """L and b, for estimates whose noise has this variance."""
    (spread, shared), (_, variance) = np.cov([estimate, log_se], aweights=units, ddof=0)
    if min(spread, variance) < 1e-20:
        return 0.0, 0.0
    slope = shared / spread
    return float(slope**2 * noise / (slope**2 * noise + max(variance - slope * shared, 1e-20))), float(slope)


def _is_of_counts(estimate: Array, se: Array, units: Array, slope: float) -> bool:
    """Whether a textbook formula for se implies a whole number of events in most rows."""
    with np.errstate(all="ignore"):
        events = (estimate / se) ** 2
        implied = [events, events * (1 - estimate)] if estimate.min() >= 0 else []  # a rate; a proportion
        if -1 < slope < -0.25:  # a log rate: -½, or steeper with few events. Half an event may be added
            implied += [se**-2, se**-2 - 0.5]
    return any(
        np.ptp(counts) < 1e12
        and np.average(np.cos(2 * np.pi * counts) * (counts > 0.5), weights=units) > ROUNDING_SHOWS
        for counts in implied
    )
