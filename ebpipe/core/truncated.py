"""Normal and t distributions cut to an interval: the posteriors of uniform and Laplace priors."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.families import Family
from ebpipe.core.special import LOG_ROOT_2PI

CANCELLED = 3e-5  # a variance below this share of E[T²] has lost too many digits
FAR = 100.0  # standard units past which the closed forms may be wrong even about that
UNDERFLOW = 1e-290
DEPTH = 36.0  # a fall of the log density past which there is no mass, to rounding

_legendre = cache(special.roots_sh_legendre)


@dataclass(frozen=True)
class Truncated(Family):
    """centre + scale × T within [lower, upper], for a symmetric T. Equal ends make a point mass."""

    centre: Array
    scale: Array
    lower: Array
    upper: Array

    @abstractmethod
    def _log_pdf(self, t: Array) -> Array:
        """Of T, as are the methods below."""

    @abstractmethod
    def _log_cdf(self, t: Array) -> Array: ...

    @abstractmethod
    def _inverse_log_cdf(self, log_p: Array) -> Array: ...

    @abstractmethod
    def _closed_moments(self, a: Array, b: Array, log_mass: Array) -> tuple[Array, Array, Array]:
        """E[T] and E[T²] on [a, b], and where these formulas hold."""

    @abstractmethod
    def _depth(self, b: Array) -> Array:
        """How far below b ≤ 0 the log density has fallen by DEPTH."""

    @cached_property
    @np.errstate(all="ignore")
    def log_mass(self) -> Array:
        """The log of the uncut distribution's mass on the interval."""
        a, b = np.broadcast_arrays(*((end - self.centre) / self.scale for end in (self.lower, self.upper)))
        beyond_a = self._log_cdf(-np.abs(a))
        if a.ndim == 2 and len(a) > 1 and np.array_equal(b[:-1], a[1:]):  # neighbours share an end
            beyond_b = np.concatenate([beyond_a[1:], self._log_cdf(-np.abs(b[-1:]))])
        else:
            beyond_b = self._log_cdf(-np.abs(b))
        near = np.maximum(beyond_a, beyond_b)
        fall = np.minimum(beyond_a, beyond_b) - near
        log_mass = near + np.log(-np.expm1(fall))
        across = (a < 0) & (b > 0)
        log_mass[across] = np.log1p(-np.exp(beyond_a[across]) - np.exp(beyond_b[across]))
        # Where the two tails cancel, the midpoint rule is exact to rounding.
        close = ~(fall < -1e-4) & (~across | (b - a < 1e-4))
        if close.any():
            part = self._cells(close)
            log_mass[close] = part._log_pdf((a + b)[close] / 2) + np.log(
                (part.upper - part.lower) / part.scale
            )
        return log_mass

    def moments(self) -> tuple[Array, Array]:
        return self.moments_under(np.ones(1))

    @np.errstate(all="ignore")
    def moments_under(self, weights: Array) -> tuple[Array, Array]:
        side, a, b, width = self._mirrored()
        first, second, holds = self._closed_moments(a, b, self.log_mass)
        mean, variance = self.centre + side * self.scale * first, self.scale**2 * (second - first**2)
        kept = np.minimum(second - first**2, width**2 / 12) > CANCELLED * np.maximum(second, 1)
        counts = (width > 0) & (weights > 1e-30)
        lost = counts & ~(holds & kept & (b > -FAR))
        level = width * np.maximum(np.abs(b), 1) < 0.5  # the density hardly changes: few nodes will do
        for cells, nodes in (
            (lost & level, 5),
            (lost & ~level & (width < 300), 64),
            (lost & (width >= 300), 192),
        ):
            if cells.any():
                mean[cells], variance[cells] = self._cells(cells)._integrated_moments(nodes)
        nearest = np.clip(self.centre, self.lower, self.upper)
        return np.where(counts, mean, nearest), np.where(counts, variance, 0)

    def cdf(self, x: Array | float) -> Array:
        return self._share(x, "upper", x >= self.upper)

    def sf(self, x: Array | float) -> Array:
        return self._share(x, "lower", (x <= self.lower) & (x < self.upper))

    @np.errstate(all="ignore")
    def pdf(self, x: Array | float) -> Array:
        log_density = self._log_pdf((x - self.centre) / self.scale) - self.log_mass
        return np.where((self.lower <= x) & (x < self.upper), np.exp(log_density) / self.scale, 0)

    @np.errstate(all="ignore")
    def quantile(self, q: Array | float) -> Array:
        side, a, b, width = self._mirrored()
        share = np.where(side > 0, q, 1 - q)
        log_p = np.logaddexp(self._log_cdf(a) + np.log1p(-share), self._log_cdf(b) + np.log(share))
        found = np.clip(
            self.centre + side * self.scale * self._inverse_log_cdf(log_p), self.lower, self.upper
        )
        return np.where(width < 1e-8, self.lower + q * (self.upper - self.lower), found)

    def mean_below(self, x: Array | float) -> Array:
        return self.cdf(x) * replace(self, upper=np.clip(x, self.lower, self.upper)).moments()[0]

    def in_order(self) -> bool:
        repeats = (self.lower[:-1] == self.lower[1:]) & (self.upper[:-1] == self.upper[1:])
        return bool((repeats | (self.upper[:-1] <= self.lower[1:])).all())

    def is_point(self) -> Array:
        return self.lower == self.upper

    def _cells(self, chosen: Array) -> Self:
        return self.map(lambda values: np.broadcast_to(values, chosen.shape)[chosen])

    def _mirrored(self) -> tuple[Array, Array, Array, Array]:
        """The interval [a, b] of side × T that lies mostly below 0, where a cdf keeps its digits."""
        a, b = (self.lower - self.centre) / self.scale, (self.upper - self.centre) / self.scale
        width = np.broadcast_to((self.upper - self.lower) / self.scale, np.broadcast_shapes(a.shape, b.shape))
        return 1 - 2.0 * (a > -b), np.minimum(a, -b), np.minimum(b, -a), width

    def _share(self, x: Array | float, end: str, whole: Array) -> Array:
        """The mass that is left once `end` is moved to x: all of it where `whole` says so, or none."""
        inside = (self.lower < x) & (x < self.upper)
        shape = np.broadcast_shapes(inside.shape, self.log_mass.shape)
        inside, share = np.broadcast_to(inside, shape), np.broadcast_to(whole, shape).astype(float)
        if inside.any():
            part = replace(self._cells(inside), **{end: np.broadcast_to(x, shape)[inside]})
            share[inside] = np.exp(
                np.minimum(part.log_mass - np.broadcast_to(self.log_mass, shape)[inside], 0)
            )
        return share

    def _integrated_moments(self, nodes: int) -> tuple[Array, Array]:
        """Gauss-Legendre quadrature in asinh(T), measured from the end that is nearer the centre."""
        side, _, b, width = self._mirrored()
        length = np.minimum(width, np.maximum(b, 0) + self._depth(np.minimum(b, 0)))
        top = np.arcsinh(b)
        span = np.where(length < 1e-6 * np.hypot(1, b), length / np.hypot(1, b), top - np.arcsinh(b - length))
        points, weights = _legendre(nodes)
        u = points[:, None] * span
        offset = 2 * np.cosh(top - u / 2) * np.sinh(u / 2)  # b - sinh(top - u)
        log_density = self._log_pdf(b - offset)
        density = weights[:, None] * np.cosh(top - u) * np.exp(log_density - log_density.max(axis=0))
        mean = np.average(offset, axis=0, weights=density)
        variance = np.average((offset - mean) ** 2, axis=0, weights=density)
        return np.where(side > 0, self.upper, self.lower) - side * self.scale * mean, self.scale**2 * variance


