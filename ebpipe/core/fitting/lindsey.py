"""Lindsey's method: a smooth density from a Poisson regression of bin counts on a basis."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.fitting.newton import Local, ascend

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

    def inverse_root(fitted: Array) -> Array:
        return np.linalg.pinv(design * np.sqrt(fitted)[:, None], rcond=1e-12)

    def local(at: Array) -> Local:
        if not np.isfinite(value := -deviance(at) / 2):
            return Local(-np.inf, at, np.inf)
        fitted = np.exp(offset + design @ at)
        root = inverse_root(fitted)
        score = root.T @ (design.T @ (counts - fitted))
        return Local(value, root @ score, score @ score)

    coefficients, converged = ascend(coefficients, local, np.add, TOLERANCE * counts.sum())
    fitted = np.exp(offset + design @ coefficients)
    root = inverse_root(fitted)
    return Lindsey(coefficients, root @ root.T, fitted, deviance(coefficients), converged)
