"""The prior averaged over the uncertainty of its own estimation, as one member of the same family."""

from typing import NamedTuple

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.conjugate.marginal import Table
from ebpipe.core.conjugate.optimiser import Optimum, inverse, profile, total_variance

NODES = 24
QUADRATIC_BELOW = 0.1  # with this sd of log(total variance), a quadratic serves for the log-likelihood
# Too narrow a prior loses more coverage than too wide a one gains, so the dispersion is taken this many
# posterior standard deviations above its mean. Set by simulation, for coverage nearest to nominal.
MARGIN = 0.6


class Average(NamedTuple):
    coefficients: Array
    dispersion: float
    covariance: Array  # of the coefficients


def average(table: Table, optimum: Optimum, *, restrained: bool) -> Average:
    """Integrate the coefficients out by Laplace's method, and the dispersion by quadrature.

    The hyperprior is flat on the coefficients, or weak if `restrained`, and half-Cauchy on √dispersion
    (Gelman 2006). The posterior is summarised on the scale of log(dispersion + noise).
    """
    marginal, totals, best = table.marginal, optimum.totals, optimum.dispersion
    scale = total_variance(table, totals, best)
    slope = totals.gradient[0, -1] * scale
    information = totals.sensitivity_squared[0] / 2 if best == 0 else totals.information[0, -1, -1]
    sd = 1 / np.sqrt(max(information * scale**2, 0.1))
    quadratic = sd < QUADRATIC_BELOW and 1 / sd**2 > 10 * table.width

    low = max(best + scale * np.expm1(-6 * sd), 0)
    high = best + scale * np.expm1(min(6 * sd + 6 * table.width * sd**2, 12))
    if slope < -4 / sd:  # the data press hard against the boundary
        high = min(high, scale * np.expm1(min((20 + table.width) / -slope, 12)))
    if sd > 0.6:
        high = max(high, marginal.reach[1])
    # Nodes are even in √dispersion near 0, and in its logarithm far from 0.
    knee = np.clip(scale - best, marginal.reach[0], max(marginal.plausible, marginal.reach[0]))
    edges = np.linspace(np.arcsinh(np.sqrt(low / knee)), np.arcsinh(np.sqrt(high / knee)), NODES + 1)
    nodes = (edges[1:] + edges[:-1]) / 2
    dispersions = knee * np.sinh(nodes) ** 2

    if quadratic:
        away = np.log1p((dispersions - best) / scale)
        log_weights = (slope + table.width / 2) * away - (away / sd) ** 2 / 2
    else:
        along = profile(table, optimum.coefficients, dispersions, 4, restrained=restrained)
        with np.errstate(invalid="ignore"):  # a node that overflowed is ruled out below
            log_weights = along.value - np.linalg.slogdet(along.information)[1] / 2
    log_weights += np.log(np.cosh(nodes)) - np.log1p(dispersions / marginal.plausible)
    log_weights[~np.isfinite(log_weights)] = -np.inf
    weights = np.exp(log_weights - log_weights.max())
    noise = min(marginal.noise, marginal.plausible)
    growth = np.log1p(dispersions / noise)
    mean = np.average(growth, weights=weights)
    dispersion = noise * np.expm1(mean + MARGIN * np.sqrt(np.average((growth - mean) ** 2, weights=weights)))

    if quadratic and not restrained:
        return Average(optimum.coefficients, dispersion, inverse(totals.information[0, :-1, :-1]))
    start = np.clip(optimum.coefficients, -8, 8) if restrained else optimum.coefficients
    there = profile(table, start, np.array([dispersion]), 30, restrained=restrained)
    return Average(there.coefficients[0], dispersion, inverse(there.information[0]))
