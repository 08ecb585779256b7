"""One observation as two that are independent given θ, and how well a belief about θ predicts the second.

Neufeld, Dharamshi, Gao and Witten (2024), Data thinning for convolution-closed distributions.
"""

from dataclasses import replace

import numpy as np

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.families import Betas, Family, Gammas, Normals
from ebpipe.core.likelihoods import Binomial, Likelihood, Normal, Poisson, StudentT
from ebpipe.core.mixture import Mixture, log_marginal

LARGEST_URN = 10**9 - 1  # numpy's limit for the hypergeometric
TINY = 1e-15


def split(data: Likelihood, share: float, rng: np.random.Generator) -> tuple[Likelihood, Likelihood]:
    """A part with `share` of each observation's information, and the rest.

    >>> kept, held_out = split(Binomial.of([8, 0], [8, 4]), 0.75, np.random.default_rng(0))
    >>> kept.successes, held_out.trials
    (array([6., 0.]), array([2., 1.]))
    """
    if isinstance(data, Poisson):
        count = rng.binomial(data.count.astype(np.int64), share).astype(float)
        return Poisson(count, share * data.exposure), Poisson(data.count - count, (1 - share) * data.exposure)
    if isinstance(data, Binomial):
        kept = _some_trials(data, share, rng)
        return kept, Binomial(data.successes - kept.successes, data.trials - kept.trials)
    assert isinstance(data, Normal | StudentT)  # with a t likelihood the parts are only uncorrelated
    noise, odds = data.se * rng.standard_normal(len(data)), np.sqrt((1 - share) / share)
    return (
        replace(data, estimate=data.estimate + noise * odds, se=data.se / np.sqrt(share)),
        replace(data, estimate=data.estimate - noise / odds, se=data.se / np.sqrt(1 - share)),
    )


def _some_trials(data: Binomial, share: float, rng: np.random.Generator) -> Binomial:
    """A fixed share of the trials, so that equal trials stay equal. A lone trial is kept."""
    outcomes = np.array([data.successes, data.failures], np.int64)
    small = data.trials <= LARGEST_URN
    successes, failures = rng.binomial(outcomes * ~small, share)
    trials = np.where(small, np.maximum(np.floor(share * data.trials), data.trials > 0), successes + failures)
    successes[small] = rng.hypergeometric(outcomes[0, small], outcomes[1, small], trials[small].astype(int))
    return Binomial(successes.astype(float), trials)


def information(data: Likelihood) -> Array:
    """How much each observation says: its exposure, its trials, or its precision relative to the best."""
    if isinstance(data, Poisson):
        return data.exposure
    if isinstance(data, Binomial):
        return data.trials
    assert isinstance(data, Normal | StudentT)
    return (data.se.min() / data.se) ** 2


def pool(data: Likelihood, units: Array) -> Likelihood:
    """All the units as one observation, as if they shared one θ."""
    if isinstance(data, Normal | StudentT):
        weights = units * information(data)
        return Normal.of(np.average(data.estimate, weights=weights), data.se.min() / np.sqrt(weights.sum()))
    return type(data)(**{name: np.array([units @ values]) for name, values in vars(data).items()})


def unshrunk(data: Likelihood) -> Mixture:
    """What each observation says alone: its posterior under Jeffreys' prior."""
    family: Family
    if isinstance(data, Poisson):
        family = Gammas(data.count + 0.5, data.exposure)
    elif isinstance(data, Binomial):
        family = Betas(data.successes + 0.5, data.failures + 0.5)
    else:
        assert isinstance(data, Normal | StudentT)
        family = Normals(data.estimate, data.se)
    return Mixture(np.ones((1, 1)), family.map(np.atleast_2d))


def conjugate(data: Likelihood, mean: Array, variance: Array) -> Family:
    """The gamma, beta or normal that goes with the data and has these moments, or the nearest there is."""
    if isinstance(data, Poisson):
        mean = np.maximum(mean, TINY / data.exposure)
        shape = 1 / np.maximum(variance / mean / mean, TINY)
        return Gammas(shape, shape / mean)
    if isinstance(data, Binomial):
        mean = np.clip(mean, TINY, 1 - TINY)
        strength = 1 / np.clip(variance / (mean * (1 - mean)), TINY, 0.999) - 1
        return Betas(strength * mean, strength * (1 - mean))
    return Normals(mean, np.sqrt(variance))


def judge(belief: Mixture, data: Likelihood, level: float, draws: int, rng: np.random.Generator) -> Columns:
    """Each new observation's predictive log density, and whether its predictive interval covers it.

    The interval is that of simulated observations. One that ties with its edge is covered in part, so a
    right model covers `level` exactly, for counts too and for any number of draws.
    """
    weights, mean, variance, _ = np.broadcast_arrays(belief.weights, *belief.components.moments(), data.raw)
    if isinstance(data, Normal | StudentT):  # the noise, widened by each component's variance
        wider = replace(data, se=np.sqrt(data.se**2 + variance))
        log_density = np.logaddexp.reduce(wider.log_density(mean) + np.log(weights), axis=0)
    else:
        log_density = log_marginal(belief, data)

    row = np.arange(len(data))
    chosen = np.zeros((draws, len(data)), int)
    if belief.size > 1:  # row i's cumulative weights run from i to i + 1, so one search serves them all
        edges = np.nan_to_num(weights, nan=1 / belief.size).T.cumsum()
        found = edges.searchsorted(row[:, None] + rng.random((len(data), draws))).T
        chosen = np.clip(found - row * belief.size, 0, belief.size - 1)
    theta = conjugate(data, np.nan_to_num(mean[chosen, row]), np.nan_to_num(variance[chosen, row]))
    simulated = _simulate(theta, data, rng)
    lowest, highest = (simulated < data.raw).sum(axis=0), (simulated <= data.raw).sum(axis=0) + 1
    tail = (1 - level) / 2 * (draws + 1)
    inside = np.minimum(highest, draws + 1 - tail) - np.maximum(lowest, tail)
    return {"log_likelihood": log_density, "coverage": np.maximum(inside, 0) / (highest - lowest)}


def _simulate(theta: Family, data: Likelihood, rng: np.random.Generator) -> Array:
    """The raw estimates of observations like these, with θ drawn afresh for each."""
    match theta, data:
        case Gammas(shape, rate), Poisson(_, exposure):
            return rng.poisson(np.minimum(rng.gamma(shape) / rate * exposure, 1e18)) / exposure
        case Betas(alpha, beta), Binomial(_, trials):
            return rng.binomial(trials.astype(np.int64), rng.beta(alpha, beta)) / trials
        case Normals(mean, sd), StudentT(_, se, df):
            return rng.normal(mean, sd) + se * rng.standard_t(df, mean.shape)
    assert isinstance(theta, Normals) and isinstance(data, Normal)
    return rng.normal(theta.mean, np.hypot(theta.sd, data.se))
