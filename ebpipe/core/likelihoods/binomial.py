"""successes ~ Binomial(trials, θ), whose conjugate prior is the beta."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array, Columns, tally
from ebpipe.core.checks import checked
from ebpipe.core.families import Atoms, Betas, Family, Move
from ebpipe.core.likelihoods.base import AtomTerms, Likelihood, Limit, Total, frequency_curve
from ebpipe.core.likelihoods.marginal import CountMarginal, Terms, require_moderate
from ebpipe.core.links import LOGIT
from ebpipe.core.special import (
    TINY,
    Derivatives,
    log_choose,
    log_rising_excess,
    ratio_or_nan,
    rising_derivatives,
    times_log,
)

LARGEST_URN = 10**9 - 1  # numpy's limit for the hypergeometric
ONE_TRIAL = "With one trial a row, only the prior's mean is identified."


@dataclass(frozen=True)
class Binomial(Likelihood):
    """
    >>> kept, held_out = Binomial.of([8, 0], [8, 4]).split(0.75, np.random.default_rng(0))
    >>> kept.successes, held_out.trials
    (array([6., 0.]), array([2., 1.]))
    """

    link, is_discrete = LOGIT, True
    successes: Array
    trials: Array

    @classmethod
    def of(cls, successes: ArrayLike, trials: ArrayLike) -> Self:
        return cls(**checked(successes=successes, trials=trials))

    @property
    def failures(self) -> Array:
        return self.trials - self.successes

    def log_density(self, theta: Array) -> Array:
        kernel = times_log(self.successes, np.log, theta) + times_log(self.failures, np.log1p, -theta)
        return kernel + log_choose(self.trials, self.successes)

    @property
    def raw(self) -> Array:
        return ratio_or_nan(self.successes, self.trials)

    @property
    def log_precision(self) -> Array:
        return np.log(np.maximum(self.trials, 1e-300))

    @property
    def shows_mean_alone(self) -> bool:
        return bool(self.trials.max() <= 1)

    def noise(self, theta: Array | float) -> Array:
        return 1 / np.maximum(self.trials * theta * (1 - theta), 1e-150)

    def linked(self) -> tuple[Array, Array]:
        won, lost = self.successes + 0.5, self.failures + 0.5
        return np.log(won / lost), np.sqrt(1 / won + 1 / lost)

    def stabilised(self) -> tuple[Array, Array]:
        trials = np.maximum(self.trials, 1e-300)
        return np.arcsin(np.sqrt(np.minimum(self.successes / trials, 1))), 0.5 / np.sqrt(trials)

    def unstabilised(self, position: Array) -> Array:
        return np.sin(position) ** 2

    def chart(self, centre: float) -> tuple[Array, Array]:
        """Rows at a bound are left off: being equal but for their trials, they are few."""
        is_inside = (self.successes > 0) & (self.failures > 0)
        return np.where(is_inside, 2 * self.linked()[0], np.nan), self.log_precision

    def charted(self, position: Array, log_precision: Array, centre: float) -> Self:
        trials = np.exp(log_precision)
        return type(self)((trials + 1) * special.expit(position / 2) - 0.5, trials)

    def unmoved(self, move: Move) -> Self:
        level = self.linked()[0]
        before = np.clip(move.pivot + (level - move.pivot - move.shift) / move.stretch, -99, 99)
        square = np.square(move.stretch)
        won = self.successes * square * special.expit(-level) / special.expit(-before)
        return type(self)(won, won + self.failures * square * special.expit(level) / special.expit(before))

    def kernels(self, level: Array, variance: Array) -> Betas:
        is_end, precision = np.isinf(level), 1 / np.maximum(variance, TINY)
        odds = np.exp(np.where(is_end, 0, level))
        alpha, beta = (1 + odds) * precision, (1 + 1 / odds) * precision
        return Betas(np.where(is_end, level > 0, alpha), np.where(is_end, level < 0, beta))

    def matched(self, mean: Array, variance: Array) -> Betas:
        mean = np.clip(mean, TINY, 1 - TINY)
        strength = 1 / np.clip(variance / (mean * (1 - mean)), TINY, 0.999) - 1
        return Betas(strength * mean, strength * (1 - mean))

    def log_evidence(self, prior: Family) -> Array:
        """The beta-binomial, written as a correction to its binomial limit."""
        prior = self.conjugate(prior, Betas)
        strength, (alpha, beta) = prior.alpha + prior.beta, prior.proper()
        excess = (
            log_rising_excess(alpha, self.successes)
            + log_rising_excess(beta, self.failures)
            - log_rising_excess(alpha + beta, self.trials)
        )
        return (
            log_choose(self.trials, self.successes)
            + times_log(self.successes, np.log, prior.alpha / strength)
            + times_log(self.failures, np.log, prior.beta / strength)
            + excess * ~prior.is_point()
        )

    def posterior(self, prior: Family) -> Betas:
        prior = self.conjugate(prior, Betas)
        return Betas(prior.alpha + self.successes, prior.beta + self.failures)

    def credibility(self, mean: Array, variance: Array) -> Array:
        signal = self.trials * variance
        return signal / np.maximum(signal + np.maximum(mean * (1 - mean) - variance, 0), 1e-300)

    def marginal(self, total: Total, units: float) -> tuple["BetaBinomial", Self]:
        require_moderate("trials", self.trials)
        won, lost = total(self.successes), total(self.failures)
        reach, plausible = (0.1 / self.trials.max(), 300.0), min(won, lost) / (won + lost)
        return BetaBinomial(np.log(won / lost), units / (won + lost), reach, plausible), self

    def tallied(self, frequency: Array | None) -> tuple[Self, Array | None]:
        trials, successes, units = tally(self.trials, self.successes, frequency)
        return type(self)(successes, trials), units

    def frequencies(self, prior: Family, frequency: Array | None) -> Columns | None:
        def log_density(won: Array, trials: Array) -> Array:
            return np.where(
                won > trials, -np.inf, prior.log_evidence(Binomial(np.minimum(won, trials), trials))
            )

        return frequency_curve(self.successes, self.trials, frequency, log_density)

    def limit(self, total: Total, *, has_covariates: bool) -> Limit | None:
        """There is one if no row has both a success and a failure."""
        won, lost = total(self.successes), total(self.failures)
        if not won or not lost:
            note = f"{'Every' if won else 'No'} trial is a success: the prior is one point."
            return Limit(
                Atoms(np.array([[float(won > 0)]])), Betas(*np.array([[[won]], [[lost]]]) + 0.5), 0.0, note
            )
        if self.shows_mean_alone or (self.successes * self.failures).any() or has_covariates:
            return None
        units = np.array([total(self.failures == 0), total(self.successes == 0)])
        shares = (units / units.sum())[:, None, None]
        # Half a mixed row among all these would give about this strength.
        strength = 0.5 / (shares.prod() * 2 * total(special.digamma(self.trials) + np.euler_gamma))
        return Limit(
            Betas(*TINY * shares),  # as good as points, yet a new row with mixed outcomes has a posterior
            Betas(*strength * shares),
            float(units @ np.log(shares.ravel())),
            "Every row is all successes or all failures: the prior is two points, 0 and 1.",
        )

    def conjugate_statistics(self, position: Array) -> list[Array]:
        return [np.log(np.sin(position)), np.log(np.cos(position))]

    def atom_terms(self, at: Array) -> AtomTerms:
        rows, atoms = (
            (self.successes, self.failures, self.trials),
            [special.xlogy(1, at), special.xlog1py(1, -at)],
        )
        return AtomTerms("counts", rows, np.array(atoms), log_choose(self.trials, self.successes))

    def split(self, share: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """A fixed share of the trials, so that equal trials stay equal. A lone trial is kept."""
        outcomes = np.array([self.successes, self.failures], np.int64)
        small = self.trials <= LARGEST_URN
        won, lost = rng.binomial(outcomes * ~small, share)
        trials = np.where(small, np.maximum(np.floor(share * self.trials), self.trials > 0), won + lost)
        won[small] = rng.hypergeometric(outcomes[0, small], outcomes[1, small], trials[small].astype(int))
        return type(self)(won.astype(float), trials), type(self)(self.successes - won, self.trials - trials)

    def simulate(self, theta: Family, rng: np.random.Generator) -> Self:
        theta = self.conjugate(theta, Betas)
        won = rng.binomial(self.trials.astype(np.int64), rng.beta(theta.alpha, theta.beta))
        return type(self)(won.astype(float), self.trials)

    def unshrunk(self) -> Betas:
        return Betas(self.successes[None] + 0.5, self.failures[None] + 0.5)


class BetaBinomial(CountMarginal[Binomial]):
    """The level is log(alpha / beta), and the dispersion 1 / (alpha + beta)."""

    link = LOGIT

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
