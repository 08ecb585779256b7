"""A mixture of many kernels as one of few, by merging the pair that loses least, again and again."""

import math

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.fitting.kernels import compiled


@compiled
def merge_order(weight: Array, level: Array, variance: Array) -> Array:
    """Row m gives each kernel's group when m + 1 groups are left. Kernels are normal, on the link's scale.

    A merge costs Runnalls' (2007) bound on the divergence, over the root of the lighter weight: a light
    kernel in a tail holds the units that people act on.
    """
    size = len(weight)
    weight, level, variance = weight.copy(), level.copy(), variance.copy()
    groups, costs = np.empty((size, size), np.int64), np.full((size, size), np.inf)
    groups[-1], alive = np.arange(size), np.ones(size, np.bool_)
    for a in range(size):
        for b in range(a):
            costs[a, b] = costs[b, a] = _cost(weight, level, variance, a, b)
    partner = np.array([costs[a].argmin() for a in range(size)])
    for left in range(size - 1, 0, -1):
        a = int(np.array([costs[k, partner[k]] for k in range(size)]).argmin())
        b = partner[a]
        level[a], variance[a] = _merged(weight, level, variance, a, b)
        weight[a], alive[b] = weight[a] + weight[b], False
        costs[b, :] = costs[:, b] = np.inf
        for k in range(size):
            groups[left - 1, k] = a if groups[left, k] == b else groups[left, k]
            if alive[k] and k != a:
                costs[a, k] = costs[k, a] = _cost(weight, level, variance, a, k)
        for k in range(size):
            if alive[k] and (k == a or partner[k] == a or partner[k] == b):
                partner[k] = costs[k].argmin()
    return groups


@compiled
def _merged(weight: Array, level: Array, variance: Array, a: int, b: int) -> tuple[float, float]:
    share, apart = weight[b] / (weight[a] + weight[b]), level[b] - level[a]
    spread = (1 - share) * variance[a] + share * variance[b] + share * (1 - share) * apart * apart
    return level[a] + share * apart, spread


@compiled
def _cost(weight: Array, level: Array, variance: Array, a: int, b: int) -> float:
    spread = _merged(weight, level, variance, a, b)[1]
    loss = weight[a] * math.log(spread / variance[a]) + weight[b] * math.log(spread / variance[b])
    return loss / math.sqrt(min(weight[a], weight[b]))
