"""Storey's q-values: Benjamini-Hochberg, with the share of true nulls estimated."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.checks import whole_options
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.testing.significance import (
    Alternative,
    Significance,
    discoveries,
    family_size,
    filtered_note,
    looks_filtered,
)
from ebpipe.methods.p_adjust import p_adjust

CUTOFFS = np.arange(1, 20) / 20
FEWEST_TESTS = 100


@whole_options
def q_value(
    p: ArrayLike | None = None,
    *,
    z: ArrayLike | None = None,
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    df: ArrayLike | None = None,
    alternative: Alternative = "two-sided",
    cutoff: float | None = None,
    pi0: float | None = None,
    n_tests: int | None = None,
    fdr: float = 0.05,
) -> Fit:
    """For each test, the least false discovery rate at which it is a discovery.

    Parameters
    ----------
    p, z, estimate, se, df
        The tests, in one of three forms.
    cutoff
        Storey's λ: estimate π0 from the p-values at or above it. By default the estimates at 0.05, 0.10,
        ..., 0.95 are smoothed, and read at the last.
    pi0
        The share of true nulls, if it is known.
    n_tests
        How many tests were made, if more than are given.
    fdr
        A row is a `discovery` if its `q_value` is at most this.

    References
    ----------
    Storey and Tibshirani (2003), Statistical significance for genomewide studies.

    Examples
    --------
    >>> q_value([0.001, 0.008, 0.04, 0.2, 0.5, 0.9]).columns["q_value"]
    array([0.006, 0.024, 0.08 , 0.3  , 0.6  , 0.9  ])
    """
    require(cutoff is None or 0 <= cutoff < 1, f"cutoff must be at least 0 and below 1, not {cutoff}.")
    require(pi0 is None or 0 < pi0 <= 1, f"pi0 must be above 0 and at most 1, not {pi0}.")
    require(pi0 is None or cutoff is None, "Give pi0, or a cutoff from which to estimate it, but not both.")
    tests = Significance.of(alternative, p=p, z=z, estimate=estimate, se=se, df=df)
    size = family_size(n_tests, len(tests))

    share, obstacle, curves = Parameter(pi0 or 1.0), None, {}
    if pi0 is None:
        estimated, curve = _null_share(tests.p, cutoff)
        obstacle = _obstacle(tests.p, size, estimated.value, curve)
        if not obstacle:
            share, curves = estimated, {"pi0": curve}
    q = p_adjust(tests.p, "BH", n_tests=size)
    q *= share.value
    found, counted = discoveries(q, fdr)
    notes = [
        filtered_note(tests.p) if n_tests is None and looks_filtered(tests.p) else None,
        obstacle and f"{obstacle} to estimate pi0, so 1 is used: these are Benjamini-Hochberg values.",
    ]
    return Fit(
        parameters={"pi0": share, "n_tests": Parameter(float(size)), **counted},
        columns={**tests.derived("p"), "q_value": q, **found},
        curves=curves,
        status="not_identified" if obstacle else "ok",
        note=" ".join(filter(None, notes)) or None,
    )


def _null_share(p: Array, cutoff: float | None) -> tuple[Parameter, Columns]:
    """Null p-values are uniform and few others are large, so P(p ≥ λ) / (1 - λ) tends to π0."""
    cutoffs, smoother = (CUTOFFS, _smoother()) if cutoff is None else (np.array([cutoff]), np.eye(1))
    above = np.array([np.count_nonzero(p >= at) for at in cutoffs]) / len(p)
    raw = above / (1 - cutoffs)
    smoothed = smoother @ raw
    weights = smoother[-1] / (1 - cutoffs)
    variance = weights @ (np.minimum.outer(above, above) - np.outer(above, above)) @ weights / len(p)
    share = Parameter(min(float(smoothed[-1]), 1.0), float(np.sqrt(max(variance, 0))))
    return share, {"cutoff": cutoffs, "pi0": raw, "smoothed": smoothed}


def _obstacle(p: Array, n_tests: int, estimate: float, curve: Columns) -> str | None:
    if n_tests > len(p):
        return "Every test is needed"
    if len(p) < FEWEST_TESTS:
        return f"Under {FEWEST_TESTS} tests are too few"
    if estimate <= 0 or curve["pi0"][-1] == 0:
        return "There are too few large p-values"
    return None


@cache
def _smoother() -> Array:
    """The hat matrix of a cubic smoothing spline with 3 degrees of freedom, on the evenly spaced cutoffs."""
    n = len(CUTOFFS)
    bends = np.diff(np.eye(n), 2, axis=0)
    overlap = (4 * np.eye(n - 2) + np.eye(n - 2, k=1) + np.eye(n - 2, k=-1)) / 6
    roughness, shapes = np.linalg.eigh(bends.T @ np.linalg.solve(overlap, bends))
    penalty = optimize.brentq(lambda penalty: np.sum(1 / (1 + penalty * roughness)) - 3, 0, 1e6)
    return (shapes / (1 + penalty * roughness)) @ shapes.T
