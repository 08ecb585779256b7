"""The one solver for mixture weights: maximise Σ frequency log(weights · L) over the simplex.

It takes constrained Newton steps on a small, changing set of components (Wang 2007). A large table is
first solved in bins, which then lend their curvature to the steps. The gradient, the log-likelihood and
the certificate always come from the exact rows and from all components.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.families import Family
from ebpipe.core.fitting.evidence import Evidence
from ebpipe.core.fitting.newton_step import candidates, newton_step
from ebpipe.core.fitting.sample import Sample

CERTIFIED_GAP = 1e-6
POLISHED_GAP = 1e-9  # the aim where a step is cheap, so that the answer hardly depends on the path to it
STEP_LENGTHS = (1, 0.9, *(0.5**k for k in range(1, 20)))
MOST_CANDIDATES = 300
MOST_STEPS = 300
MOST_BINNED_STEPS = 20  # after these the curvature is exact too


@dataclass(frozen=True)
class Solution:
    """`optimality_gap` is max over components of mean(L / f) - 1, with pseudo-counts as further rows.

    No weights give a mean log-likelihood higher by more than that. `log_likelihood` has no penalty in it.
    """

    weights: Array
    log_likelihood: float
    optimality_gap: float
    converged: bool


def solve_weights(components: Family, sample: Sample, pseudo_counts: Array | None = None) -> Solution:
    """The weights of greatest marginal likelihood, plus Σ pseudo_counts log weights.

    >>> from ebpipe.core.families import Atoms
    >>> from ebpipe.core.likelihoods import Normal
    >>> solve_weights(Atoms(np.array([[0.0], [20.0]])), Sample.of(Normal.of([0, 1, -1, 20]))).weights
    array([0.75, 0.25])
    """
    if sample.place:
        return maximise(Evidence.of_table(*sample.table(components)), pseudo_counts)
    bins = sample.sorted
    exact = Evidence.of(components, bins.data, bins.units)
    if len(bins.units) < max(2 * len(bins.totals), 2000):
        return maximise(exact, pseudo_counts)
    binned = Evidence.of(components, bins.means, bins.totals)
    start = maximise(binned, pseudo_counts, aim=1e-4).weights
    if bins.fine:
        fine = Evidence.of(components, *bins.fine)
        start = maximise(fine, pseudo_counts, start, binned, enough=CERTIFIED_GAP / 10).weights
    return maximise(exact, pseudo_counts, start, binned)


class _Point(NamedTuple):
    weights: Array
    log_likelihood: float
    objective: float
    gradient: Array  # for a unit, so 1 at the optimum on each component in use
    gap: float


def maximise(
    evidence: Evidence,
    pseudo_counts: Array | None = None,
    start: Array | None = None,
    binned: Evidence | None = None,
    *,
    aim: float = POLISHED_GAP,
    enough: float = CERTIFIED_GAP,
) -> Solution:
    """`solve_weights` on any evidence. `binned` is a cheap likeness of it, for the curvature.

    It stops at a gap of `aim`, or of `enough` where the evidence is too large to keep.
    """
    counts = np.zeros(evidence.size) if pseudo_counts is None else np.asarray(pseudo_counts, dtype=float)
    total, held = evidence.total + counts.sum(), np.flatnonzero(counts)
    pseudo, held_counts = counts / total, counts[held]

    def visit(weights: Array) -> _Point:
        log_likelihood, gradient = evidence.sweep(weights)
        objective = log_likelihood
        if len(held):
            objective += float(held_counts @ np.log(weights[held]))
            gradient[held] += held_counts / weights[held]
        gradient /= total
        return _Point(weights, log_likelihood, objective, gradient, gradient.max() - 1)

    def search(point: _Point, target: Array) -> _Point | None:
        """Shorten the step until it gains, and leaves no row stranded: that takes many steps to undo."""
        rounding = 1e-13 * (abs(point.objective) + total)
        for length in STEP_LENGTHS:
            trial = visit(target if length == 1 else point.weights + length * (target - point.weights))
            if trial.objective >= point.objective - rounding and trial.gap <= max(2 * point.gap, 10):
                return trial
        return None

    weights = evidence.cover() * evidence.total / total + pseudo if start is None else start / np.sum(start)
    weights = np.maximum(weights, pseudo)
    point = visit(weights / weights.sum())
    if start is not None and point.gap > 100:
        point = visit(0.9 * point.weights + 0.1 * evidence.cover())
    for step in range(MOST_STEPS):
        if point.gap <= (aim if evidence.is_kept else max(aim, enough)):
            break
        source = binned if binned and step < MOST_BINNED_STEPS else evidence
        chosen = candidates(point.weights, point.gradient)
        if not evidence.is_kept and source is binned:  # a sweep is dear, so let the step weigh many more
            likely = np.argsort(-point.gradient)[:MOST_CANDIDATES]
            chosen = np.union1d(chosen, likely[point.gradient[likely] > 0.9])
        hessian = source.curvature(point.weights, chosen) / total
        better = search(point, newton_step(hessian, point.gradient, point.weights, pseudo, chosen))
        if point.gap <= CERTIFIED_GAP and not (better and better.gap < point.gap):
            break
        if not better and source is evidence:
            break
        point, binned = (better, binned) if better else (point, None)
    gap = max(float(point.gap), 0.0)
    return Solution(point.weights, point.log_likelihood, gap, gap <= CERTIFIED_GAP)
