"""Proportions, with a beta prior fitted by marginal maximum likelihood."""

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
from ebpipe.core.families import Atoms, Betas, Family
from ebpipe.core.fit import Fit
from ebpipe.core.likelihoods import Binomial
from ebpipe.core.mixture import Mixture
from ebpipe.core.segments import Segments
from ebpipe.core.special import Derivatives, log_choose, rising_derivatives

NO_STRENGTH = 1e-15  # as good as points at 0 and 1, yet a new row with mixed outcomes has a posterior


def beta_binomial(
    successes: ArrayLike,
    trials: ArrayLike,
    *,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
) -> Fit:
    """Fit successes ~ Binomial(trials, θ), θ ~ Beta(alpha, beta).

    Parameters
    ----------
    successes, trials
        Each unit's counts. A unit with no trials gets the prior.
    frequency
        How many units each row stands for.
    covariates
        Numeric terms on which the log odds of the prior's mean depend.

    Returns
    -------
    Fit
        With `alpha`, `beta`, `prior_mean` and `prior_sd`. If the rows vary no more than binomial counts
        do, the prior is one point and the status is "boundary".

    References
    ----------
    Griffiths (1973), Maximum likelihood estimation for the beta-binomial distribution.

    Examples
    --------
    >>> fit = beta_binomial([9, 10, 11, 10, 10], 100)
    >>> fit.status, round(fit.parameters["prior_mean"].value, 6)
    ('boundary', 0.1)
    """
    sample = _sample(successes, trials, frequency, covariates)
    if not covariates:
        size, count, units = tally(sample.data.trials, sample.data.successes, sample.frequency)
        sample = _sample(count, size, units)
    if limit := _limit(sample):
        return limit
    data = sample.data
    fit = fit_prior(BetaBinomial.of(sample), sample, flat=data.trials.max() == 1)
    return replace(fit, curves=frequency_curve(fit, sample, data.successes, data.trials, _log_density))


def fit_segments(segments: Segments, pooled: Fit) -> list[Fit]:
    """A prior for each segment, leaning on the others as far as they prove to be alike."""
    sample = _sample(**segments.arguments())
    if _limit(sample):
        return share(pooled, segments)
    return lean_on(pooled, segments, BetaBinomial.of(sample), sample)


def row_columns(prior: Mixture, data: Binomial, posterior: Mixture) -> Columns:
    """The weight on the row's own proportion, and the successes expected from as many trials again."""
    credibility = np.zeros(len(data))
    if isinstance(family := prior.components, Betas):
        credibility = data.trials / (data.trials + (family.alpha + family.beta)[0])
    return {"credibility": credibility, "predicted_count": posterior.mean * data.trials}


def _sample(
    successes: ArrayLike,
    trials: ArrayLike,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
) -> Sample:
    data = Binomial.of(successes, trials)
    require_moderate("trials", data.trials)
    return Sample.of(data, data.trials > 0, frequency, covariates)


def _limit(sample: Sample) -> Fit | None:
    """The fit if no row has both a success and a failure. Its intervals rest on Jeffreys' prior."""
    data = sample.data
    won, lost = sample.total(data.successes), sample.total(data.failures)
    if not won or not lost:
        note = f"{'Every' if won else 'No'} trial is a success: the prior is one point."
        return limit_fit(
            Mixture.of(Atoms, at=won > 0), Betas((won + 0.5) * ONE, (lost + 0.5) * ONE), 0.0, note
        )
    if data.trials.max() == 1 or (data.successes * data.failures).any() or sample.design:
        return None
    units = np.array([sample.total(data.successes == 0), sample.total(data.failures == 0)])
    shares = units / units.sum()
    # Half a mixed row among all these would give about this strength.
    strength = 0.5 / (shares.prod() * 2 * sample.total(special.digamma(data.trials) + np.euler_gamma))
    return limit_fit(
        Mixture.of(Betas, alpha=NO_STRENGTH * shares[1], beta=NO_STRENGTH * shares[0]),
        Betas(strength * shares[1] * ONE, strength * shares[0] * ONE),
        float(units @ np.log(shares)),
        "Every row is all successes or all failures: the prior is two points, 0 and 1.",
    )


def _log_density(prior: Family, successes: Array, trials: Array) -> Array:
    return np.where(
        successes > trials, -np.inf, prior.log_evidence(Binomial(np.minimum(successes, trials), trials))
    )


class BetaBinomial(Marginal[Binomial]):
    """The level is log(alpha / beta), and the dispersion 1 / (alpha + beta)."""

    link = "logit"

    @classmethod
    def of(cls, sample: Sample) -> Self:
        won, lost = sample.total(sample.data.successes), sample.total(sample.data.failures)
        return cls(
            start=np.log(won / lost),
            noise=sample.units / (won + lost),
            reach=(0.1 / sample.data.trials.max(), 300.0),
            plausible=min(won, lost) / (won + lost),
        )

    def terms(self, data: Binomial, level: Array, dispersion: Array) -> Terms:
        p, q = special.expit(level), special.expit(-level)
        won, lost = data.successes, data.failures
        a, b = dispersion / p, dispersion / q  # 1 / alpha and 1 / beta
        (up, up1, up2), (down, down1, down2) = rising_derivatives(a, won), rising_derivatives(b, lost)
        odds = q / p
        return Terms(
            value=won * np.log(p) + lost * np.log(q) + up + down,
            level=q * (won - a * up1) - p * (lost - b * down1),
            dispersion=up1 / p + down1 / q,
            level_level=a * q * (up1 + a * q * up2) + b * p * (down1 + b * p * down2) - data.trials * p * q,
            level_dispersion=(down1 + b * down2) / odds - (up1 + a * up2) * odds,
            dispersion_dispersion=up2 / (p * p) + down2 / (q * q),
            sensitivity=(data.trials - 1) / ((1 + data.trials * dispersion) * (1 + dispersion)),
        )

    def constant(self, data: Binomial) -> Array:
        return log_choose(data.trials, data.successes)

    def tallied(self, data: Binomial) -> Array:
        return data.trials

    def tallied_terms(self, values: Array, dispersion: Array) -> Derivatives:
        value, slope, curvature = rising_derivatives(dispersion, values)
        return -value, -slope, -curvature

    def prior(self, level: Array, dispersion: Array) -> Betas:
        return Betas(special.expit(level) / dispersion, special.expit(-level) / dispersion)

    def parameters(self, level: Array, dispersion: Array) -> dict[str, tuple[Any, Any, Any]]:
        prior, p, q = self.prior(level, dispersion), special.expit(level), special.expit(-level)
        sd = np.sqrt(p * q * dispersion / (1 + dispersion))
        return {
            "alpha": (prior.alpha, prior.alpha * q, -prior.alpha / dispersion),
            "beta": (prior.beta, -prior.beta * p, -prior.beta / dispersion),
            "prior_mean": (p, p * q, 0),
            "prior_sd": (sd, sd * (q - p) / 2, sd / (2 * dispersion * (1 + dispersion))),
        }
