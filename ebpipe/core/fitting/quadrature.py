"""Short quadrature rules for a posterior that has been tabulated."""

import numpy as np
from scipy import linalg

from ebpipe.core.arrays import Array


def gauss_rule(nodes: Array, mass: Array, size: int) -> tuple[Array, Array]:
    """Up to `size` nodes and weights with the same moments, by Lanczos and Golub-Welsch.

    >>> np.round(gauss_rule(np.array([-1.0, 0, 1]), np.array([1, 2, 1]) / 4, 2), 4)
    array([[-0.7071,  0.7071],
           [ 0.5   ,  0.5   ]])
    """
    mean = mass @ nodes
    diagonal: list[float] = []
    beside = [0.0]
    previous, vector = np.zeros_like(mass), np.sqrt(mass)
    while len(diagonal) < size and (not diagonal or beside[-1] > 1e-12):
        if diagonal:
            vector = vector / beside[-1]
        diagonal.append(vector**2 @ (nodes - mean))
        previous, vector = vector, (nodes - mean - diagonal[-1]) * vector - beside[-1] * previous
        beside.append(float(np.linalg.norm(vector)))
    points, vectors = linalg.eigh_tridiagonal(diagonal, beside[1:-1])
    return mean + points, vectors[0] ** 2


def spread_of(nodes: Array, mass: Array) -> float:
    return float(np.sqrt(mass @ (nodes - mass @ nodes) ** 2))
