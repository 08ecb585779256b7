"""Proportions, with a beta prior fitted by marginal maximum likelihood."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from ebpipe.core.fit import Fit
from ebpipe.core.learn import learn
from ebpipe.core.likelihoods import Binomial
from ebpipe.core.priors.conjugate.fitting import Conjugate
from ebpipe.methods.hooks import Hooks, count_columns


def beta_binomial(
    successes: ArrayLike,
    trials: ArrayLike,
    *,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    trend: bool = False,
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
    trend
        Whether the prior depends on a row's precision.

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
    return learn(Conjugate(), Binomial.of(successes, trials), frequency, covariates, trend=trend)[0]


HOOKS = Hooks(form=lambda data: Conjugate(), row_columns=count_columns)
