"""Mixture weights for many segments on one grid, each leaning on the pooled weights.

The pooled weights count as `strength` further units in every segment: they are pseudo-counts, the mode of
a Dirichlet prior. A component with no pooled weight has no pseudo-count, and a segment is free to use it.
The strength is the one that best predicts held-out units.
"""

from itertools import pairwise

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.bins import binned
from ebpipe.core.families import Family
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import Mixture, log_marginal
from ebpipe.core.weights.evidence import Evidence
from ebpipe.core.weights.solver import Solution, maximise, solve_weights

FOLDS = 5
MOST_TRIALS = 400  # of a segment and a fold
WEAKEST, STRENGTH_STEP = 0.05, 3.0
LEAST_COUNT = 2e-3
SMALL_SEGMENT = 2000  # rows; it does not pay to bin so few


def lean_weights(
    components: Family,
    data: Likelihood,
    frequency: Array | None,
    bounds: Array,
    pooled_weights: Array,
    *,
    pseudo_counts: Array | None = None,
) -> list[tuple[Solution, float]]:
    """For each segment, its solution and the share of it that comes from the pooled weights.

    Segment s holds rows bounds[s] to bounds[s + 1], and at least one unit. All rows share the components.
    `pseudo_counts` are a penalty that every segment has besides.
    """
    units = np.ones(len(data)) if frequency is None else np.asarray(frequency, dtype=float)
    penalty = np.zeros(len(pooled_weights)) if pseudo_counts is None else pseudo_counts
    sizes = np.add.reduceat(units, bounds[:-1])
    segments = [slice(start, stop) for start, stop in pairwise(bounds)]
    strength = _best_strength(components, data, units, segments, sizes, pooled_weights, penalty)

    if strength == np.inf:  # nothing is left to optimise
        used = pooled_weights > 0
        densities = log_marginal(Mixture(pooled_weights[used, None], components.select(used)), data)
        totals = np.add.reduceat(np.where(units > 0, densities, 0) * units, bounds[:-1])
        return [(Solution(pooled_weights, float(total), 0.0, True), 1.0) for total in totals]

    counts = penalty + _lent(pooled_weights, strength)

    def solve(rows: slice) -> Solution:
        if rows.stop - rows.start > SMALL_SEGMENT or not units[rows].all():
            return solve_weights(components, data.take(rows), units[rows], pseudo_counts=counts)
        return maximise(Evidence.of(components, data.take(rows), units[rows]), counts)

    return [(solve(rows), strength / (strength + size)) for rows, size in zip(segments, sizes, strict=True)]


def _lent(pooled: Array, strength: float) -> Array:
    """The pooled weights as pseudo-counts, less those too small to matter, which every row would pay for."""
    kept = pooled * (pooled >= min(LEAST_COUNT / strength, pooled.max() / 100))
    return strength * kept / kept.sum()


def _best_strength(
    components: Family,
    data: Likelihood,
    units: Array,
    segments: list[slice],
    sizes: Array,
    pooled: Array,
    penalty: Array,
) -> float:
    """Cross-validation on a seeded sample of segments, in which large ones are likelier.

    Folds are dealt to units within bins, so neither row order nor aggregation changes them.
    """
    random = np.random.default_rng(0)
    chosen = np.argsort(random.exponential(size=len(sizes)) / sizes)[:MOST_TRIALS]
    folds = min(MOST_TRIALS // len(chosen), FOLDS)
    steps = int(np.log(30 * sizes.max() / WEAKEST) / np.log(STRENGTH_STEP))
    strengths = np.append(np.inf, WEAKEST * STRENGTH_STEP ** np.arange(steps, -1, -1))
    scores = np.zeros(len(strengths))
    for segment in chosen:
        bins = binned(data.take(segments[segment]), units[segments[segment]])
        whole = Evidence.of(components, bins.means, bins.totals)
        dealt = random.multinomial(bins.totals.astype(np.int64), np.full(FOLDS, 1 / FOLDS))
        for held_out in dealt.T[:folds].astype(float):
            train, test = whole.recounted(bins.totals - held_out), whole.recounted(held_out)
            if not (train.total and test.total):
                continue
            weights = pooled
            for k, strength in enumerate(strengths):
                if strength < np.inf:
                    weights = maximise(train, penalty + _lent(pooled, strength), weights, aim=1e-2).weights
                # One more pooled unit in the score, or it would mostly reward insurance against stray units.
                scores[k] += test.sweep(weights + (pooled - weights) / (train.total + 1))[0]
    return float(strengths[np.argmax(scores > scores.max() - 1e-3)])
