"""The null part of a histogram of z-values: its share, mean and sd, from the centre of the data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.errors import require
from ebpipe.core.fitting.lindsey import Lindsey, lindsey
from ebpipe.core.fitting.newton import Local, ascend
from ebpipe.core.fitting.splines import natural_spline
from ebpipe.core.special import LOG_ROOT_2PI

REACH = 8  # in sds of the centre: no null comes from further out, and an outlier would stretch the bins
SPLINE_DFS = (7, 10, 14, 20)
MISFIT = 1.5  # a mean squared residual above this calls for a more flexible spline
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(48)


class Null(NamedTuple):
    """A share `pi0` of the z-values is N(mean, sd²). As an estimate, `pi0` may exceed 1."""

    mean: float
    sd: float
    pi0: float

    def standardised(self, z: Array) -> Array:
        return np.clip(z - self.mean, -1e100 * self.sd, 1e100 * self.sd) / self.sd

    def log_density(self, z: Array) -> Array:
        return np.log(self.pi0 / self.sd) - LOG_ROOT_2PI - self.standardised(z) ** 2 / 2


class NullFit(NamedTuple):
    null: Null
    se: Array  # of the null's three fields


def quartiles(ascending: Array) -> Array:
    below, fraction = np.divmod(np.array([0.25, 0.5, 0.75]) * (len(ascending) - 1), 1)
    low, high = ascending[below.astype(int)], ascending[below.astype(int) + 1]
    return low + fraction * (high - low)


def _centre(ascending: Array) -> tuple[float, float]:
    """A mean and sd that the tails cannot move."""
    low, median, high = quartiles(ascending)
    return median, (high - low) / (2 * special.ndtri(0.75))


def _within(ascending: Array, centre: float, radius: float) -> Array:
    return ascending[
        ascending.searchsorted(centre - radius) : ascending.searchsorted(centre + radius, "right")
    ]


@dataclass(frozen=True)
class Histogram:
    """Bin counts and their smooth fit. Far outliers are counted in `beyond`, left then right."""

    z: Array
    count: Array
    beyond: tuple[int, int]
    heaped: bool  # over a tenth of the tests share one value
    central: Array  # which bins lie between the quartiles
    basis: Array
    density: Lindsey

    @classmethod
    def of(cls, ascending: Array, bins: int, spline_df: int | None, copies: int) -> Self:
        """Each test is in `ascending` `copies` times."""
        median, sd = _centre(ascending)
        require(
            sd > 1e-12 * abs(median) + 1e-150,
            "Half or more of the tests have the same value, so they have no density to fit. Use q_value.",
        )
        inside = _within(ascending, median, REACH * sd)
        edges = np.linspace(inside[0], inside[-1], bins + 1)
        count = np.diff(inside.searchsorted(edges[1:], "right"), prepend=0).astype(float)
        z = (edges[:-1] + edges[1:]) / 2
        tenth = max(len(inside) // 10, 10 * copies)
        heaped = bool((inside[tenth:] == inside[:-tenth]).any())
        choices = SPLINE_DFS[:1] if heaped else SPLINE_DFS  # a flexible spline would follow the heaps
        for df in [spline_df] if spline_df else [df for df in choices if 2 * df <= bins]:
            basis = natural_spline(z, df)(z)
            density = lindsey(count, basis)
            if np.sum((count - density.fitted) ** 2 / (density.fitted + 1)) < MISFIT * copies * (bins - df):
                break
        low, _, high = quartiles(ascending)
        left = int(ascending.searchsorted(inside[0]))
        beyond = left, len(ascending) - len(inside) - left
        return cls(z, count, beyond, heaped, (low < z) & (z < high), basis, density)

    @property
    def width(self) -> float:
        return float(self.z[-1] - self.z[0]) / (len(self.z) - 1)

    @property
    def total(self) -> float:
        return float(self.count.sum()) + sum(self.beyond)

    @cached_property
    def log_density(self) -> Array:
        return self.nudged(0.0)

    def nudged(self, nudge: Array | float) -> Array:
        """The log density at each bin's midpoint, with the spline's coefficients moved by `nudge`."""
        coefficients = self.density.coefficients + nudge
        log_count = coefficients[0] + self.basis @ coefficients[1:]
        log_share = log_count - special.logsumexp(log_count) + np.log(self.count.sum() / self.total)
        return log_share - np.log(self.width)


def theoretical_null(histogram: Histogram) -> NullFit:
    """N(0, 1), scaled to hold as much as the fitted density between the quartiles."""
    central = histogram.central if histogram.central.any() else histogram.count.argmax(keepdims=True)
    expected = special.logsumexp(Null(0, 1, 1).log_density(histogram.z[central]))

    def estimate(log_density: Array) -> Null:
        return Null(0.0, 1.0, np.exp(min(special.logsumexp(log_density[central]) - expected, 50)))

    return _with_errors(estimate, histogram)


def central_matching(histogram: Histogram) -> NullFit | None:
    """The normal curve closest, in logs, to the fitted density between the quartiles. None if no peak."""
    z = histogram.z[histogram.central]
    if len(z) < 3:
        return None
    middle, radius = z.mean(), np.ptp(z) / 2
    projection = np.linalg.pinv(np.vander((z - middle) / radius, 3))

    def estimate(log_density: Array) -> Null:
        curvature, slope, height = projection @ log_density[histogram.central]
        variance = -0.5 / curvature
        sd = radius * np.sqrt(variance)
        pi0 = sd * np.exp(height + slope**2 * variance / 2 + LOG_ROOT_2PI)
        return Null(middle + radius * slope * variance, sd, pi0)

    with np.errstate(all="ignore"):
        fit = _with_errors(estimate, histogram)
    return fit if np.isfinite([*fit.null, *fit.se]).all() else None


def _with_errors(estimate: Callable[[Array], Null], histogram: Histogram) -> NullFit:
    """The delta method, along the principal axes of the spline coefficients' covariance."""
    variances, axes = np.linalg.eigh(histogram.density.covariance)
    step = 1e-6
    null = estimate(histogram.log_density)
    moved = np.array([estimate(histogram.nudged(step * axis)) for axis in axes.T])
    return NullFit(null, np.sqrt(np.abs(variances) @ ((moved - null) / step) ** 2))


