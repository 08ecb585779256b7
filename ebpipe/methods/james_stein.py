"""James-Stein shrinkage: every estimate moves the same share of the way to a target."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array
from ebpipe.core.checks import frequencies
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Parameter, Status
from ebpipe.core.likelihoods import Binomial, Normal, likelihood_of


def james_stein(
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    *,
    z: ArrayLike | None = None,
    successes: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    target: float | None = None,
    variant: Literal["positive_part", "plain", "maximum_likelihood"] = "positive_part",
    limit: float | None = None,
    arcsine: bool = False,
) -> Fit:
    """Estimate θ by x - B (x - target), with B = (N - 2) / Σ ((x - target) / se)².

    Parameters
    ----------
    estimate, se, z, successes, trials
        Normal or binomial observations. Proportions take their variance from the pooled proportion.
    frequency
        How many units each row stands for.
    target
        The point to shrink toward. By default the grand mean, weighted by precision, with N - 3.
    variant
        "positive_part" keeps B at most 1 and "plain" does not. "maximum_likelihood" has N for N - 2.
    limit
        Limited translation: no estimate moves by more than this many standard errors.
    arcsine
        Shrink proportions on the scale where their variance is constant.

    Returns
    -------
    Fit
        The column `post_mean`. The parameter `risk` is Stein's unbiased estimate of the total squared
        error, in squared standard errors; the raw estimates' is `raw_risk`, which is N.

    References
    ----------
    Efron and Hastie (2016), Computer Age Statistical Inference, chapter 7.

    Examples
    --------
    >>> james_stein(z=[2, -1, 1, 2], target=0).columns["post_mean"]
    array([ 1.6, -0.8,  0.8,  1.6])
    """
    data = likelihood_of({"estimate": estimate, "se": se, "z": z, "successes": successes, "trials": trials})
    units = frequencies(frequency, len(data))
    require(variant in ("positive_part", "plain", "maximum_likelihood"), f"Unknown variant '{variant}'.")
    require(limit is None or limit >= 0, "limit must be 0 or more.")
    require(target is None or np.isfinite(target), "target must be finite.")
    if isinstance(data, Binomial):
        require(target is None or 0 <= target <= 1, "For proportions, target must lie in [0, 1].")
        seen = data.trials > 0
        require(units[seen].any(), "No row has any trials.")
        measured = _as_normal(data.take(seen), units[seen], arcsine)
        centre = np.arcsin(np.sqrt(target)) if arcsine and target is not None else target
        units = units[seen]
    else:
        assert isinstance(data, Normal)
        require(not arcsine, "arcsine is for successes and trials.")
        measured, centre = data, target

    shrunk, values = _shrink(measured, units, centre, variant, limit)
    if isinstance(data, Binomial):
        proportions = np.full(len(data), values["prior_mean"])  # a row with no trials gets the target
        proportions[seen] = shrunk
        shrunk = _as_proportion(proportions, arcsine)
        values["prior_mean"] = _as_proportion(np.array(values["prior_mean"]), arcsine).item()

    status: Status = "ok"
    note = None
    if values["shrinkage"] == 0:
        status, note = "not_identified", "Too few units to shrink: the estimates are the raw ones."
    elif values["shrinkage"] >= 1:
        status, note = "boundary", "The estimates vary no more than their noise."
    elif measured.se.max() > 1.01 * measured.se.min():
        better = "beta_binomial" if isinstance(data, Binomial) else "normal"
        note = f"Rows differ in precision yet all shrink by one share. {better} shrinks noisy rows more."
    parameters = {name: Parameter(float(value)) for name, value in values.items()}
    return Fit(parameters, columns={"post_mean": shrunk}, status=status, note=note)


def _shrink(
    data: Normal, units: Array, target: float | None, variant: str, limit: float | None
) -> tuple[Array, dict[str, float]]:
    n = units.sum()
    leverage: Array | float = 0.0
    spent = 2 if target is not None else 3
    if target is None:
        precision = (data.se.min() / data.se) ** 2
        leverage = precision / (units @ precision)
        origin = data.estimate[units.argmax()]  # so that a constant column has exactly its own mean
        target = origin + (units * leverage) @ (data.estimate - origin)
    with np.errstate(over="ignore"):
        residual = (data.estimate - target) / data.se
        squares = residual**2
        total = units @ np.minimum(squares, np.finfo(float).max)
    require(np.isfinite(total) and squares.max() < np.inf, "Estimates are too many standard errors apart.")

    numerator = n if variant == "maximum_likelihood" else max(n - spent, 0)
    capped = total == 0 or (variant != "plain" and numerator > total)
    share = float(numerator > 0) if capped else numerator / total
    move = share * residual
    slope = share * (1 - leverage - (0 if capped else 2 * (squares / total)))  # of each move, in its own x
    if limit is not None:
        slope = np.where(np.abs(move) < limit, slope, 0)
        move = np.clip(move, -limit, limit)
    risk = n + units @ (move**2 - 2 * slope)
    values = {"prior_mean": target, "shrinkage": share, "risk": risk, "raw_risk": n}
    return data.estimate - move * data.se, values


def _as_normal(data: Binomial, units: Array, arcsine: bool) -> Normal:
    if arcsine:
        return Normal(np.arcsin(np.sqrt(data.raw)), 0.5 / np.sqrt(data.trials))
    pooled = (units @ data.successes) / (units @ data.trials)
    variance = pooled * (1 - pooled) or 0.5 / (units @ data.trials)  # half an event, where none was seen
    return Normal(data.raw, np.sqrt(variance / data.trials))


def _as_proportion(values: Array, arcsine: bool) -> Array:
    return np.sin(np.clip(values, 0, np.pi / 2)) ** 2 if arcsine else np.clip(values, 0, 1)
