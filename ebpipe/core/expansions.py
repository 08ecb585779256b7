"""A mixture's cdf with its first two derivatives, on the scale where its quantiles are easiest to find."""

from typing import ClassVar

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.families import Betas, Family, Gammas, Normals
from ebpipe.core.mixture import Mixture
from ebpipe.core.special import LOG_ROOT_2PI

LEAST = 5e-324  # the smallest positive double

# (1 - Φ(t)) exp(t² / 2) as a ratio of polynomials, the lower one monic: a minimax fit on [0, 38] with a
# relative error of 4e-10. It shares the density's exponential, and takes a third of the time of `ndtr`.
MILLS_TOP = (0.3989422372738917, 4.916112616623928, 28.77087297038067, 97.21630544101683,
             189.95010262974512, 179.01114950440032)  # fmt: skip
MILLS_BOTTOM = (12.3228548928463, 73.11842778338563, 255.9944711027466, 546.4621800598732,
                665.5606616535838, 358.02229900880064)  # fmt: skip


class Expansion:
    """For any family: θ's own scale, and no use of the density's slope."""

    # From a normal score this near its goal, one more step is enough.
    last_step: ClassVar[float] = 1e-8

    def link(self, theta: Array) -> Array:
        return theta

    def inverse(self, x: Array) -> Array:
        return x

    def start(self, mixture: Mixture, mean: Array, sd: Array, score: Array) -> Array:
        """Roughly, the quantile with this normal score."""
        return mean + sd * score

    def at(self, mixture: Mixture, x: Array) -> tuple[Array, Array, Array | float]:
        """The cdf, the density and its slope."""
        return mixture.cdf(x), mixture.pdf(x), 0.0

    def cdf(self, mixture: Mixture, theta: Array) -> Array:
        return mixture.cdf(theta)


class _OfNormals(Expansion):
    last_step = 1e-3  # Halley's step cubes the error

    def at(self, mixture: Mixture, x: Array, dtype: type = np.float64) -> tuple[Array, Array, Array]:
        normals = mixture.components
        assert isinstance(normals, Normals)
        precision = normals.sd + 1e-300  # a point mass has no weight here, but must not give NaN
        np.reciprocal(precision, out=precision)
        z = (x - normals.mean) * precision
        cdf, kernel = _standard_normal(np.clip(z, -30, 30, out=z).astype(dtype, copy=False))
        density = mixture.weights * kernel
        density *= precision
        z *= density
        height, slope = np.exp(-LOG_ROOT_2PI), np.einsum("k...,k...->...", z, precision)
        return mixture.average(cdf), height * density.sum(axis=0), -height * slope

    def cdf(self, mixture: Mixture, theta: Array) -> Array:
        return self.at(mixture, theta)[0]

    def start(self, mixture: Mixture, mean: Array, sd: Array, score: Array) -> Array:
        """A first step in single precision, at half the cost."""
        x = mean + sd * score
        step = halley(*self.at(mixture, x, np.float32), score)[0]
        return np.where(np.abs(step) < 2 * sd, x + step, x)


def _standard_normal(z: Array) -> tuple[Array, Array]:
    """Φ(z) and exp(-z² / 2). All in place, as this is most of the time that intervals take."""
    t = np.abs(z)
    top, bottom = t * MILLS_TOP[0], t + MILLS_BOTTOM[0]
    for above, below in zip(MILLS_TOP[1:-1], MILLS_BOTTOM[1:], strict=False):
        top += above
        top *= t
        bottom *= t
        bottom += below
    top += MILLS_TOP[-1]
    bottom *= t
    bottom += MILLS_BOTTOM[-1]
    top /= bottom
    t *= t
    t *= -0.5
    top *= np.exp(t, out=t)
    np.greater(z, 0, out=bottom, casting="unsafe")
    bottom -= top
    return np.abs(bottom, out=bottom), t


class _OfGammas(Expansion):
    """On the log scale, where a tiny shape's lower tail is within reach."""

    last_step = 1e-3

    def link(self, theta: Array) -> Array:
        return np.log(np.maximum(theta, LEAST))

    def inverse(self, x: Array) -> Array:
        return np.exp(x)

    def start(self, mixture: Mixture, mean: Array, sd: Array, score: Array) -> Array:
        """Wilson and Hilferty's cube root; near 0, where that fails, the cdf is a power of θ."""
        shape, spread = (mean / sd) ** 2, sd / mean / 3
        power = (special.log_ndtr(score) + special.gammaln(shape + 1)) / shape - np.log(shape)
        return np.log(mean) + np.fmax(3 * np.log1p(spread * (score - spread)), power)

    def at(self, mixture: Mixture, x: Array) -> tuple[Array, Array, Array]:
        gammas = mixture.components
        assert isinstance(gammas, Gammas)
        shape, excess = gammas.shape, x + np.log(gammas.rate / gammas.shape)
        growth = np.expm1(excess)
        density = np.exp(shape * (excess - growth) + _log_peak(shape))
        return mixture.cdf(np.exp(x)), mixture.average(density), mixture.average(-shape * growth * density)


class _OfBetas(Expansion):
    """On the logit scale."""

    last_step = 1e-3

    def link(self, theta: Array) -> Array:
        return np.clip(special.logit(np.clip(theta, 0, 1)), -709, 37)

    def inverse(self, x: Array) -> Array:
        return special.expit(x)

    def start(self, mixture: Mixture, mean: Array, sd: Array, score: Array) -> Array:
        """Cornish and Fisher's expansion, for the beta with these moments."""
        strength = mean * (1 - mean) / sd**2 - 1
        a, b = (1 / np.maximum(strength * share - 0.5, 0.25) for share in (mean, 1 - mean))
        return np.log(b / a) + score * np.sqrt(a + b) + (b - a) * (score**2 - 1) / 6

    def at(self, mixture: Mixture, x: Array) -> tuple[Array, Array, Array]:
        betas = mixture.components
        assert isinstance(betas, Betas)
        a, b, theta, rest = betas.alpha, betas.beta, special.expit(x), special.expit(-x)
        kernel = a * np.log(theta * (a + b) / a) + b * np.log(rest * (a + b) / b)
        density = np.exp(kernel + _log_peak(a) + _log_peak(b) - _log_peak(a + b))
        return mixture.cdf(theta), mixture.average(density), mixture.average((a * rest - b * theta) * density)


def _log_peak(shape: Array) -> Array:
    """log(shapeˢʰᵃᵖᵉ exp(-shape) / Γ(shape)), by Stirling's series where the terms would cancel."""
    direct = shape * (np.log(shape) - 1) - special.gammaln(shape)
    return np.where(shape < 1e3, direct, 0.5 * np.log(shape) - LOG_ROOT_2PI - 1 / (12 * shape))


def halley(cdf: Array, density: Array, slope: Array | float, goal: Array) -> tuple[Array, Array, Array]:
    """A step toward Φ⁻¹(cdf) = goal, which is nearly a line; how far off that is, and how much it bends."""
    score = special.ndtri(np.minimum(cdf, 1))
    excess, rise = score - goal, density * np.exp(0.5 * score**2 + LOG_ROOT_2PI)
    bend = excess * (slope / (density * rise) + score) / 2
    return excess / (rise * (np.clip(bend, -1, 0.5) - 1)), excess, bend


def expansion_of(family: Family) -> Expansion:
    return {Normals: _OfNormals, Gammas: _OfGammas, Betas: _OfBetas}.get(type(family), Expansion)()
