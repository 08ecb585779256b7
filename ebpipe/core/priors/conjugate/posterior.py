"""The posterior of a conjugate prior's coefficients and dispersion."""

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.fitting.newton import inverse
from ebpipe.core.model import Linear
from ebpipe.core.priors.bell import Bell
from ebpipe.core.priors.conjugate.optimiser import Optimum, profile, total_variance
from ebpipe.core.priors.conjugate.table import Table

NODES = 24
# With so many rows, and this sd of log(total variance), a quadratic serves for the log-likelihood.
LONG, QUADRATIC_BELOW = 2000, 0.1


def integrate(table: Table, optimum: Optimum, *, penalised: bool) -> tuple[Bell, Linear, Array]:
    """Integrate the coefficients out by Laplace's method, and tabulate the dispersion.

    The hyperprior is flat on the coefficients, or weak if `penalised`, and half-Cauchy on √dispersion
    (Gelman 2006). Gives the bell, in the marginal's units and at the best-known row; the coefficients'
    posterior; and that row.
    """
    marginal, totals, best = table.marginal, optimum.totals, optimum.dispersion
    scale = total_variance(table, totals, best)
    slope = totals.gradient[0, -1] * scale
    information = totals.sensitivity_squared[0] / 2 if best == 0 else totals.information[0, -1, -1]
    sd = 1 / np.sqrt(max(information * scale**2, 0.1))
    quadratic = len(table) > LONG and sd < QUADRATIC_BELOW and 1 / sd**2 > 10 * table.width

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

    if quadratic and not penalised:
        away = np.log1p((dispersions - best) / scale)
        log_mass = (slope + table.width / 2) * away - (away / sd) ** 2 / 2
        coefficients = np.tile(optimum.coefficients, (NODES, 1))
        precision = totals.information[:, :-1, :-1] * np.exp(-away)[:, None, None]
    else:
        start = np.clip(optimum.coefficients, -8, 8) if penalised else optimum.coefficients
        value, coefficients, precision = profile(
            table, start, dispersions, 30 if penalised else 6, penalised=penalised
        )
        with np.errstate(invalid="ignore"):  # a node that overflowed is ruled out below
            log_mass = value - np.linalg.slogdet(precision)[1] / 2
    log_mass += np.log(np.cosh(nodes)) - np.log1p(dispersions / marginal.plausible)
    kept = np.isfinite(log_mass)
    mass, coefficients, precision = special.softmax(log_mass[kept]), coefficients[kept], precision[kept]

    mean = mass @ coefficients
    covariance = np.einsum("k,kij->ij", mass, inverse(precision)) + (coefficients - mean).T * mass @ (
        coefficients - mean
    )
    anchor = mass @ (precision[:, 0] / precision[:, 0, :1])
    levels = mean[0] + (coefficients - mean) @ anchor
    return (
        Bell(dispersions[kept], levels, 1 / np.abs(precision[:, 0, 0]), mass),
        Linear(mean, covariance),
        anchor,
    )
