"""Special functions in forms that keep their digits where the textbook forms cancel."""

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)
STIRLING_FROM = 100.0  # here three terms of Stirling's series are exact to rounding
TINY = 1e-15  # a relative variance that stands for none


@np.errstate(divide="ignore", invalid="ignore")
def times_log(count: Array, log: np.ufunc, theta: Array) -> Array:
    """As xlogy, with a logarithm for each θ and not for each cell."""
    logs = log(theta)
    return np.where(count > 0, count * logs, 0) if np.isinf(logs).any() else count * logs


def ratio_or_nan(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom > 0)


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


Derivatives = tuple[Array, Array, Array]  # a function's value, slope and curvature


def log1p_ratio(z: Array) -> Derivatives:
    """log(1 + z) / z for z ≥ 0."""
    with np.errstate(all="ignore"):
        whole = 1 + z
        inverse, damped = 1 / z, 1 / whole
        value = np.log(whole) / (whole - 1)  # the rounding of 1 + z cancels; log1p is twice as slow
        slope = (damped - value) * inverse
        curvature = (damped * damped + 2 * slope) * -inverse
    if (small := z < 1e-3).any():
        y = z[small]
        value[small] = 1 - y * (1 / 2 - y * (1 / 3 - y * (1 / 4 - y / 5)))
        slope[small] = -1 / 2 + y * (2 / 3 - y * (3 / 4 - y * (4 / 5 - y * 5 / 6)))
        curvature[small] = 2 / 3 - y * (3 / 2 - y * (12 / 5 - y * 10 / 3))
    return value, slope, curvature


def rising_derivatives(step: Array, x: Array) -> Derivatives:
    """`log_rising_excess(1 / step, x)` = Σ log(1 + j step) over j < x, as a function of step ≥ 0.

    >>> [float(part.round(9)[0]) for part in rising_derivatives(np.zeros(1), np.array([4.0]))]
    [0.0, 6.0, -14.0]
    """
    z = x * step
    ratio, ratio_slope, ratio_curvature = log1p_ratio(z)
    damped = 1 / (1 + z)
    square, pull = damped * damped, x * damped
    # Segments laid end to end give runs of equal steps, and each run is worked out once.
    runs = np.flatnonzero(np.diff(step, prepend=-1))
    low = np.repeat(_stirling_remainder(step[runs]), np.diff(runs, append=len(step)), axis=1)
    high = _stirling_remainder(step * damped)
    return (
        x * (ratio - 1) + (x - 0.5) * z * ratio + high[0] - low[0],
        x * x * ratio_slope + (x - 0.5) * pull + high[1] * square - low[1],
        x * x * x * ratio_curvature
        - (x - 0.5) * pull * pull
        + (high[2] * square - 2 * high[1] * pull) * square
        - low[2],
    )


def _stirling_remainder(y: Array) -> Derivatives:
    """log Γ(1 / y) less Stirling's formula."""
    s = np.minimum(y, 0.1) ** 2
    value = y * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188))))
    slope = 1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132)))
    curvature = y * (-1 / 60 + s * (1 / 63 - s * (1 / 40 - s * 2 / 33)))
    if len(far := np.flatnonzero(y > 0.1)):
        a = 1 / y[far]
        log_a = np.log(a)
        by_a = special.digamma(a) - log_a + 0.5 / a
        value[far] = special.gammaln(a) - (a - 0.5) * log_a + a - LOG_ROOT_2PI
        slope[far] = -a * a * by_a
        curvature[far] = a * a * (a * a * _trigamma(a) - a - 0.5 + 2 * a * by_a)
    return value, slope, curvature


def _trigamma(a: Array) -> Array:
    """By recurrence and series: scipy's goes through the zeta function, at ten times the cost."""
    y = 1 / (a + 10)
    s = y * y
    tail = y + s / 2 + s * y * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * 5 / 66))))
    return sum((1 / np.square(a + j) for j in range(10)), tail)
