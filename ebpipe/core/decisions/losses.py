"""The Bayes action: the one with the least expected loss under the posterior."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.errors import require, unknown
from ebpipe.core.mixture import Mixture
from ebpipe.core.quantiles import quantile

# A piece costs constant + slope × θ where above < θ ≤ up_to, and nothing elsewhere.
Piece: TypeAlias = Mapping[str, float]
Cost: TypeAlias = float | Piece | Sequence[Piece]
Loss: TypeAlias = Literal["squared", "absolute"] | Mapping[str, Cost]

PIECE_DEFAULTS = {"constant": 0.0, "slope": 0.0, "above": -math.inf, "up_to": math.inf}


def decide(posterior: Mixture, loss: Loss) -> Columns:
    """Each row's `action` and its `expected_loss`.

    Parameters
    ----------
    posterior
        A distribution for each row.
    loss
        `"squared"`; `"absolute"`; `{"under": k1, "over": k2}`, the cost of each unit by which an estimate
        is too low or too high; or named actions, each with a fixed cost, a piece, or a list of pieces
        that add up. Of actions that tie, the first is taken.

    Examples
    --------
    >>> from ebpipe.core.families import Gammas
    >>> rate = Mixture.of(Gammas, shape=2, rate=1)
    >>> decide(rate, {"under": 3, "over": 1})["action"].round(5)
    array([2.69263])
    >>> decide(rate, {"audit": 50, "pass": {"above": 3, "constant": 400}})["action"]
    array(['audit'], dtype=object)
    """
    check_loss(loss)
    action = posterior.mean
    if costs := _linear_costs(loss):
        action = np.where(np.isnan(action), np.nan, quantile(posterior, costs[0] / sum(costs)))
    elif not isinstance(loss, str):
        return cheapest({name: _expected_cost(posterior, cost) for name, cost in loss.items()})
    return {"action": action, "expected_loss": expected_loss(posterior, action, loss)}


def expected_loss(posterior: Mixture, action: Array, loss: Loss) -> Array:
    """The expected loss of any action for each row, be it the best one or not."""
    if loss == "squared":
        return posterior.moments[1] + (posterior.mean - action) ** 2
    if costs := _linear_costs(loss):
        too_high = action * posterior.cdf(action) - posterior.mean_below(action)
        too_low = posterior.mean - action + too_high
        return np.maximum(costs[0] * too_low + costs[1] * too_high, 0)
    assert not isinstance(loss, str)
    for name in set(action) - loss.keys():
        raise unknown("action", str(name), loss)
    return np.select([action == name for name in loss], [_expected_cost(posterior, c) for c in loss.values()])


def cheapest(expected_losses: Mapping[str, Array]) -> Columns:
    """For each row, the named action with the least expected loss. A row with no posterior gets none."""
    losses = np.array(np.broadcast_arrays(*expected_losses.values()))
    least = losses.min(axis=0)
    names = np.array([*expected_losses, None], dtype=object)
    return {"action": names[np.where(np.isnan(least), -1, losses.argmin(axis=0))], "expected_loss": least}


def check_loss(loss: Loss) -> None:
    """Raise `InputError` unless `decide` can use this loss."""
    if isinstance(loss, str):
        if loss not in ("squared", "absolute"):
            raise unknown("loss", loss, ("squared", "absolute"))
    elif costs := _linear_costs(loss):
        require(
            all(0 < cost < math.inf for cost in costs) and 0 < costs[0] / sum(costs) < 1,
            "The costs `under` and `over` must be positive and finite, and within a factor of 1e15.",
        )
    else:
        require(
            len(loss) >= 2 and not all(isinstance(cost, int | float) for cost in loss.values()),
            "A loss is 'squared', 'absolute', {under = 3, over = 1}, or two or more actions of which one "
            "depends on θ, as in {audit = 50, pass = {above = 0.1, constant = 400}}.",
        )
        for action, cost in loss.items():
            for piece in _pieces(cost):
                _check_piece(action, piece)


def _check_piece(action: str, piece: Piece) -> None:
    for key in sorted(piece.keys() - PIECE_DEFAULTS.keys()):
        raise unknown(f"key in the loss of '{action}':", key, PIECE_DEFAULTS)
    require(piece["above"] < piece["up_to"], f"In the loss of '{action}', `above` must be less than `up_to`.")
    require(math.isfinite(piece["constant"] + piece["slope"]), f"The loss of '{action}' must be finite.")


def _linear_costs(loss: str | Mapping[str, Any]) -> tuple[float, float] | None:
    if isinstance(loss, str):
        return (1, 1) if loss == "absolute" else None
    is_linear = loss.keys() == {"under", "over"} and all(isinstance(k, int | float) for k in loss.values())
    return (loss["under"], loss["over"]) if is_linear else None


def _pieces(cost: Cost) -> list[Piece]:
    if isinstance(cost, int | float):
        cost = {"constant": cost}
    return [{**PIECE_DEFAULTS, **piece} for piece in ([cost] if isinstance(cost, Mapping) else cost)]


def _expected_cost(posterior: Mixture, cost: Cost) -> Array:
    total = 0 * posterior.mean  # NaN where a row has no posterior
    for piece in _pieces(cost):
        low, high = piece["above"], piece["up_to"]
        if piece["constant"]:
            total = total + piece["constant"] * _probability(posterior, low, high)
        if piece["slope"]:
            through = posterior.mean if high == math.inf else posterior.mean_below(high)
            total = total + piece["slope"] * (
                through - (0 if low == -math.inf else posterior.mean_below(low))
            )
    return total


def _probability(posterior: Mixture, low: float, high: float) -> Array | float:
    """P(low < θ ≤ high). A tail is taken whole, so that a rare, dear outcome keeps its digits."""
    if high == math.inf:
        return 1.0 if low == -math.inf else posterior.sf(low)
    return posterior.cdf(high) - (0 if low == -math.inf else posterior.cdf(low))
