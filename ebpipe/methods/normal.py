"""Measurements with standard errors, with a normal prior fitted by marginal maximum likelihood."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from ebpipe.core.errors import require
from ebpipe.core.fit import Fit
from ebpipe.core.learn import learn
from ebpipe.core.likelihoods import likelihood_of
from ebpipe.core.priors.conjugate.fitting import Conjugate
from ebpipe.methods.hooks import Hooks, credibility


def normal(
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    *,
    z: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    trend: bool = False,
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
    trend
        Whether the prior depends on a row's precision.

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
    require((estimate is None) == (se is None) != (z is None), "Give estimate and se, or z.")
    data = likelihood_of({"estimate": estimate, "se": se, "z": z})
    return learn(Conjugate(), data, frequency, covariates, trend=trend)[0]


HOOKS = Hooks(form=lambda data: Conjugate(), row_columns=credibility)
