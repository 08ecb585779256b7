"""What a method may add to its estimator, and the columns that several methods share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.fit import Fit
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import Mixture

if TYPE_CHECKING:
    from ebpipe.core.priors.form import Form


@dataclass(frozen=True)
class Scored:
    """A block of rows."""

    data: Likelihood
    prior: Mixture
    posterior: Mixture
    null: Array  # which of their components stand for no effect


@dataclass(frozen=True)
class Hooks:
    """A method's module may define `HOOKS`.

    Attributes
    ----------
    form
        The shape of the prior that the method learns, from the data and the method's own options.
    fit_segments
        A fit for each segment, for a method that pools them in some other way than through a `form`.
    row_columns
        More columns for a block of rows, from the posterior that gives `post_mean`.
    chance_columns
        More probabilities for a block of rows, from the posterior that gives the interval.
    table_columns
        More columns, from those of a whole segment and its frequencies.
    """

    form: Callable[..., "Form"] | None = None
    fit_segments: Callable[..., list[Fit]] | None = None
    row_columns: Callable[[Scored], Columns] | None = None
    chance_columns: Callable[[Scored], Columns] | None = None
    table_columns: Callable[[Columns, Array | None], Columns] | None = None


def credibility(rows: Scored) -> Columns:
    """The weight on the row's own estimate."""
    return {"credibility": rows.data.credibility(*rows.prior.moments)}


def count_columns(rows: Scored) -> Columns:
    """`credibility`, and the count expected from as much exposure or as many trials again."""
    _, size = vars(rows.data).values()
    return credibility(rows) | {"predicted_count": rows.posterior.mean * size}


def sign_columns(rows: Scored) -> Columns:
    """`lfdr`, the chance that θ is at the point mass; `lfsr`, the chance of getting its sign wrong."""
    posterior = rows.posterior
    # Each tail is taken whole, so that the small one keeps its digits.
    lfsr = np.minimum(np.minimum(posterior.cdf(0), posterior.sf(0) + posterior.mass_at(0)), 1)
    return {"lfdr": np.minimum(posterior.average(rows.null), 1), "lfsr": lfsr}
