"""Special functions in forms that keep their digits where the textbook forms cancel."""

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)
STIRLING_FROM = 100.0  # here three terms of Stirling's series are exact to rounding


def log_choose(n: Array, k: Array) -> Array:
    return -np.log1p(n) - special.betaln(n - k + 1, k + 1)


def log_rising_excess(a: Array, x: Array) -> Array:
    """log(Γ(a + x) / (Γ(a) aˣ)), which tends to 0 as a grows while its three terms do not."""
    large = a >= STIRLING_FROM
    if not np.any(large):
        return special.gammaln(a + x) - special.gammaln(a) - x * np.log(a)
    b = np.maximum(a, STIRLING_FROM)
    series = (b + x - 0.5) * np.log1p(x / b) - x + _stirling_tail(b + x) - _stirling_tail(b)
    return series if np.all(large) else np.where(large, series, log_rising_excess(np.where(large, 1, a), x))


def _stirling_tail(a: Array) -> Array:
    inverse_square = a**-2.0
    return (1 / 12 - inverse_square * (1 / 360 - inverse_square / 1260)) / a
