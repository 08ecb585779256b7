"""Segments' parameters as draws from one normal distribution, whose centre and spread are learned.

Each round replaces every segment's likelihood by a quadratic, and solves the linear mixed model that
results (Breslow and Clayton 1993). A segment's parameters are its coefficients, then
u = log(1 + dispersion / noise), which may go below 0 here so that the boundary adds no bias.
"""

from typing import NamedTuple

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.conjugate.marginal import Table, Totals
from ebpipe.core.conjugate.optimiser import alike, inverse

LEARNING_ROUNDS = 24  # after these the variances are held, so that the segments can settle
MOST_ROUNDS = 60
# In posterior standard deviations:
STALE = 0.3  # a segment's quadratic is worked out afresh once it has moved this far
SETTLED = 0.03  # the rounds end when no step is longer


class Pooling(NamedTuple):
    """Each segment's posterior."""

    estimates: Array
    covariance: Array
    leaning: Array  # for each segment and parameter, the weight on the common value
    differs: Array  # for each parameter, whether there is evidence that segments differ in it
    settled: Array


class Quadratics(NamedTuple):
    """Each segment's log-likelihood, near `at`."""

    at: Array
    score: Array
    information: Array


class Anchor(NamedTuple):
    """A normal prior on the centre."""

    mean: Array
    precision: Array


class Residuals(NamedTuple):
    """Segments' departures from the centre, with their own parameters integrated out."""

    centre: Array
    centre_covariance: Array
    precision: Array
    pull: Array  # precision × departure


def pool(table: Table, *, flat: bool) -> Pooling:
    """`flat` says that the dispersion has no effect on the data."""
    marginal, segments, size = table.marginal, len(table.bounds) - 1, table.width + 1
    ceiling = np.log1p(marginal.reach[1] / marginal.noise)
    start = np.append(alike(table), 0 if flat else min(1, ceiling))
    # A weak prior holds the centre where the data do not, as when every segment has a single row.
    firmness = np.append(np.full(table.width, (2 * marginal.stride) ** -2), (3 + ceiling / 2) ** -2)
    widest = np.append(np.full(table.width, (2 * marginal.stride) ** 2), (1 + ceiling / 2) ** 2)
    anchor = Anchor(start, np.diag(firmness))

    estimates, covariance = np.tile(start, (segments, 1)), np.zeros((segments, size, size))
    at, sd, last = estimates.copy(), np.zeros_like(estimates), np.zeros_like(estimates)
    spread, pace = np.zeros(size), np.ones_like(estimates)
    totals = _totals(table, at)
    for turn in range(MOST_ROUNDS):
        feasible = np.column_stack([estimates[:, :-1], np.maximum(estimates[:, -1], 0)])
        _refresh(table, totals, at, feasible, (np.abs(feasible - at) > STALE * sd).any(axis=1))
        quadratics = _quadratics(table, at, totals, covariance)
        if turn < LEARNING_ROUNDS:
            better = spread
            for _ in range(3 if turn < 2 else 1):
                better = np.minimum(_better_spread(_residuals(quadratics, better, anchor), better), widest)
            spread = better if turn < LEARNING_ROUNDS / 3 else (spread + better) / 2
            own, differs = _own_spreads(_residuals(quadratics, spread, anchor), spread)
            own = np.minimum(own, widest)
        residuals = _residuals(quadratics, own, anchor)
        kept = np.eye(size) - own[:, :, None] * residuals.precision
        covariance = kept * own[:, None, :] + kept @ residuals.centre_covariance @ kept.mT
        target = residuals.centre + own * residuals.pull
        # A variance's quadratic is truer in the variance itself than in its logarithm.
        change = np.log1p(np.maximum(target[:, -1] - at[:, -1], -0.9))
        inside = (at[:, -1] > 0) | (target[:, -1] > 0)
        target[inside, -1] = np.minimum(at[:, -1] + change, ceiling)[inside]
        step, sd = target - estimates, np.sqrt(np.abs(_diagonal(covariance)))
        settled = (np.abs(step) <= SETTLED * sd).all(axis=1)
        if settled.all():
            break
        # A parameter that overshoots slows down.
        pace, last = np.where(step * last < -0.3 * last**2, pace / 2, np.minimum(pace * 1.3, 1)), step
        longest = np.abs(step[:, :-1]).max(axis=1, keepdims=True) / (marginal.stride / 2)
        estimates = estimates + step * pace / np.maximum(longest, 1)
    near = (np.abs(step) <= sd / 2).all(axis=1)
    return Pooling(estimates + step * settled[:, None], covariance, _diagonal(kept).clip(0, 1), differs, near)


def _refresh(table: Table, totals: Totals, at: Array, wanted: Array, stale: Array) -> None:
    """Move the stale segments' `at` and `totals` to the wanted parameters, in place."""
    if stale.any():
        at[stale], lengths = wanted[stale], np.diff(table.bounds)
        part = table if stale.all() else table.take(np.flatnonzero(stale.repeat(lengths)), lengths[stale])
        for old, new in zip(totals, _totals(part, at[stale]), strict=True):
            old[stale] = new