def maximum_likelihood_null(ascending: Array) -> NullFit | None:
    """Take the z-values near the centre to be null, and fit a truncated normal to them.

    The window narrows as the tests grow in number, trading variance for bias as locfdr does. It is placed
    by the quartiles, then once more by the first fit.
    """
    n = len(ascending)
    radius = 4.3 * np.exp(-0.26 * np.log10(n)) if n <= 500_000 else 1.0
    median, sd = _centre(ascending)
    first = _truncated_normal(ascending, median, radius * sd)
    return first and _truncated_normal(ascending, first.null.mean, radius * first.null.sd)


def _truncated_normal(ascending: Array, centre: float, radius: float) -> NullFit | None:
    """Newton's steps on the density exp(a u + b u²), where u spans the window from -1 to 1."""
    u = (_within(ascending, centre, radius) - centre) / radius
    if len(u) < 3 or (spread := u.var()) < 0.005:  # any narrower is a spike, not the bulk of a normal
        return None
    observed = np.array([u.mean(), spread + u.mean() ** 2])
    powers = np.array([NODES, NODES**2])

    def moments(natural: Array) -> tuple[Array, Array]:
        weights = special.softmax(natural @ powers + np.log(NODE_WEIGHTS))
        return powers @ weights, np.linalg.pinv(np.cov(powers, aweights=weights, ddof=0))

    def local(natural: Array) -> Local:
        expected, covariance = moments(natural)
        step = covariance @ (observed - expected)
        value = natural @ observed - special.logsumexp(natural @ powers, b=NODE_WEIGHTS)
        return Local(value, step, step @ (observed - expected))

    natural, converged = ascend(np.zeros(2), local, np.add, 1e-12)
    expected, covariance = moments(natural)
    if not converged:
        return None
    variance = -0.5 / min(natural[1], -1e-100)
    mean, sd = natural[0] * variance, np.sqrt(variance)
    if abs(mean) >= 1 or sd > 10:  # no peak in the window
        return None
    share = len(u) / len(ascending)
    pi0 = share / (special.ndtr((1 - mean) / sd) - special.ndtr((-1 - mean) / sd))
    gradients = np.array([
        [radius * variance, radius * 2 * mean * variance],
        [0, radius * sd**3],
        pi0 * ([mean, variance + mean**2] - expected),
    ])  # fmt: skip
    squared_errors = np.diag(gradients @ covariance @ gradients.T) + np.array([0, 0, pi0**2 * (1 - share)])
    return NullFit(Null(centre + radius * mean, radius * sd, pi0), np.sqrt(squared_errors / len(u)))
