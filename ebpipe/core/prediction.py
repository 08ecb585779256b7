"""How well a belief about θ predicts an observation."""

import numpy as np

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import Mixture, log_marginal


def replicates(belief: Mixture, data: Likelihood, draws: int, rng: np.random.Generator) -> Likelihood:
    """Observations like these, as (draws, rows). A component stands for the conjugate one of its moments."""
    weights, mean, variance, _ = np.broadcast_arrays(belief.weights, *belief.components.moments(), data.raw)
    row, chosen = np.arange(len(data)), np.zeros((draws, len(data)), int)
    if belief.size > 1:  # row i's cumulative weights run from i to i + 1, so one search serves them all
        edges = np.nan_to_num(weights, nan=1 / belief.size).T.cumsum()
        found = edges.searchsorted(row[:, None] + rng.random((len(data), draws))).T
        chosen = np.clip(found - row * belief.size, 0, belief.size - 1)
    return data.simulate(
        data.matched(np.nan_to_num(mean[chosen, row]), np.nan_to_num(variance[chosen, row])), rng
    )


def judge(belief: Mixture, data: Likelihood, level: float, draws: int, rng: np.random.Generator) -> Columns:
    """Each new observation's predictive log density, and whether its predictive interval covers it.

    The interval is that of simulated observations. One that ties with its edge is covered in part, so a
    right model covers `level` exactly, for counts too and for any number of draws.
    """
    simulated: Array = replicates(belief, data, draws, rng).raw
    lowest, highest = (simulated < data.raw).sum(axis=0), (simulated <= data.raw).sum(axis=0) + 1
    tail = (1 - level) / 2 * (draws + 1)
    inside = np.minimum(highest, draws + 1 - tail) - np.maximum(lowest, tail)
    if not data.is_discrete:
        belief = Mixture(belief.weights, data.matched(*belief.components.moments()))
    return {
        "log_likelihood": log_marginal(belief, data),
        "coverage": np.maximum(inside, 0) / (highest - lowest),
    }
