"""Efron's exponential family of priors on a grid, g = softmax(basis @ α): its fit and its accuracy."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from ebpipe.core.arrays import BLOCK_CELLS, Array, Columns
from ebpipe.core.bins import Binned, binned
from ebpipe.core.errors import require
from ebpipe.core.families import Atoms
from ebpipe.core.likelihoods import Likelihood, Poisson

if TYPE_CHECKING:
    from ebpipe.core.weights.evidence import Evidence

KEPT_CELLS = 2**24  # a larger likelihood matrix is worked out afresh in each pass, a block at a time
FEW_ROWS = 5000  # past this, merged rows give the start and weigh the draws
FEW_UNITS, STEEP = 500, 10.0  # under this many, a second start has this range of log g
TOLERANCE = 1e-13  # of the gain that Newton's step promises, relative to the objective
DRAWS = 256
DISCOUNT = 5.5  # set by simulating the coverage of intervals
TINY = 1e-300


class Block(NamedTuple):
    density: Array  # grid by rows, each row scaled to a peak of 1
    log_peak: Array
    units: Array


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
    """Minimise -log-likelihood + penalty ‖α‖ - Σ borrowed log g."""

    data: Likelihood
    units: Array
    grid: Array
    basis: Array
    penalty: float
    zero_truncated: bool = False
    borrowed: Array | float = 0.0  # imagined units, seen without noise at each grid point

    @cached_property
    def chance_seen(self) -> Array:
        if self.zero_truncated and isinstance(self.data, Poisson):
            return -np.expm1(-self.grid * self.data.exposure[0])
        return np.ones(len(self.grid))

    def blocks(self) -> Iterator[Block]:
        return iter(self._kept) if len(self.data) * len(self.grid) <= KEPT_CELLS else self._computed()

    @cached_property
    def _kept(self) -> list[Block]:
        return list(self._computed())

    def _computed(self) -> Iterator[Block]:
        size = max(BLOCK_CELLS // len(self.grid), 64)
        for start in range(0, len(self.data), size):
            rows = slice(start, start + size)
            with np.errstate(over="ignore"):
                log_density = self.data.take(rows).log_density(self.grid[:, None])
            if self.zero_truncated:
                log_density -= np.log(self.chance_seen)[:, None]
            peak = log_density.max(axis=0)
            require(np.isfinite(peak).all(), "No point of the grid could have given some of the rows.")
            log_density -= peak
            # The floor keeps subnormal numbers, which are slow, out of the products.
            yield Block(np.exp(np.maximum(log_density, -500, out=log_density)), peak, self.units[rows])

    @cached_property
    def _bins(self) -> Binned:
        return binned(self.data, self.units)

    @cached_property
    def rough(self) -> "Problem":
        """A cheap stand-in, with like rows merged."""
        return replace(self, data=self._bins.means, units=self._bins.totals)

    def log_g(self, alpha: Array) -> Array:
        exponent = alpha @ self.basis.T
        exponent -= exponent.max(axis=-1, keepdims=True)
        return exponent - np.log(np.exp(exponent).sum(axis=-1, keepdims=True))

    def at(self, alpha: Array) -> Point:
        log_g = self.log_g(alpha)
        g = np.exp(log_g)
        centred = self.basis - g @ self.basis
        log_likelihood, ratio, information = self._sums(g, centred)
        occupancy = g * ratio + self.borrowed  # the units expected at each grid point
        slope, curvature = self.penalty_derivatives(alpha)
        return Point(
            alpha,
            g,
            log_likelihood,
            self.penalty * np.linalg.norm(alpha) - log_likelihood - np.sum(self.borrowed * log_g),
            slope - occupancy @ centred,
            curvature + information + (centred.T * g * (occupancy.sum() - ratio)) @ centred,
            information,
        )

    def _sums(self, g: Array, centred: Array) -> tuple[float, Array, Array]:
        """The log-likelihood, its gradient in g, and the information."""
        if self._evidence:  # the first two on the exact rows; bins are ample for the third
            return *self._evidence.sweep(g), self.rough._sums(g, centred)[2]
        moments = np.vstack([g, centred.T * g])
        log_likelihood, ratio, information = 0.0, np.zeros(len(g)), np.zeros((centred.shape[1],) * 2)
        for density, log_peak, units in self.blocks():
            sums = moments @ density
            marginal = np.maximum(sums[0], TINY)
            scores = sums[1:] / marginal
            log_likelihood += units @ (np.log(marginal) + log_peak)
            ratio += density @ (units / marginal)
            information += (scores * units) @ scores.T
        return log_likelihood, ratio, information

    @cached_property
    def _evidence(self) -> "Evidence | None":
        """The weight solver's compiled sweep, for a table long enough to repay loading it."""
        is_long = len(self.data) * len(self.grid) > KEPT_CELLS and len(self.data) > FEW_ROWS
        if self.zero_truncated or not is_long or 2 * len(self.rough.data) > len(self.data):
            return None
        from ebpipe.core.weights.evidence import Evidence

        return Evidence.of(Atoms(self.grid[:, None]), self._bins.data, self._bins.units)

    def penalty_derivatives(self, alpha: Array) -> tuple[Array, Array]:
        """Both are given as 0 at the kink, α = 0."""
        norm = np.linalg.norm(alpha) or np.inf
        across = np.eye(len(alpha)) - np.outer(alpha, alpha) / norm**2
        return self.penalty * alpha / norm, self.penalty / norm * across


