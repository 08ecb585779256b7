"""Whether a grid that the user gave reaches the data."""

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.errors import require
from ebpipe.core.likelihoods import Likelihood

FAR = 12.5  # a loss of log-likelihood: five standard errors, for normal data
OUTLIERS = 0.01  # the share of units that may lie so far from the grid


def require_reach(points: Array, data: Likelihood, units: Array) -> None:
    """Refuse increasing points from which many units lie far, or which cannot give the data's mean.

    Between two points a unit is only rounded, unless they are further apart than the data's whole range.
    """
    used = (units > 0) & np.isfinite(data.raw)
    data, units = data.take(used), units[used]
    raw, whole = data.raw, data.pooled(units)
    share = np.average(_is_missed(points, data, np.ptp(raw)), weights=units)
    require(
        share <= OUTLIERS and not _is_missed(points, whole, np.inf).item(),
        f"grid misses the data: it reaches from {points[0]:.4g} to {points[-1]:.4g}, "
        f"and the data from {raw.min():.4g} to {raw.max():.4g}, with a mean of "
        f"{whole.raw.item():.4g}. Give a grid that covers them, or leave grid out.",
    )


def _is_missed(points: Array, data: Likelihood, widest_gap: float) -> Array:
    above = np.searchsorted(points, data.raw)
    around = points[np.clip([above - 1, above], 0, len(points) - 1)]
    is_rounded = (above > 0) & (above < len(points)) & (around[1] - around[0] <= widest_gap)
    return ~is_rounded & (data.log_density(data.raw[None])[0] - data.log_density(around).max(axis=0) > FAR)
