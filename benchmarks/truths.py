"""Known truths: priors for each likelihood, tables drawn from them, and Bayes' rule with the true prior."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from ebpipe.core.likelihoods import likelihood_of

ATOMS = 600
QUANTILES = (np.arange(ATOMS) + 0.5) / ATOMS
Z = special.ndtri(QUANTILES)


def _standard(law):
    return (law.ppf(QUANTILES) - law.mean()) / law.std()


def _mixed(*parts):
    """Of normals, each given as its share, mean and sd."""
    return np.concatenate(
        [
            mean + sd * special.ndtri((np.arange(n) + 0.5) / n)
            for share, mean, sd in parts
            for n in [round(share * ATOMS)]
        ]
    )


@dataclass(frozen=True)
class Truth:
    """link(θ) = centre + unit × (location(u) + scale(u) × τ), where u is the standardised log precision."""

    tau: np.ndarray  # equally likely values
    location: object = lambda u: 0 * u
    scale: object = lambda u: 1 + 0 * u
    zeros: float = 0.0  # the share of units with θ = 0


TRUTHS = {
    "normal": Truth(Z),
    "normal, narrow": Truth(0.4 * Z),
    "normal, wide": Truth(2 * Z),
    "uniform": Truth(_standard(stats.uniform())),
    "skewed": Truth(_standard(stats.gamma(2))),
    "skewed left": Truth(-_standard(stats.gamma(3))),
    "log-normal": Truth(_standard(stats.lognorm(0.6))),
    "Laplace": Truth(_standard(stats.laplace())),
    "t, 4 df": Truth(_standard(stats.t(4))),
    "3% far out": Truth(_mixed((0.97, 0, 0.5), (0.03, 3.2, 0.3))),
    "bimodal": Truth(_mixed((0.5, -1.2, 0.5), (0.5, 1.2, 0.5))),
    "bimodal, uneven": Truth(_mixed((0.8, -0.5, 0.4), (0.2, 2, 0.5))),
    "three modes": Truth(_mixed((0.25, -2, 0.4), (0.5, 0, 0.4), (0.25, 2, 0.4))),
    "sparse": Truth(2 * Z, zeros=0.8),
    "sparse, one-sided": Truth(2 + 0.7 * Z, zeros=0.7),
    "zero-inflated": Truth(0.5 + Z, zeros=0.4),
    "off-centre": Truth(-1.4 + 0.7 * Z),
    "mean rises with precision": Truth(0.6 * Z, lambda u: 0.5 * u),
    "mean falls with precision": Truth(0.9 * Z, lambda u: -0.7 * u),
    "mean bends with precision": Truth(0.7 * Z, lambda u: 0.6 * np.tanh(1.5 * u) - 0.15 * u * u),
    "spread falls with precision": Truth(Z, lambda u: 2 + 0 * u, lambda u: np.exp(-0.5 * u)),
    "spread rises with precision": Truth(Z, scale=lambda u: np.exp(0.3 * u)),
    "both, skewed": Truth(0.8 * _standard(stats.gamma(3)), lambda u: 0.4 * u, lambda u: np.exp(-0.25 * u)),
    "sparse, mean rises": Truth(1.5 + Z, lambda u: 0.5 * u, zeros=0.5),
}
# The centre and unit of link(θ), and its inverse.
SCALES = {
    "normal": (0, 1, np.positive),
    "t": (0, 1, np.positive),
    "Poisson": (-1.2, 0.5, np.exp),
    "binomial": (-1.15, 0.4, special.expit),
}
DF = 6


def simulate(likelihood, truth, n, rng):
    """The roles' columns, each unit's θ, and its posterior mean under the true prior."""
    centre, unit, inverse = SCALES[likelihood]
    u = np.clip(rng.normal(size=n), -3, 3)
    atoms = inverse(centre + unit * (truth.location(u) + truth.scale(u) * truth.tau[:, None]))
    theta = atoms[rng.integers(len(atoms), size=n), np.arange(n)] * (rng.random(n) >= truth.zeros)
    if likelihood == "Poisson":
        exposure = 15 * np.exp(u)
        table = {"count": rng.poisson(theta * exposure), "exposure": exposure}
    elif likelihood == "binomial":
        trials = np.ceil(40 * np.exp(u))
        table = {"successes": rng.binomial(trials.astype(int), theta), "trials": trials}
    else:
        se = np.exp(-u / 2)
        noise = rng.standard_t(DF, n) if likelihood == "t" else rng.normal(size=n)
        table = {"estimate": theta + se * noise, "se": se} | (
            {"df": np.full(n, DF)} if likelihood == "t" else {}
        )
    atoms = np.vstack([np.zeros(n), atoms])
    with np.errstate(divide="ignore"):
        log_prior = np.log(
            np.append(truth.zeros, np.full(len(truth.tau), (1 - truth.zeros) / len(truth.tau)))
        )
    weights = special.softmax(log_prior[:, None] + likelihood_of(table).log_density(atoms), axis=0)
    return table, theta, (weights * atoms).sum(axis=0)
