"""The default method: a free shape, whose location and scale follow a smooth trend in precision."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from ebpipe.core.arrays import Columns
from ebpipe.core.checks import whole_options
from ebpipe.core.fit import Fit
from ebpipe.core.learn import learn
from ebpipe.core.likelihoods import Likelihood, likelihood_of
from ebpipe.core.priors.free import Free
from ebpipe.methods.hooks import Hooks, Scored, credibility, sign_columns


@whole_options
def auto(
    count: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    successes: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    df: ArrayLike | None = None,
    z: ArrayLike | None = None,
    *,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    trend: bool = True,
    seed: int = 0,
) -> Fit:
    """Fit link(θ) = location + scale × τ, where τ has a Dirichlet mixture of kernels, or else θ = 0.

    Parameters
    ----------
    count, exposure, successes, trials, estimate, se, df, z
        Poisson, binomial, normal or t observations.
    frequency
        How many units each row stands for.
    covariates
        Numeric terms on which the prior's location depends, on the link's scale.
    trend
        Whether the prior's location and scale depend on a row's precision.
    seed
        For the draws of the mixture.

    Returns
    -------
    Fit
        Its prior is the posterior mean of the mixture, for a row of typical precision.

    References
    ----------
    Chen (2024), Empirical Bayes when estimation precision predicts parameters.
    Ishwaran and Zarepour (2002), Exact and approximate sum representations for the Dirichlet process.

    Examples
    --------
    >>> round(auto([0, 1, 2, 3, 4], frequency=[400, 100, 25, 6, 2]).parameters["prior_mean"].value, 1)
    0.3
    """
    counts = {"count": count, "exposure": exposure, "successes": successes, "trials": trials}
    data = likelihood_of(counts | {"estimate": estimate, "se": se, "df": df, "z": z})
    return learn(_free(data), data, frequency, covariates, trend=trend, seed=seed)[0]


def _free(data: Likelihood) -> Free:
    return Free(spike=None if data.is_discrete else 0.0)


def _row_columns(rows: Scored) -> Columns:
    return credibility(rows) if rows.data.is_discrete else sign_columns(rows)


HOOKS = Hooks(form=_free, row_columns=_row_columns)
