"""Covariates, made ready for a fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from ebpipe.core.arrays import Array, Rows
from ebpipe.core.checks import checked
from ebpipe.core.errors import require

MOST_TERMS = 500
COLLINEAR = 1e-10  # a term is left out if the earlier ones explain all but this share of its variance
WEAK_PRIOR_SD = 2.5  # of a coefficient on the log or logit scale (Gelman, Jakulin, Pittau and Su 2008)


@dataclass(frozen=True)
class Design:
    """Covariates made ready for a fit: a column of ones, then each independent term, centred and scaled."""

    terms: Array
    centre: Array
    span: Array  # a two-valued term's range; two standard deviations of any other (Gelman 2008)
    matrix: Array
    left_out: list[str]

    @classmethod
    def of(cls, covariates: Mapping[str, ArrayLike], n: int, rows: Rows, frequency: Array | None) -> Self:
        """From covariates for `n` rows, of which `rows` are fitted with the given frequencies."""
        require(
            len(covariates) <= MOST_TERMS,
            f"The covariates make {len(covariates):,} terms, and the limit is {MOST_TERMS}. "
            "Give a column with many categories as `by`.",
        )
        columns = []
        for term, given in covariates.items():
            (column,) = checked(**{f"covariate {term}": given}).values()
            require(len(column) == n, f"covariate {term} has {len(column)} values for {n} rows.")
            columns.append(column[rows])
        values = np.array(columns)
        low, high = values.min(axis=1), values.max(axis=1)
        two_valued = ((values == low[:, None]) | (values == high[:, None])).all(axis=1)
        centre = np.clip(np.average(values, axis=1, weights=frequency), low, high)
        values -= centre[:, None]
        gram = values @ values.T / len(values.T)
        if frequency is not None:
            gram = values * (frequency / frequency.sum()) @ values.T
        kept = _independent(gram)
        span = np.where(two_valued, high - low, 2 * np.sqrt(np.diag(gram)))[kept]
        matrix = np.ones((values.shape[1], len(kept) + 1))
        matrix[:, 1:] = values[kept].T / span
        names = np.array(list(covariates))
        return cls(names[kept], centre[kept], span, matrix, np.delete(names, kept).tolist())


def _independent(gram: Array) -> list[int]:
    """The terms that earlier ones do not determine, by a Cholesky factorisation that skips the others."""
    kept: list[int] = []
    root = np.zeros_like(gram)
    for term in range(len(gram)):
        k = len(kept)
        known = linalg.solve_triangular(root[:k, :k], gram[kept, term], lower=True)
        if (rest := gram[term, term] - known @ known) > COLLINEAR * gram[term, term]:
            root[k, :k], root[k, k] = known, np.sqrt(rest)
            kept.append(term)
    return kept
