"""Efron's exponential family of priors on a grid, g = softmax(basis @ α): its fit and its accuracy."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.families import Atoms
from ebpipe.core.fitting.newton import Local, ascend
from ebpipe.core.fitting.sample import FEW, Sample

if TYPE_CHECKING:
    from ebpipe.core.fitting.evidence import Evidence

KEPT_CELLS = 2**23  # a larger likelihood matrix is not held
FEW_UNITS, STEEP = 500, 10.0  # under this many, a second start has this range of log g
TOLERANCE = 1e-13  # of the gain that Newton's step promises, relative to the objective
LONG_TOLERANCE = 1e-8  # the same, before a last step on the exact rows of a long table
NEAR = 1e-2  # a squared distance from the optimum, in standard errors, that is not worth another sweep
TINY = 1e-300


@dataclass(frozen=True)
class Point:
    """The objective and its derivatives at some coefficients."""

    alpha: Array
    g: Array
    log_likelihood: float
    objective: float  # to be minimised
    gradient: Array
    hessian: Array
    information: Array  # the summed outer products of the units' scores


@dataclass(frozen=True)
class Problem:
    """Minimise -log-likelihood + penalty ‖α‖."""

    sample: Sample
    grid: Array
    basis: Array
    penalty: float
    exact: "Evidence | None" = None

    @property
    def is_long(self) -> bool:
        return len(self.sample) > FEW and len(self.sample) * len(self.grid) > KEPT_CELLS

    @cached_property
    def _table(self) -> tuple[Array, Array, Array]:
        """The likelihood as grid by rows, each row scaled to a peak of 1; the peaks' logs; and the units."""
        atoms = Atoms(self.grid[:, None])
        with np.errstate(over="ignore"):
            logs, units = (
                self.sample.table(atoms)
                if self.is_long
                else (self.sample.log_evidence(atoms), self.sample.units)
            )
        peak = logs.max(axis=0)
        # The floor keeps subnormal numbers, which are slow, out of the products.
        return np.exp(np.maximum(logs - peak, -500)), peak, units

    def log_g(self, alpha: Array) -> Array:
        exponent = alpha @ self.basis.T
        exponent -= exponent.max(axis=-1, keepdims=True)
        return exponent - np.log(np.exp(exponent).sum(axis=-1, keepdims=True))

    def at(self, alpha: Array) -> Point:
        log_g = self.log_g(alpha)
        g = np.exp(log_g)
        centred = self.basis - g @ self.basis
        log_likelihood, ratio, information = self._sums(g, centred)
        slope, curvature = self.penalty_derivatives(alpha)
        return Point(
            alpha,
            g,
            log_likelihood,
            self.penalty * np.linalg.norm(alpha) - log_likelihood,
            slope - (g * ratio) @ centred,
            curvature + information + (centred.T * g * (g @ ratio - ratio)) @ centred,
            information,
        )

    def _sums(self, g: Array, centred: Array) -> tuple[float, Array, Array]:
        """The log-likelihood, its gradient in g, and the information."""
        density, log_peak, units = self._table
        sums = np.vstack([g, centred.T * g]) @ density
        marginal = np.maximum(sums[0], TINY)
        scores = sums[1:] / marginal
        if self.exact:  # the first two on the exact rows; bins are ample for the third
            return *self.exact.sweep(g), (scores * units) @ scores.T
        return (
            units @ (np.log(marginal) + log_peak),
            density @ (units / marginal),
            (scores * units) @ scores.T,
        )

    def penalty_derivatives(self, alpha: Array) -> tuple[Array, Array]:
        """Both are given as 0 at the kink, α = 0."""
        norm = np.linalg.norm(alpha) or np.inf
        across = np.eye(len(alpha)) - np.outer(alpha, alpha) / norm**2
        return self.penalty * alpha / norm, self.penalty / norm * across


def minimise(problem: Problem) -> tuple[Point, bool]:
    """The optimum, and whether the search converged. A long table's bins give the start."""
    point, converged = _from_flat(problem)
    if not problem.is_long or problem.sample.place or problem.sample.zero_truncated:
        return point, converged
    from ebpipe.core.fitting.evidence import Evidence  # here, as a short table needs no compiled loop

    rows, atoms = problem.sample.sorted, Atoms(problem.grid[:, None])
    exact = replace(problem, exact=Evidence.of(atoms, rows.data, rows.units))
    if not rows.fine:
        return _descend(exact, exact.at(point.alpha), LONG_TOLERANCE)
    fine = replace(problem, exact=Evidence.of(atoms, *rows.fine))
    point = exact.at(_descend(fine, fine.at(point.alpha), LONG_TOLERANCE)[0].alpha)
    if point.gradient @ _inverse(point.hessian) @ point.gradient < NEAR:
        return point, True
    return _descend(exact, point, LONG_TOLERANCE)


def _from_flat(problem: Problem) -> tuple[Point, bool]:
    flat = problem.at(np.zeros(problem.basis.shape[1]))
    tilt = np.ptp(problem.basis @ flat.gradient)
    if problem.sample.size >= FEW_UNITS or tilt < 1e-9:
        return _descend(problem, flat)
    # The objective is not convex: with little data a steep prior may beat the optimum near the flat one.
    near, far = _descend(problem, flat), _descend(problem, problem.at(-flat.gradient * STEEP / tilt))
    return far if far[0].objective < near[0].objective - 1e-8 else near


def _descend(problem: Problem, start: Point, tolerance: float = TOLERANCE) -> tuple[Point, bool]:
    def local(point: Point) -> Local:
        gradient = point.gradient
        if problem.penalty and not point.alpha.any():
            # At the kink only a pull stronger than the penalty moves α, and straight along itself.
            gradient = gradient * (1 - problem.penalty / max(np.linalg.norm(gradient), problem.penalty))
            step = -gradient / max(np.trace(point.information), TINY)
        else:
            step = -_inverse(point.hessian) @ gradient
        slope, length = -gradient @ step, np.ptp(problem.basis @ step)
        if slope <= TOLERANCE * (1 + abs(point.objective)) and length > 1e-3:  # along a flat direction
            return Local(-point.objective, 0 * step, 0.0)
        share = min(1, (5 + np.ptp(problem.basis @ point.alpha)) / max(length, TINY))
        return Local(-point.objective, step * share, slope * share)

    return ascend(
        start,
        local,
        lambda point, step: problem.at(point.alpha + step),
        tolerance * (1 + abs(start.objective)),
    )


def accuracy(problem: Problem, point: Point, information: Array) -> Columns:
    """The delta-method standard error and bias of g and of its cdf: Efron (2016), theorem 2."""
    slope, curvature = problem.penalty_derivatives(point.alpha)
    jacobian = point.g[:, None] * (problem.basis - point.g @ problem.basis)
    response = jacobian @ _inverse(information + curvature)
    if problem.penalty and not point.alpha.any():
        response *= np.nan  # at the kink there is no derivative
    columns = {}
    for name, rows in {"g": response, "cdf": np.cumsum(response, axis=0)}.items():
        columns[f"{name}_se"] = np.sqrt(np.abs(np.sum(rows @ information * rows, axis=1)))
        columns[f"{name}_bias"] = -rows @ slope
    return columns


def _inverse(symmetric: Array) -> Array:
    """Of the matrix with its eigenvalues made positive, leaving out directions that are flat to rounding."""
    values, axes = np.linalg.eigh(symmetric)
    values = np.abs(values)
    kept = values > 1e-14 * values.max()
    return np.asarray(axes[:, kept] / values[kept] @ axes[:, kept].T)