@dataclass(frozen=True)
class TruncatedNormals(Truncated):
    name = "truncated_normal"

    def _log_pdf(self, t: Array) -> Array:
        return -0.5 * t**2 - LOG_ROOT_2PI

    def _log_cdf(self, t: Array) -> Array:
        return special.log_ndtr(t)

    def _inverse_log_cdf(self, log_p: Array) -> Array:
        return special.ndtri_exp(log_p)

    def _closed_moments(self, a: Array, b: Array, log_mass: Array) -> tuple[Array, Array, Array]:
        at_a, at_b = np.exp(self._log_pdf(a) - log_mass), np.exp(self._log_pdf(b) - log_mass)
        return at_a - at_b, 1 + np.where(at_a > 0, a * at_a, 0) - b * at_b, np.array(True)

    def _depth(self, b: Array) -> Array:
        return 2 * DEPTH / (np.sqrt(b**2 + 2 * DEPTH) - b)


@dataclass(frozen=True)
class TruncatedTs(Truncated):
    name = "truncated_t"
    df: Array

    def _log_pdf(self, t: Array) -> Array:
        constant = special.betaln(self.df / 2, 0.5) + 0.5 * np.log(self.df)
        return -(self.df + 1) / 2 * np.log1p(t**2 / self.df) - constant

    def _log_cdf(self, t: Array) -> Array:
        p = special.stdtr(self.df, t)
        log_p = np.log(p)
        lost = p < UNDERFLOW
        if lost.any():  # the tail's asymptotic series
            far, t = replace(self, df=np.broadcast_to(self.df, p.shape)[lost]), t[lost]
            r = far.df / t**2
            series = 1 - r / (far.df + 2) * (1 - 3 * r / (far.df + 4) * (1 - 5 * r / (far.df + 6)))
            log_p[lost] = far._log_pdf(t) + np.log((far.df / -t - t) / far.df * series)
        return log_p

    def _inverse_log_cdf(self, log_p: Array) -> Array:
        t = special.stdtrit(self.df, np.exp(log_p))
        lost = log_p < np.log(UNDERFLOW)
        if lost.any():  # Newton's steps, from the tail's leading term
            far, goal = self._cells(lost), log_p[lost]
            root = -np.sqrt(far.df * np.expm1(-2 * goal / far.df))
            for _ in range(5):
                reached = far._log_cdf(root)
                root -= (reached - goal) * np.exp(reached - far._log_pdf(root))
            t[lost] = root
        return t

    def _closed_moments(self, a: Array, b: Array, log_mass: Array) -> tuple[Array, Array, Array]:
        at_a, at_b = ((self.df + t**2) * np.exp(self._log_pdf(t) - log_mass) for t in (a, b))
        holds = (np.abs(self.df - 1) > 0.01) & (np.abs(self.df - 2) > 0.01)
        return (at_a - at_b) / (self.df - 1), (self.df + a * at_a - b * at_b) / (self.df - 2), holds

    def _depth(self, b: Array) -> Array:
        # The fall is that of T² times the density, which the variance needs.
        rise = (self.df + b**2) * np.expm1(2 * DEPTH / np.maximum(self.df - 2, 0.5))
        return rise / (np.sqrt(b**2 + rise) - b)
