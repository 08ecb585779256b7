"""How a rule does before the data are seen: its risk function, its Bayes risk, and which of two is better."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.decisions.losses import Loss, check_loss, decide, expected_loss
from ebpipe.core.errors import require
from ebpipe.core.families import Atoms
from ebpipe.core.likelihoods import Binomial, Likelihood, Normal, Poisson
from ebpipe.core.mixture import Mixture, log_marginal, update

Rule: TypeAlias = Callable[[Likelihood], Array]  # from observations to an action for each
MAX_OUTCOMES = 1_000_000
TOLERANCE = 1e-9  # risks this close, as a share of the largest, are equal


@dataclass(frozen=True)
class Experiment:
    """All that one observation could turn out to be. A continuous one is cut into cells of one width."""

    outcomes: Likelihood
    width: float = 1.0

    @classmethod
    def binomial(cls, trials: int) -> Self:
        return cls(Binomial.of(_up_to(trials), trials))

    @classmethod
    def poisson(cls, exposure: float = 1.0, *, largest: int = 1000) -> Self:
        return cls(Poisson.of(_up_to(largest), exposure))

    @classmethod
    def normal(cls, se: float = 1.0, *, centre: float = 0.0, reach: float = 40.0) -> Self:
        """Estimates within `reach` standard errors of `centre`, in cells of a hundredth of one."""
        z = (_up_to(2 * round(100 * reach) - 1) + 0.5) / 100 - reach
        return cls(Normal.of(centre + se * z, se), se / 100)

    def chances(self, theta: Mixture) -> Array:
        """Each outcome's probability, when θ has this distribution."""
        chances = np.exp(log_marginal(theta, self.outcomes)) * self.width
        require(
            abs(chances.sum() - 1) < 1e-6,
            f"Some outcomes of θ near {theta.mean[0]:g} are left out: raise `largest` or `reach`.",
        )
        return chances


def bayes_rule(prior: Mixture, loss: Loss = "squared") -> Rule:
    """The rule with the least Bayes risk."""
    return lambda data: decide(update(prior, data), loss)["action"]


def risk(rule: Rule, experiment: Experiment, theta: ArrayLike, loss: Loss = "squared") -> Array:
    """The risk function: the rule's average loss at each true θ.

    >>> risk(lambda data: data.raw, Experiment.binomial(10), [0.1, 0.5]).round(4)
    array([0.009, 0.025])
    """
    check_loss(loss)
    actions = _actions(rule, experiment)
    truths = (Mixture.of(Atoms, at=at) for at in np.ravel(theta))
    return np.array([experiment.chances(truth) @ expected_loss(truth, actions, loss) for truth in truths])


def bayes_risk(
    rule: Rule,
    experiment: Experiment,
    prior: Mixture,
    loss: Loss = "squared",
    *,
    route: Literal["marginal", "prior"] = "marginal",
) -> float:
    """The marginal average of the posterior risk or, equally, the prior average of the risk function."""
    if route == "prior":
        theta, weights = _nodes(prior)
        return float(weights @ risk(rule, experiment, theta, loss))
    check_loss(loss)
    chances = experiment.chances(prior)
    posterior_risk = expected_loss(update(prior, experiment.outcomes), _actions(rule, experiment), loss)
    return float(chances @ np.where(chances > 0, posterior_risk, 0))


def dominates(one: Array, other: Array) -> bool:
    """Whether a risk function is nowhere above another, on the same points, and somewhere below it."""
    slack = TOLERANCE * np.abs([one, other]).max()
    return bool((one <= other + slack).all() and (one < other - slack).any())


def minimax(**risks: Array) -> str:
    """The name of the risk function with the smallest maximum."""
    return min(risks, key=lambda name: risks[name].max())


def james_stein_risk(n: ArrayLike, spread: float = 0.0) -> Columns:
    """Total squared error of `n` raw estimates with se 1, and of plain James-Stein toward a fixed point.

    `spread` is the root mean square distance of the true values from that point. The risk is
    n - (n - 2)² E[1 / χ²], for a noncentral χ², and that expectation is Kummer's function.

    >>> james_stein_risk([3, 10, 100])["james_stein"]
    array([2., 2., 2.])
    """
    sizes = np.atleast_1d(np.asarray(n, float))
    require((sizes >= 3).all(), "James-Stein needs 3 or more estimates.")
    saved = (sizes - 2) * special.hyp1f1(1, sizes / 2, -sizes * spread**2 / 2)
    return {"n": sizes, "raw": sizes, "james_stein": sizes - saved}


def _up_to(largest: int) -> Array:
    require(0 < largest < MAX_OUTCOMES, f"An experiment has from 2 to {MAX_OUTCOMES:,} outcomes.")
    return np.arange(largest + 1)


def _actions(rule: Rule, experiment: Experiment) -> Array:
    return np.broadcast_to(rule(experiment.outcomes), len(experiment.outcomes))


def _nodes(prior: Mixture) -> tuple[Array, Array]:
    """Points and weights that stand for the prior: each component's quantiles at evenly spaced z."""
    z = (np.arange(-280, 280) + 0.5) / 40
    theta, position = np.unique(prior.components.quantile(special.ndtr(z)), return_inverse=True)
    return theta, np.bincount(position.ravel(), (prior.weights * special.softmax(-z * z / 2)).ravel())
