"""Lindsey's method: a smooth density from a Poisson regression of bin counts on a basis."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array

TOLERANCE = 1e-10  # in log-likelihood, for each unit


@dataclass(frozen=True)
class Lindsey:
    """log(fitted) = offset + intercept + basis @ slopes"""

    coefficients: Array  # the intercept, then the slopes
    covariance: Array
    fitted: Array  # the expected count in each bin
    deviance: float
    converged: bool


def lindsey(counts: Array, basis: Array, offset: Array | float = 0.0) -> Lindsey:
    """Maximum likelihood, by Newton's steps. `basis` has a row for each bin, and no constant column.

    >>> lindsey(np.array([8.0, 4, 2, 1]), np.arange(4.0)[:, None]).fitted.round(6)
    array([8., 4., 2., 1.])
    """
    design = np.column_stack([np.ones(len(counts)), basis])

    def deviance(coefficients: Array) -> float:
        log_fitted = offset + design @ coefficients
        with np.errstate(over="ignore"):
            return float(2 * np.sum(np.exp(log_fitted) - counts * (1 + log_fitted - log_counts)))

    log_counts = np.log(counts, out=np.zeros(len(counts)), where=counts > 0)
    level = np.zeros(design.shape[1])
    level[0] = np.log(counts.sum()) - special.logsumexp(offset + np.zeros(len(counts)))
    root = np.sqrt(counts + 0.1)
    near_counts = np.linalg.lstsq(design * root[:, None], root * (2 * np.log(root) - offset))[0]
    coefficients = min(level, near_counts, key=deviance)

    for _ in range(200):
        fitted = np.exp(offset + design @ coefficients)
        inverse_root = np.linalg.pinv(design * np.sqrt(fitted)[:, None], rcond=1e-12)
        score = inverse_root.T @ (design.T @ (counts - fitted))
        step = inverse_root @ score
        if converged := bool(score @ score < TOLERANCE * counts.sum()):
            break
        current = deviance(coefficients)
        while deviance(coefficients + step) > current:
            step /= 2
        coefficients = coefficients + step
    # The last step is too small for the deviance to judge, and doubles the correct digits.
    if converged and deviance(coefficients + step) <= deviance(coefficients) + TOLERANCE * counts.sum():
        coefficients = coefficients + step
    fitted = np.exp(offset + design @ coefficients)
    return Lindsey(coefficients, inverse_root @ inverse_root.T, fitted, deviance(coefficients), converged)
