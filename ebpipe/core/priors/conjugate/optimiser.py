"""The maximum of Σ units log p(row | level = design · coefficients, dispersion), for dispersion ≥ 0."""

from typing import NamedTuple

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.errors import require
from ebpipe.core.fitting.newton import Local, ascend, inverse
from ebpipe.core.predictor.covariates import WEAK_PRIOR_SD
from ebpipe.core.priors.conjugate.table import Table, Totals

SCANNED_ROWS = 1000  # a longer table starts from the fit to a sixteenth of its rows


class Optimum(NamedTuple):
    coefficients: Array
    dispersion: float
    totals: Totals
    converged: bool = False


class Profile(NamedTuple):
    """For each of several dispersions, the best coefficients."""

    value: Array
    coefficients: Array
    information: Array


def maximise(table: Table, *, penalised: bool = False, flat: bool = False) -> Optimum:
    """The maximum for a table of one segment.

    `penalised` adds a weak prior that keeps the coefficients finite. `flat` holds the dispersion at 0.
    """
    coefficients, dispersion = (alike(table), 0.0) if flat else _start(table)
    here = _totals(table, coefficients[None], np.array([dispersion]), penalised)
    require(
        np.isfinite(here.information).all() and np.isfinite(here.value).all(),
        "The values span too many orders of magnitude to fit. Look for a placeholder among them.",
    )

    def local(at: Optimum) -> Local:
        scale = total_variance(table, at.totals, at.dispersion)
        step, gain = _newton_step(at.totals, at.dispersion, scale, flat)
        step /= max(1, np.abs(step[:-1]).max() / table.marginal.link.stride, abs(step[-1]) / 3)
        is_finite = np.isfinite(at.totals.information).all()
        return Local(at.totals.value.item() if is_finite else -np.inf, step, gain, at.totals.rounding.item())

    def advance(at: Optimum, step: Array) -> Optimum:
        scale = total_variance(table, at.totals, at.dispersion)
        moved = at.coefficients + step[:-1], max(at.dispersion + scale * np.expm1(step[-1]), 0.0)
        return Optimum(*moved, _totals(table, moved[0][None], np.array([moved[1]]), penalised))

    tolerance = 1e-2 if penalised else 1e-11 * len(table)
    with np.errstate(all="ignore"):  # a trial step may overflow; its value then rules it out
        found, converged = ascend(Optimum(coefficients, dispersion, here), local, advance, tolerance)
    return found._replace(converged=converged)


def total_variance(table: Table, totals: Totals, dispersion: float) -> float:
    """Dispersion plus noise, for the rows that matter here. The likelihood is near quadratic in its log."""
    typical = dispersion + table.marginal.noise
    return (
        min(typical, totals.sensitivity[0] / totals.sensitivity_squared[0]) if totals.sensitivity else typical
    )


def profile(table: Table, start: Array, dispersions: Array, steps: int, *, penalised: bool) -> Profile:
    """Maximise over the coefficients at each dispersion. Copies of a short table are worked on together."""
    parts = []
    for some in np.array_split(
        dispersions, min(len(dispersions), 1 + len(dispersions) * len(table) // 50_000)
    ):
        rows = np.tile(np.arange(len(table)), len(some))
        copies = table.take(rows, np.full(len(some), len(table))) if len(some) > 1 else table
        coefficients = np.tile(start, (len(some), 1))
        for _ in range(steps):
            here = _totals(copies, coefficients, some, penalised)
            gradient, information = here.gradient[:, :-1], here.information[:, :-1, :-1]
            step = np.matvec(inverse(information), gradient)
            share = 1 / np.maximum(1, np.abs(step).max(axis=1) / (table.marginal.link.stride / 2))
            coefficients += step * share[:, None]
            gain = np.vecdot(step, gradient) * share * (1 - share / 2)
            if gain.max() < 0.02:
                break
        parts.append((np.nan_to_num(here.value + gain, nan=-np.inf), coefficients, information))
    return Profile(*map(np.concatenate, zip(*parts, strict=True)))


def _start(table: Table) -> tuple[Array, float]:
    """With unequal rows the likelihood can have several peaks, so the dispersion's whole range is scanned."""
    if len(table) > max(SCANNED_ROWS, 160 * table.width):
        return maximise(table.take(np.arange(0, len(table), 16)), penalised=True)[:2]
    low, high = table.marginal.reach
    dispersions = np.append(0, np.geomspace(low, high, int(np.clip(np.log(high / low), 4, 60))))
    scan = profile(table, alike(table), dispersions, 8, penalised=True)
    best = scan.value.argmax()
    return scan.coefficients[best], dispersions[best]


def alike(table: Table) -> Array:
    """The coefficients if all units were alike."""
    return np.append(table.marginal.start, np.zeros(table.width - 1))


def _totals(table: Table, coefficients: Array, dispersion: Array, penalised: bool) -> Totals:
    totals = table.totals(coefficients, dispersion)
    if penalised and table.marginal.link.name != "identity":
        away = coefficients - alike(table)
        totals.value[:] -= np.vecdot(away, away) / (2 * WEAK_PRIOR_SD**2)
        totals.gradient[:, :-1] -= away / WEAK_PRIOR_SD**2
        totals.information[:, :-1, :-1] += np.eye(table.width) / WEAK_PRIOR_SD**2
    return totals


def _newton_step(here: Totals, dispersion: float, scale: float, flat: bool) -> tuple[Array, float]:
    """The step, with the dispersion's in log(total variance), and the gain that it promises."""
    stretch = np.append(np.ones(here.gradient.shape[1] - 1), scale)
    gradient, information = here.gradient[0] * stretch, here.information[0] * stretch * stretch[:, None]
    information[-1, -1] -= gradient[-1]
    step = inverse(information) @ gradient
    floor = np.log1p(-dispersion / scale) if dispersion < scale else -np.inf
    if flat or step[-1] < floor or (dispersion == 0 and gradient[-1] <= 0):
        # Stop at the boundary, and let the coefficients do their best there.
        step[:-1] = inverse(information[:-1, :-1]) @ (gradient[:-1] - information[:-1, -1] * floor)
        step[-1] = floor
        gain = abs(step @ gradient) / 2
        step[-1] *= 1 + 1e-9  # so that rounding cannot leave it just short
        return step, gain
    return step, step @ gradient / 2
