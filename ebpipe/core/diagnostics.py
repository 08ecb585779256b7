"""Smooth tests of a fit's predictive residuals, against tables simulated from the fit (Neyman 1937).

A residual is a row's normal score among those that its prior predicts. The level and the spread that the fit
has learned are projected out, so each test is of something that it could not have matched.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import Mixture
from ebpipe.core.prediction import replicates

SIMULATED = 60_000  # rows, in all the simulated tables
FEWEST_TABLES = 4
TAIL = 3.5  # scores are cut here, as simulation does not resolve further ones


class Residuals(NamedTuple):
    """Hermite polynomials 1 to 4 of the scores, as (4, tables, rows), the real table first."""

    powers: Array
    precision: Array  # each row's normal score in log precision
    weight: Array  # one over its predictive sd


class Finding(NamedTuple):
    test: str
    statistic: float  # χ²
    p_value: float
    size: float  # the root of χ² a unit beyond chance: the misfit, in sds of a residual


def residuals(prior: Mixture, data: Likelihood, among: int, rng: np.random.Generator) -> Residuals:
    """For rows that are one unit each, and some of `among` that are tested together."""
    tables = int(np.clip(SIMULATED // among, FEWEST_TABLES, 2000))
    position = np.vstack([data.stabilised()[0], replicates(prior, data, tables, rng).stabilised()[0]])
    mean, variance = (np.broadcast_to(moment, len(data)) for moment in prior.moments)
    centre, error = data.expected(mean).stabilised()
    weight = np.sqrt(np.maximum(1 - data.credibility(mean, variance), 1e-12)) / error
    standard = (position - centre) * weight
    if data.is_discrete:  # ties are broken at random, or the scores of rare events would show only exposure
        standard += 1e-9 * rng.random(standard.shape)
    z = np.clip(_scores(standard, standard[1:]), -TAIL, TAIL)
    square = z * z
    powers = np.array([z, square - 1, z * (square - 3), square * (square - 6) + 3])
    return Residuals(powers, _scores(data.log_precision, data.log_precision), weight)


def findings(found: Residuals, rows: Array | slice, *, level_is_fitted: bool) -> list[Finding]:
    """The tests of some of the rows."""
    first, second, third, fourth = found.powers[:, :, rows]
    weight = np.minimum(found.weight[rows] / np.quantile(found.weight[rows], 0.9), 1)
    precision = found.precision[rows] - found.precision[rows].mean()
    # These are the scores of a normal prior's mean and variance, and of its next two cumulants.
    level, spread = first * weight, second * weight**2
    fitted = [spread, level] if level_is_fitted else [spread]
    tests = {"shape": [third * weight**3, fourth * weight**4, *[level] * (not level_is_fitted)]}
    if precision.any():
        tests["trend"] = [first * precision, second * precision]
    return [_test(name, np.array(features), np.array(fitted)) for name, features in sorted(tests.items())]


def _test(name: str, features: Array, fitted: Array) -> Finding:
    every = np.concatenate([features, fitted])
    every -= every[:, 1:].mean(axis=1, keepdims=True)
    size, tables, n = len(features), every.shape[1] - 1, every.shape[2]
    simulated = every[:, 1:].reshape(len(every), -1)
    covariance = simulated @ simulated.T / (tables - 1)
    through = np.linalg.lstsq(covariance[size:, size:], covariance[size:, :size], rcond=1e-6)[0].T
    totals = every.sum(axis=2)
    totals = totals[:size] - through @ totals[size:]
    precision = np.linalg.pinv(covariance[:size, :size] - through @ covariance[size:, :size], rcond=1e-9)
    # The real table is not among those that gave the means.
    statistic = (
        np.einsum("at,ab,bt->t", totals, precision, totals)
        * tables
        / np.append(tables + 1, [tables - 1] * tables)
    )
    chance = max(special.chdtrc(size, statistic[0]), np.mean(statistic[1:] >= statistic[0]))
    return Finding(name, float(statistic[0]), float(chance), float(np.sqrt(max(statistic[0] - size, 0) / n)))


def _scores(values: Array, among: Array) -> Array:
    """Normal scores by mid-rank."""
    ordered = np.sort(among, axis=None)
    marks, first, ties = np.unique(ordered, return_index=True, return_counts=True)
    chosen = np.unique(special.ndtr(np.linspace(-4.5, 4.5, 91)) * (len(marks) - 1) // 1).astype(int)
    chosen = np.arange(len(marks)) if len(marks) < 200 else np.append(chosen, len(marks) - 1)
    return np.interp(values, marks[chosen], special.ndtri((first + ties / 2)[chosen] / len(ordered)))
