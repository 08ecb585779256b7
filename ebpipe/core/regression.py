"""A prior whose mean depends on covariates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from ebpipe.core.arrays import Array, Rows
from ebpipe.core.checks import checked
from ebpipe.core.errors import require
from ebpipe.core.families import Atoms, Betas, Family, Gammas, Normals
from ebpipe.core.mixture import Mixture

Link = Literal["identity", "log", "logit"]

MOST_TERMS = 500
COLLINEAR = 1e-10  # a term is left out if the earlier ones explain all but this share of its variance
WIDEST = 4.0  # on the log and logit scales a larger variance would only pile the prior up at its ends


@dataclass(frozen=True)
class Regression:
    """link(prior mean) moves by coefficients · (covariates - centre). Fields are arrays or text.

    The averaged prior moves by `averaged_coefficients`, and is widened by `covariance`: that of the
    level at the centre, then of the coefficients.
    """

    link: Link
    terms: Array
    centre: Array
    coefficients: Array
    averaged_coefficients: Array
    covariance: Array

    def apply(self, prior: Mixture, covariates: Mapping[str, Array], *, averaged: bool) -> Mixture:
        """Each row's own prior, from the prior at the centre."""
        missing = [str(term) for term in self.terms if term not in covariates]
        require(not missing, f"The prior depends on covariates that were not given: {', '.join(missing)}.")
        design = np.array([covariates[term] for term in self.terms]) - self.centre[:, None]
        if not averaged:
            return Mixture(prior.weights, self._moved(prior.components, self.coefficients @ design))
        moved = self._moved(prior.components, self.averaged_coefficients @ design)
        design = np.vstack([np.ones(design.shape[1]), design])
        variance = np.maximum((self.covariance @ design * design).sum(axis=0), 0)
        return Mixture(prior.weights, widened(moved, variance))

    def _moved(self, family: Family, offset: Array) -> Family:
        if self.link != "identity":
            offset = np.clip(offset, -100, 100)  # a new row far outside the fitted ones stays finite
        match self.link, family:
            case "identity", Normals(mean, sd):
                return Normals(mean + offset, sd)
            case "logit", Atoms(at):
                return Atoms(special.expit(special.logit(at) + offset))
            case "logit", Betas(alpha, beta):
                log_odds = np.log(alpha / beta) + offset
                return Betas(
                    (alpha + beta) * special.expit(log_odds), (alpha + beta) * special.expit(-log_odds)
                )
        return family.scaled(np.exp(offset))


def widened(family: Family, variance: Array) -> Family:
    """The same mean, and the spread that results if link(mean) is itself uncertain by `variance`."""
    match family:
        case Normals(mean, sd):
            return Normals(mean, np.sqrt(sd**2 + variance))
        case Gammas(shape, rate):
            kept = 1 / (1 + (1 + shape) * np.minimum(variance, WIDEST))
            return Gammas(shape * kept, rate * kept)
        case Betas(alpha, beta):
            strength = alpha + beta
            kept = 1 / (1 + (1 + strength) * alpha * beta / strength**2 * np.minimum(variance, WIDEST))
            return Betas(alpha * kept, beta * kept)
    return family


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
