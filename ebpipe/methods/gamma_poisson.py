"""Rates from counts and exposure, with a gamma prior fitted by marginal maximum likelihood."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from ebpipe.core.fit import Fit
from ebpipe.core.learn import learn
from ebpipe.core.likelihoods import Poisson
from ebpipe.core.priors.conjugate.fitting import Conjugate
from ebpipe.methods.hooks import Hooks, count_columns


def gamma_poisson(
    count: ArrayLike,
    exposure: ArrayLike | None = None,
    *,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    trend: bool = False,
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
    trend
        Whether the prior depends on a row's precision.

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
    return learn(Conjugate(), Poisson.of(count, exposure), frequency, covariates, trend=trend)[0]


HOOKS = Hooks(form=lambda data: Conjugate(), row_columns=count_columns)