def minimise(problem: Problem, start: Array | None = None) -> tuple[Point, bool]:
    """The optimum, and whether the search converged."""
    if len(problem.data) > FEW_ROWS and len(problem.rough.data) < len(problem.data) / 2:
        start = minimise(problem.rough, start)[0].alpha
    if start is not None:
        return _descend(problem, problem.at(start))
    flat = problem.at(np.zeros(problem.basis.shape[1]))
    tilt = np.ptp(problem.basis @ flat.gradient)
    if problem.units.sum() >= FEW_UNITS or tilt < 1e-9:
        return _descend(problem, flat)
    # The objective is not convex: with little data a steep prior may beat the optimum near the flat one.
    near, far = _descend(problem, flat), _descend(problem, problem.at(-flat.gradient * STEEP / tilt))
    return far if far[0].objective < near[0].objective - 1e-8 else near


def _descend(problem: Problem, point: Point) -> tuple[Point, bool]:
    """Newton's steps with backtracking."""
    for _ in range(2000):
        gradient = point.gradient
        if problem.penalty and not point.alpha.any():
            # At the kink only a pull stronger than the penalty moves α, and straight along itself.
            pull = np.linalg.norm(gradient)
            if pull <= problem.penalty:
                return point, True
            gradient = gradient * (1 - problem.penalty / pull)
            step = -gradient / np.trace(point.information)
        else:
            step = -_inverse(point.hessian) @ gradient
        if -gradient @ step <= TOLERANCE * (1 + abs(point.objective)):
            # The objective can no longer show a gain, but a last short step still doubles α's digits.
            is_short = np.ptp(problem.basis @ step) < 1e-3 and point.alpha.any()
            return problem.at(point.alpha + step) if is_short else point, True
        reach = 5 + np.ptp(problem.basis @ point.alpha)
        step *= min(1, reach / np.ptp(problem.basis @ step))
        while (trial := problem.at(point.alpha + step)).objective >= point.objective:
            step /= 3
            if -gradient @ step <= TOLERANCE * (1 + abs(point.objective)):
                return point, True  # what is left to gain is rounding
        point = trial
    return point, False


def accuracy(problem: Problem, point: Point, information: Array) -> Columns:
    """The delta-method standard error and bias of g and of its cdf: Efron (2016), theorem 2."""
    slope, curvature = problem.penalty_derivatives(point.alpha)
    jacobian = point.g[:, None] * (problem.basis - point.g @ problem.basis)
    if np.any(problem.borrowed):
        curvature = curvature + np.sum(problem.borrowed) * problem.basis.T @ jacobian
        slope = slope + (np.sum(problem.borrowed) * point.g - problem.borrowed) @ problem.basis
    response = jacobian @ _inverse(information + curvature)
    if problem.penalty and not point.alpha.any():
        response *= np.nan  # at the kink there is no derivative
    columns = {}
    for name, rows in {"g": response, "cdf": np.cumsum(response, axis=0)}.items():
        columns[f"{name}_se"] = np.sqrt(np.abs(np.sum(rows @ information * rows, axis=1)))
        columns[f"{name}_bias"] = -rows @ slope
    return columns


def averaged(problem: Problem, point: Point) -> Array:
    """E[g | data], reading the objective as a log posterior, by importance sampling around the optimum."""
    size = len(point.alpha)
    rough = problem.rough if len(problem.data) > FEW_ROWS else problem
    # Each unit helped to fit the prior that it is then judged by, which matters when they are few.
    temper = 1 / (1 + DISCOUNT / np.sqrt(problem.units.sum()))
    centred = problem.basis - problem.basis.mean(axis=0)
    # The kink's own curvature says little of the spread: a normal with the penalty's variance stands in.
    precision = temper * (point.hessian - problem.penalty_derivatives(point.alpha)[1])
    precision += problem.penalty**2 / (size + 1) * np.eye(size) + centred.T @ centred / len(centred) / 1e4
    variances, axes = np.linalg.eigh(_inverse(precision))
    normals = np.random.default_rng(0).standard_normal((DRAWS // 2, size))
    normals = np.vstack([np.zeros(size), normals, -normals])
    draws = point.alpha + normals @ (axes * np.sqrt(np.abs(variances))) @ axes.T
    log_g = problem.log_g(draws)
    g = np.exp(np.maximum(log_g, -150))
    log_weight = np.sum(normals**2, axis=1) / 2 + np.sum(problem.borrowed * log_g, axis=1)
    log_weight -= problem.penalty * np.linalg.norm(draws, axis=1)
    for density, _, units in rough.blocks():
        log_weight += temper * np.log(g @ density) @ units
    weights = np.minimum(special.softmax(log_weight), DRAWS**-0.5)  # Ionides' truncation
    return np.asarray(weights @ g / weights.sum())


def _inverse(symmetric: Array) -> Array:
    """Of the matrix with its eigenvalues made positive, leaving out directions that are flat to rounding."""
    values, axes = np.linalg.eigh(symmetric)
    values = np.abs(values)
    kept = values > 1e-14 * values.max()
    return np.asarray(axes[:, kept] / values[kept] @ axes[:, kept].T)
