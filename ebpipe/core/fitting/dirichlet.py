"""The posterior of mixture weights under a Dirichlet prior, by Metropolis-Hastings.

Each of J atoms picks a component from `base`, and has a mass g ~ Gamma(total / J); a component with
a count of its own has g ~ Gamma(count) too. The weights are the masses over their sum. As J grows this is
Dirichlet(total × base + counts) (Ishwaran and Zarepour 2002). Units are summed out, not allocated, so a move
costs one pass over the bins however many units they hold.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ebpipe.core.arrays import Array, thread_count
from ebpipe.core.fitting.kernels import compiled, log1p

CHAINS = 32  # many short ones, as a large table's posterior has many modes
FLOOR = 1e-100  # of a bin's density, so that a state which cannot explain it is only very unlikely
IDLE = 0.01  # units
CALL_COST = 150  # a move's overhead, in bins


class Hyperprior(NamedTuple):
    base: Array  # sums to 1
    total: float
    atoms: int
    counts: Array


def draw_weights(
    log_evidence: Array, units: Array, prior: Hyperprior, draws: int, effort: float, rng: np.random.Generator
) -> Array:
    """Draws as (draws, components), from log evidence as (components, bins). `effort` is in bins visited."""
    # In an order that the data decide, so that mirrored data give mirrored draws.
    relative = log_evidence - log_evidence.max(axis=0)
    order = np.argsort(np.log1p(-relative) @ units, kind="stable")
    table, base, counts = np.exp(np.maximum(relative[order], -200)), prior.base[order], prior.counts[order]
    # Components that explain the same bins are neighbours.
    profiles = np.sqrt(table * (units / table.sum(axis=0)))
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True)
    likeness = np.round(profiles @ profiles.T, 9) + np.eye(len(table))
    neighbours = np.argsort(-likeness, axis=1, kind="stable")
    ranks = np.argsort(neighbours, axis=1)
    rescuers, expected = (base[:, None] * table).argmax(axis=0), base @ table
    fixed = np.flatnonzero(counts)
    shapes = np.append(counts[fixed], np.full(prior.atoms, prior.total / prior.atoms))
    each = max(draws // CHAINS, 1)
    ample = len(shapes) * (
        4 + np.sqrt(units.sum()) / 2
    )  # moves between draws, past which they are independent
    moves = int(np.clip(effort / (len(units) + CALL_COST) / CHAINS / each, 1, ample))

    def chain(stream: np.random.Generator) -> Array:
        return _chain(
            table, units, base, rescuers, expected, neighbours, ranks, fixed, shapes, each, moves, stream
        )

    with ThreadPoolExecutor(thread_count()) as pool:
        return np.vstack(list(pool.map(chain, rng.spawn(CHAINS))))[:, np.argsort(order)]


@compiled
def _chain(
    table: Array,
    units: Array,
    base: Array,
    rescuers: Array,
    expected: Array,
    neighbours: Array,
    ranks: Array,
    fixed: Array,
    shapes: Array,
    draws: int,
    moves: int,
    rng: np.random.Generator,
) -> Array:
    """One chain, after a warm-up of a third of its length in which the data are brought in by degrees."""
    size, n_atoms, n_fixed, n = len(table), len(shapes), len(fixed), units.sum()
    through = np.cumsum(base)
    labels, masses = np.empty(n_atoms, np.int64), np.empty(n_atoms)
    for j in range(n_atoms):
        labels[j], masses[j] = fixed[j] if j < n_fixed else _pick(through, rng), shapes[j]
    density, trial = np.empty(len(units)), np.empty(len(units))
    found, warm_up = np.zeros((draws, size)), draws // 3 + 1
    for turn in range(-warm_up, draws):
        heat = min(20 / n, 1.0) ** max(-turn / warm_up * 1.5 - 0.5, 0.0)
        if turn <= 0 and heat == 1:
            _rescue(table, rescuers, expected, labels, masses, n_fixed, n)
        masses *= rng.standard_gamma(shapes.sum()) / masses.sum()  # the data say nothing of the sum
        density[:] = 0
        for j in range(n_atoms):
            label, mass = labels[j], masses[j]
            for i in range(len(units)):
                density[i] += mass * table[label, i]
        total, lengths = masses.sum(), 4 * (4 * math.sqrt(n * heat)) ** -np.linspace(0, 1, 8)
        here = _log_likelihood(density, trial, units, table, 0, 0.0, 0, 0.0, 0, 0.0) - n * math.log(total)
        for _ in range(moves):
            j, kind = int(rng.random() * n_atoms), rng.random()
            other = (j + 1 + int(rng.random() * (n_atoms - 1))) % n_atoms
            label, mass, other_mass, log_odds = labels[j], masses[j], masses[other], 0.0
            step = rng.standard_normal() * lengths[int(rng.random() * len(lengths))]
            if kind < 0.15:  # afresh from the prior
                mass = rng.standard_gamma(shapes[j]) + FLOOR
                label = label if j < n_fixed else _pick(through, rng)
            elif kind < 0.4 and j >= n_fixed and size > 1:  # a neighbour, with log-uniform rank
                rank = min(int(size ** rng.random()), size - 1)
                label = neighbours[label, rank]
                back = math.log1p(1 / ranks[label, labels[j]]) / math.log1p(1 / rank)
                log_odds = math.log(back * base[label] / base[labels[j]] + 1e-300)
            elif kind < 0.6:  # a step in log mass
                mass *= math.exp(step)
                log_odds = shapes[j] * step - (mass - masses[j])
            else:  # two atoms share their mass anew
                both = mass + other_mass
                if kind < 0.8:
                    ratio = mass / other_mass * math.exp(step)
                    mass, other_mass = both * ratio / (1 + ratio), both / (1 + ratio)
                    log_odds = shapes[j] * math.log(mass / masses[j])
                    log_odds += shapes[other] * math.log(other_mass / masses[other])
                else:
                    first, second = (
                        rng.standard_gamma(shapes[j]) + FLOOR,
                        rng.standard_gamma(shapes[other]) + FLOOR,
                    )
                    mass, other_mass = both * first / (first + second), both * second / (first + second)
                    label = label if j < n_fixed or kind < 0.9 else _pick(through, rng)
            # A step between masses too small for any unit to notice is not worth a pass.
            largest = max(mass, masses[j]) if kind < 0.6 else mass + other_mass
            if min(mass, other_mass) < FLOOR * FLOOR or (kind >= 0.15 and largest * n < IDLE * total):
                continue
            gain = other_mass - masses[other]
            moved = max(total - masses[j], other_mass - gain) + mass + gain
            there = _log_likelihood(
                density, trial, units, table, labels[j], -masses[j], label, mass, labels[other], gain
            ) - n * math.log(max(moved, FLOOR))
            if math.log(rng.random()) < log_odds + heat * (there - here) and moved > 1e-6 * total:
                labels[j], masses[j], masses[other] = label, mass, other_mass
                density, trial, here, total = trial, density, there, moved
        if turn >= 0:
            for j in range(n_atoms):
                found[turn, labels[j]] += masses[j] / masses.sum()
    return found


@compiled
def _rescue(
    table: Array, rescuers: Array, expected: Array, labels: Array, masses: Array, n_fixed: int, n: float
) -> None:
    """Give the lightest atom to any bin that the base measure explains far better than the state does.

    A far outlier needs a component so rare that the warm-up would not come upon it by chance.
    """
    for i in range(len(rescuers)):
        density, total, lightest = 0.0, 0.0, n_fixed
        for j in range(len(labels)):
            density, total = density + masses[j] * table[labels[j], i], total + masses[j]
            lightest = j if j > n_fixed and masses[j] < masses[lightest] else lightest
        if 100 * n * density < total * expected[i] and len(labels) > n_fixed + 1:
            labels[lightest], masses[lightest] = rescuers[i], total / n


@compiled
def _pick(through: Array, rng: np.random.Generator) -> int:
    return min(int(np.searchsorted(through, rng.random() * through[-1])), len(through) - 1)


@compiled
def _log_likelihood(
    density: Array,
    trial: Array,
    units: Array,
    table: Array,
    a: int,
    x: float,
    b: int,
    y: float,
    c: int,
    z: float,
) -> float:
    """Σ units log(trial), where trial is the density with x, y and z more of components a, b and c."""
    total = 0.0
    for i in range(len(units)):
        value = max(density[i] + x * table[a, i] + y * table[b, i] + z * table[c, i], FLOOR)
        trial[i] = value
        total += units[i] * log1p(value - 1, value)
    return total
