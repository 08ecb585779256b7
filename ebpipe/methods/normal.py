"""Measurements with standard errors, with a normal prior fitted by marginal maximum likelihood."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.conjugate.fitting import Sample, fit_prior
from ebpipe.core.conjugate.marginal import Marginal, Terms
from ebpipe.core.conjugate.segments import lean_on
from ebpipe.core.errors import require
from ebpipe.core.families import Normals
from ebpipe.core.fit import Fit
from ebpipe.core.likelihoods import Normal
from ebpipe.core.mixture import Mixture
from ebpipe.core.segments import Segments
from ebpipe.core.special import LOG_ROOT_2PI


def normal(
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    *,
    z: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
) -> Fit:
    """Fit estimate ~ N(θ, se²), θ ~ N(prior_mean, prior_sd²).

    Parameters
    ----------
    estimate, se
        Each unit's measurement and its standard error.
    z
        In place of those: measurements with standard error 1.
    frequency
        How many units each row stands for.
    covariates
        Numeric terms on which the prior's mean depends.

    Returns
    -------
    Fit
        With `prior_mean` and `prior_sd`. If the estimates vary no more than their standard errors
        explain, `prior_sd` is 0 and the status is "boundary".

    References
    ----------
    Morris (1983), Parametric empirical Bayes inference: theory and applications.

    Examples
    --------
    >>> round(normal([-5, 5], se=3).parameters["prior_sd"].value, 6)
    4.0
    """
    return fit_prior(*_standardised(estimate, se, z, frequency, covariates))


def fit_segments(segments: Segments, pooled: Fit) -> list[Fit]:
    """A prior for each segment, leaning on the others as far as they prove to be alike."""
    return lean_on(pooled, segments, *_standardised(**segments.arguments()))


def row_columns(prior: Mixture, data: Normal, posterior: Mixture) -> Columns:
    """The weight on the row's own estimate."""
    variance = prior.moments[1]
    return {"credibility": variance / (variance + data.se**2)}


def _standardised(
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    z: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
) -> tuple["NormalNormal", Sample]:
    """The rows about their weighted mean, in units of a typical se, so that no scale is special."""
    given = z if estimate is None else estimate
    require((estimate is None) == (se is None) != (z is None), "Give estimate and se, or z.")
    assert given is not None
    sample = Sample.of(Normal.of(given, se), None, frequency, covariates)
    data, finest = sample.data, sample.data.se.min()
    unit = np.exp(sample.total(np.log(data.se)) / sample.units)
    precision = np.square(finest / data.se)
    origin = sample.total(precision * data.estimate) / sample.total(precision)
    spread = np.ptp(data.estimate)
    require(
        max(spread, unit) / 1e50 < finest,
        "Estimates and standard errors span over 50 orders of magnitude. Look for a placeholder.",
    )
    marginal = NormalNormal(
        start=0.0,
        noise=1.0,
        reach=(0.1 * (finest / unit) ** 2, (spread / unit) ** 2 + 100),
        plausible=(spread / unit) ** 2 + 100,
        unit=unit,
        origin=origin,
    )
    return marginal, replace(sample, data=Normal((data.estimate - origin) / unit, data.se / unit))


class NormalNormal(Marginal[Normal]):
    """The level is the prior's mean, and the dispersion its variance, both in standardised units."""

    link = "identity"

    def terms(self, data: Normal, level: Array, dispersion: Array) -> Terms:
        weight = 1 / (data.se * data.se + dispersion)
        residual = data.estimate - level
        pull = residual * weight
        square = pull * pull
        return Terms(
            value=0.5 * (np.log(weight) - residual * pull) - (LOG_ROOT_2PI + np.log(self.unit)),
            level=pull,
            dispersion=0.5 * (square - weight),
            level_level=-weight,
            level_dispersion=-pull * weight,
            dispersion_dispersion=(0.5 * weight - square) * weight,
            sensitivity=weight,
        )

    def prior(self, level: Array, dispersion: Array) -> Normals:
        return Normals(self.origin + self.unit * level, self.unit * np.sqrt(dispersion))

    def parameters(self, level: Array, dispersion: Array) -> dict[str, tuple[Any, Any, Any]]:
        prior = self.prior(level, dispersion)
        return {
            "prior_mean": (prior.mean, self.unit, 0),
            "prior_sd": (prior.sd, 0, prior.sd / (2 * dispersion)),
        }
