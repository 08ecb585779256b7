"""Rates from counts and exposure, with a gamma prior fitted by marginal maximum likelihood."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.conjugate.fitting import ONE, Sample, fit_prior, frequency_curve, limit_fit, require_moderate
from ebpipe.core.conjugate.marginal import Marginal, Terms, tally
from ebpipe.core.conjugate.segments import lean_on, share
from ebpipe.core.families import Atoms, Gammas
from ebpipe.core.fit import Fit
from ebpipe.core.likelihoods import Poisson
from ebpipe.core.mixture import Mixture
from ebpipe.core.segments import Segments
from ebpipe.core.special import Derivatives, log1p_ratio, rising_derivatives


def gamma_poisson(
    count: ArrayLike,
    exposure: ArrayLike | None = None,
    *,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
) -> Fit:
    """Fit count ~ Poisson(θ exposure), θ ~ Gamma(shape, rate).

    Parameters
    ----------
    count
        Each unit's count.
    exposure
        Time at risk, or an expected count. Rates are per unit of it.
    frequency
        How many units each row stands for.
    covariates
        Numeric terms on which the log of the prior's mean depends.

    Returns
    -------
    Fit
        With `shape`, `rate`, `prior_mean` and `prior_sd`. If the counts vary no more than Poisson counts
        do, the prior is one point and the status is "boundary".

    References
    ----------
    Efron and Hastie (2016), Computer Age Statistical Inference, chapter 6.

    Examples
    --------
    >>> fit = gamma_poisson(range(8), frequency=[7840, 1317, 239, 42, 14, 4, 4, 1])
    >>> round(fit.parameters["shape"].value, 4), round(fit.parameters["rate"].value, 4)
    (0.7015, 3.2727)
    """
    sample = _sample(count, exposure, frequency, covariates)
    data = sample.data
    if not data.count.any():
        jeffreys = Gammas(0.5 * ONE, sample.total(data.exposure) * ONE)
        return limit_fit(
            Mixture.of(Atoms, at=0), jeffreys, 0.0, "Every count is 0: the prior is a point at 0."
        )
    if not covariates and data.exposure.min() == data.exposure.max():
        _, values, units = tally(np.zeros(len(data)), data.count, sample.frequency)
        sample = _sample(values, data.exposure[0], units)
    fit = fit_prior(NegativeBinomial.of(sample), sample)
    curves = frequency_curve(
        fit,
        sample,
        sample.data.count,
        sample.data.exposure,
        lambda prior, x, e: prior.log_evidence(Poisson(x, e)),
    )
    return replace(fit, curves=curves)


def fit_segments(segments: Segments, pooled: Fit) -> list[Fit]:
    """A prior for each segment, leaning on the others as far as they prove to be alike."""
    sample = _sample(**segments.arguments())
    if not sample.data.count.any():
        return share(pooled, segments)
    return lean_on(pooled, segments, NegativeBinomial.of(sample), sample)


def row_columns(prior: Mixture, data: Poisson, posterior: Mixture) -> Columns:
    """The weight on the row's own rate, and the count expected from as much exposure again."""
    credibility = np.zeros(len(data))
    if isinstance(prior.components, Gammas):
        credibility = data.exposure / (data.exposure + prior.components.rate[0])
    return {"credibility": credibility, "predicted_count": posterior.mean * data.exposure}


def _sample(
    count: ArrayLike,
    exposure: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
) -> Sample:
    data = Poisson.of(count, exposure)
    require_moderate("count", data.count)
    return Sample.of(data, data.exposure > 0, frequency, covariates)


class NegativeBinomial(Marginal[Poisson]):
    """The level is log(shape / rate), and the dispersion 1 / shape."""

    link = "log"

    @classmethod
    def of(cls, sample: Sample) -> Self:
        events, largest = sample.total(sample.data.count), sample.data.count.max()
        return cls(
            start=np.log(events / sample.total(sample.data.exposure)),
            noise=sample.units / events,
            reach=(0.1 / largest, 1000 + 30 * sample.units * largest / events),
            plausible=1.0,
        )

    def terms(self, data: Poisson, level: Array, dispersion: Array) -> Terms:
        x, mean = data.count, data.exposure * np.exp(level)
        z = mean * dispersion
        ratio, ratio_slope, ratio_curvature = log1p_ratio(z)
        damped = 1 / (1 + z)
        weight, residual, square = mean * damped, (x - mean) * damped, mean * mean
        pull = x * weight
        return Terms(
            value=x * np.log(weight) - mean * ratio,
            level=residual,
            dispersion=-(pull + square * ratio_slope),
            level_level=(residual * -dispersion - 1) * weight,
            level_dispersion=-residual * weight,
            dispersion_dispersion=pull * weight - square * mean * ratio_curvature,
            sensitivity=weight,
        )

    def tallied(self, data: Poisson) -> Array:
        return data.count

    def tallied_terms(self, values: Array, dispersion: Array) -> Derivatives:
        value, slope, curvature = rising_derivatives(dispersion, values)
        return value - special.gammaln(values + 1), slope, curvature

    def prior(self, level: Array, dispersion: Array) -> Gammas:
        return Gammas(1 / dispersion, np.exp(-level) / dispersion)

    def parameters(self, level: Array, dispersion: Array) -> dict[str, tuple[Any, Any, Any]]:
        prior, mean = self.prior(level, dispersion), np.exp(level)
        sd = mean * np.sqrt(dispersion)
        return {
            "shape": (prior.shape, 0, -prior.shape / dispersion),
            "rate": (prior.rate, -prior.rate, -prior.rate / dispersion),
            "prior_mean": (mean, mean, 0),
            "prior_sd": (sd, sd, sd / (2 * dispersion)),
        }