def _totals(table: Table, at: Array) -> Totals:
    return table.totals(at[:, :-1], table.marginal.noise * np.expm1(at[:, -1]), constants=False)


def _quadratics(table: Table, at: Array, totals: Totals, covariance: Array) -> Quadratics:
    score, information = totals.gradient.copy(), totals.information.copy()
    information[:, -1, :] = information[:, :, -1] = 0
    if table.marginal.link == "logit":  # the one likelihood here that is not concave in its level
        values, vectors = np.linalg.eigh(information[:, :-1, :-1])
        information[:, :-1, :-1] = (vectors * np.abs(values)[:, None, :]) @ vectors.mT

    # A small segment's observed information on the dispersion is too noisy to use, save to set the scale.
    scale = table.marginal.noise * np.exp(at[:, -1])
    rough = totals.sensitivity_squared / 2 * scale**2
    if rough.any():
        rows = np.divide(
            totals.sensitivity**2, totals.sensitivity_squared, out=np.ones(len(at)), where=rough > 0
        )
        share = np.divide(rows, rough, out=np.zeros(len(at)), where=rough > 0) / rows[rough > 0].sum()
        observed = totals.information[:, -1, -1] + np.minimum(score[:, -1], 0) * -2 / scale
        calibration = np.clip(share @ (observed * scale**2), 0.1, 2)
        # Fitting a segment's own coefficients uses up some of its rows, as in REML.
        used = np.einsum("sij,sij->s", covariance[:, :-1, :-1], information[:, :-1, :-1])
        used = np.clip(used, 0, np.minimum(rows, table.width))
        score[:, -1] = (score[:, -1] + used * totals.sensitivity / rows / 2) * scale
        information[:, -1, -1] = calibration * rough * np.maximum(1 - used / rows, 0.05)
    return Quadratics(at, score, information)


def _residuals(quadratics: Quadratics, spread: Array, anchor: Anchor) -> Residuals:
    at, score, information = quadratics
    if at.shape[1] == 2:  # the matrices are diagonal, and a general inverse would take most of the time
        damping = np.eye(2) / (1 + _diagonal(information) * spread)[:, None, :]
    else:
        damping = np.linalg.inv(np.eye(at.shape[1]) + information * spread[..., None, :])
    precision = damping @ information
    middle = np.median(at, axis=0)
    pull = np.matvec(damping, score) + np.matvec(precision, at - middle)
    centre_covariance = inverse(precision.sum(axis=0) + anchor.precision)
    shift = centre_covariance @ (pull.sum(axis=0) + anchor.precision @ (anchor.mean - middle))
    return Residuals(middle + shift, centre_covariance, precision, pull - precision @ shift)


def _better_spread(residuals: Residuals, spread: Array) -> Array:
    """One step of Fisher scoring on the restricted likelihood of the variances, none of them negative."""
    from scipy import optimize  # here, as a fit with no segments would spend longer importing it than fitting

    precision = residuals.precision
    restricted = precision - precision @ residuals.centre_covariance @ precision
    score = (residuals.pull**2 - _diagonal(restricted)).sum(axis=0)
    information = (precision * restricted).sum(axis=0)
    live = np.diag(information) > 1e-9 * (_diagonal(precision) ** 2).sum(axis=0)
    size = np.sqrt(np.diag(information)[live])
    better = np.zeros(len(spread))
    if live.any():
        values, vectors = np.linalg.eigh(information[live][:, live] / size / size[:, None])
        roots = np.sqrt(np.maximum(values, 1e-3))
        target = roots * (vectors.T @ (spread[live] * size)) + vectors.T @ (score[live] / size) / roots
        better[live] = optimize.nnls(roots[:, None] * vectors.T, target)[0] / size
    return better


def _own_spreads(residuals: Residuals, spread: Array) -> tuple[Array, Array]:
    """The variances for each segment, and which parameters differ beyond chance.

    A slope that shows no sign of differing is shared. A segment far outside the others gets a variance
    that fits it, so that a crowd of like segments cannot drag it in.
    """
    precision, squares = _diagonal(residuals.precision), residuals.pull**2
    without = 1 / np.maximum(1 - spread * precision, 1e-9)  # undoes each parameter's own variance
    excess = (squares * without**2 - precision * without).sum(axis=0)
    chance = np.sqrt(2 * ((precision * without) ** 2).sum(axis=0))
    differs = excess > (0.5 + np.sqrt(2 * np.log(len(spread)))) * chance
    spread = spread * np.concatenate([[True], differs[1:-1], [True]])

    known = np.where(precision > 0, precision, np.inf)
    far = (1 + np.sqrt(2 * np.log(precision.size))) ** 2
    extra = np.maximum(squares / known - far, 0) / known
    return spread + extra, differs | extra.any(axis=0)


def _diagonal(matrices: Array) -> Array:
    return np.diagonal(matrices, axis1=-2, axis2=-1)
