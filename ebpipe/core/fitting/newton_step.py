"""One constrained Newton step for mixture weights: a small quadratic programme, by active sets."""

import math

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.fitting.kernels import compiled

# Neighbouring components are nearly collinear. This much of the diagonal keeps the factor definite; it
# holds back the step and not the weights, so the optimum stays where it is.
DAMPING = 1e-12


@compiled
def candidates(weights: Array, gradient: Array) -> Array:
    """The components in use, and those that would help and are next to one or at a peak of the gradient."""
    m, chosen, size = len(weights), np.empty(len(weights), np.int64), 0
    for j in range(m):
        left, right = max(j - 1, 0), min(j + 1, m - 1)
        peak = gradient[j] >= gradient[right] and (j == 0 or gradient[j] > gradient[left])
        if weights[j] > 0 or (gradient[j] > 1 and (peak or weights[left] + weights[right] > 0)):
            chosen[size] = j
            size += 1
    return chosen[:size]


@compiled
def newton_step(hessian: Array, gradient: Array, weights: Array, pseudo: Array, chosen: Array) -> Array:
    """The weights that maximise the quadratic model of mean log f + pseudo · log w - Σ w.

    Its optimum sums to 1 unasked, so bounds are the only constraints. No weight is optimal below `pseudo`.
    """
    slope, lowest = np.empty(len(chosen)), np.empty(len(chosen))
    for a, j in enumerate(chosen):
        slope[a], lowest[a] = gradient[j] - 1, min(pseudo[j] - weights[j], 0.0)
        if pseudo[j] > 0:
            # The primal-dual form of pseudo / w²: the same at the optimum, and far quicker to reach it.
            pull = pseudo[j] / weights[j]
            hessian[a, a] += max(pull - slope[a], 0.1 * pull) / weights[j]
    step, stepped, total = _bounded_minimum(hessian, slope, lowest), np.zeros(len(weights)), 0.0
    for a, j in enumerate(chosen):
        stepped[j] = max(weights[j] + step[a], pseudo[j])
        total += stepped[j]
    for j in chosen:
        stepped[j] /= total
    return stepped


@compiled
def _bounded_minimum(hessian: Array, slope: Array, lowest: Array) -> Array:
    """Minimise x'Hx / 2 - slope · x over x ≥ lowest, from x = 0, as Lawson and Hanson do."""
    k = len(slope)
    x, residual, direction = np.zeros(k), slope.copy(), np.empty(k)
    factor, free, size = np.empty((k, k)), np.empty(k, np.int64), 0  # Cholesky's, of the free variables
    is_free = np.zeros(k, np.bool_)
    for j in range(k):
        hessian[j, j] = hessian[j, j] * (1 + DAMPING) + 1e-30
        if lowest[j] < 0:
            _append(factor, free, size, hessian, j)
            size, is_free[j] = size + 1, True
    for _ in range(10 * k + 10):
        for a in range(size):
            direction[a] = (residual[free[a]] - _dot(factor[a], direction, a)) / factor[a, a]
        length, blocking = 1.0, -1
        for a in range(size - 1, -1, -1):
            move, row, room = direction[a] / factor[a, a], factor[a], lowest[free[a]] - x[free[a]]
            direction[a] = move
            for b in range(a):
                direction[b] -= move * row[b]
            if length * move < room:
                length, blocking = room / move, a
        for a in range(size):
            x[free[a]] = max(x[free[a]] + length * direction[a], lowest[free[a]])
            residual[free[a]] *= 1 - length
        if blocking >= 0:
            j = free[blocking]
            x[j], is_free[j] = lowest[j], False
            _remove(factor, free, size, blocking)
            size -= 1
            continue
        entering, gain = -1, 0.0
        for j in range(k):
            residual[j] = 0.0 if is_free[j] else slope[j] - _dot(hessian[j], x, k)
            if residual[j] > 1e-12 and residual[j] ** 2 > gain * hessian[j, j]:
                entering, gain = j, residual[j] ** 2 / hessian[j, j]
        if entering < 0:
            break
        _append(factor, free, size, hessian, entering)
        size, is_free[entering] = size + 1, True
    return x


@compiled
def _dot(left: Array, right: Array, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += left[i] * right[i]
    return total


@compiled
def _append(factor: Array, free: Array, size: int, hessian: Array, j: int) -> None:
    row = factor[size]
    for a in range(size):
        row[a] = (hessian[j, free[a]] - _dot(factor[a], row, a)) / factor[a, a]
    row[size] = math.sqrt(max(hessian[j, j] - _dot(row, row, size), DAMPING * hessian[j, j]))
    free[size] = j


@compiled
def _remove(factor: Array, free: Array, size: int, position: int) -> None:
    """Delete a row, and make the factor triangular again by Givens rotations."""
    for a in range(position, size - 1):
        free[a] = free[a + 1]
        source, target = factor[a + 1], factor[a]
        for b in range(a + 2):
            target[b] = source[b]
    for a in range(position, size - 1):
        norm = math.sqrt(factor[a, a] ** 2 + factor[a, a + 1] ** 2)
        cos, sin = factor[a, a] / norm, factor[a, a + 1] / norm
        for b in range(a, size - 1):
            left, right = factor[b, a], factor[b, a + 1]
            factor[b, a], factor[b, a + 1] = cos * left + sin * right, cos * right - sin * left
