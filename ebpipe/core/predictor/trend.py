"""The trend in precision: a natural cubic spline in log precision, flat outside the fitted range."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from ebpipe.core.arrays import Array, weighted_quantile

KNOTS = 5
SILENT = 1e-4  # a row with this share of a typical one's weight, as a placeholder has, sets no range
ALIKE = 0.01  # in log precision


@dataclass(frozen=True)
class Trend:
    low: float
    high: float
    knots: Array  # from 0 at `low` to 1 at `high`

    @classmethod
    def of(cls, log_precision: Array, weights: Array, units: Array) -> Self | None:
        """For rows whose estimates have these weights; None if all are about as precise."""
        heard = weights > SILENT * weighted_quantile(weights, units * np.sqrt(weights), 0.5)
        log_precision, units = log_precision[heard], units[heard]
        low, high = float(log_precision.min()), float(log_precision.max())
        if high - low < ALIKE:
            return None
        inner = weighted_quantile(log_precision, units, np.linspace(0, 1, KNOTS))
        knots = np.unique(np.round((inner - low) / (high - low), 2))
        return cls(low, high, knots if len(knots) > 2 else knots[:0])

    def basis(self, log_precision: Array) -> Array:
        """u and each |u - knot|³, as (functions, rows)."""
        u = np.clip((log_precision - self.low) / (self.high - self.low), 0, 1)
        apart = np.abs(u - self.knots[:, None])
        return np.vstack([u, apart * apart * apart])

    def directions(self, covariance: Array) -> Array:
        """Columns that combine the basis, whose covariance over the units is given.

        The first gives a line of variance 1. The rest give curves with no linear part and a total variance of
        1, scaled so that independent coefficients make the prior of a smoothing spline (Wahba 1978).
        """
        line = np.eye(len(covariance))[:, :1] / np.sqrt(covariance[0, 0])
        if not len(self.knots):
            return line
        natural = linalg.null_space([np.ones(len(self.knots)), self.knots])
        roughness, axes = np.linalg.eigh(natural.T @ np.abs(self.knots - self.knots[:, None]) ** 3 @ natural)
        curves = np.vstack([np.zeros(len(roughness)), natural @ axes / np.sqrt(roughness)])
        curves -= line @ (line.T @ covariance @ curves)
        return np.hstack([line, curves / np.sqrt(max(np.trace(curves.T @ covariance @ curves), 1e-12))])
