"""The predictor's posterior for a given shape, by Fisher scoring and Laplace's method.

It maximises Σ log ∫ p(row | θ) dG_row(θ) + log prior(coefficients, effects), where G_row is the shape at the
row's place. All that it asks of a shape and a likelihood is that log marginal, whose derivatives it takes by
differences.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from ebpipe.core.arrays import Array, Columns, Rows, map_blocks, weighted_quantile
from ebpipe.core.families import Move
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Effect, Effects, Linear, Place, Predictor, spikes
from ebpipe.core.predictor.covariates import WEAK_PRIOR_SD
from ebpipe.core.predictor.effects import Estimate, Layout, solve
from ebpipe.core.predictor.trend import Trend

SLOPE_STEP, CURVATURE_STEP = 1e-4, 0.03
LARGEST_LOG_SD = 1.5  # of the segments' log scales and log odds
MOST_ROUNDS = 30
SETTLED = 0.2  # a change in posterior sds, as a root mean square
STRATA, STRATUM_UNITS = 6, 300
CURVATURE_ROWS = 10_000

# For the shift, the log stretch or the spike's log odds: a natural length, the information that a conjugate
# shape would give each row, and the scale of the hyperpriors.
DIRECTIONS = ("shift", "log_stretch", "spike_odds")
Direction = tuple[Array | float, Array, float]


@dataclass(frozen=True)
class Terms:
    """The predictor's columns, for the rows of a sample."""

    names: list[str]
    trend: Trend | None
    centre: Array
    to_raw: Array  # from the coefficients of `location` to those of `Predictor.design`
    location: Layout
    scale: Layout
    spike: Layout

    @classmethod
    def of(cls, sample: Sample, bounds: Array, trend: Trend | None, trust: float) -> Self:
        design, ones = sample.design, np.ones((1, len(sample)))
        names = design.terms.tolist() if design else []
        centre, back = (
            (design.centre, np.diag(1 / design.span)) if design else (np.zeros(0), np.zeros((0, 0)))
        )
        bends, directions = ones[:0], np.zeros((0, 0))
        if trend:
            basis = trend.basis(sample.data.log_precision)
            middle = np.average(basis, axis=1, weights=sample.frequency)
            basis -= middle[:, None]
            directions = trend.directions(basis * sample.units @ basis.T / sample.size)
            bends, centre = directions.T @ basis, np.append(centre, middle)
        weak = WEAK_PRIOR_SD**-2 * sample.data.is_discrete
        fixed = design.matrix.T if design else ones
        return cls(
            names,
            trend,
            centre,
            linalg.block_diag([[1.0]], back, directions),
            Layout(
                np.vstack([fixed, bends]),
                np.append(0, np.full(len(names), weak)),
                bounds,
                2 * sample.data.link.stride,
                trust,
            ),
            Layout(np.vstack([ones, bends]), np.ones(1), bounds, LARGEST_LOG_SD, trust),
            Layout(ones, np.ones(1), bounds, LARGEST_LOG_SD),
        )

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return self.location, self.scale, self.spike


class State(NamedTuple):
    """Estimates of the location, the log scale and the spike's log odds, about a pivot."""

    estimates: tuple[Estimate, ...]
    move: Move
    rounds: int = 0  # that the last search took
    settled: bool = False

    @classmethod
    def start(cls, terms: Terms, move: Move) -> "State":
        def nothing(layout: Layout) -> Estimate:
            size, effects = len(layout.matrix), np.zeros(len(layout.bounds) - 1)
            return Estimate(
                np.zeros(size),
                np.zeros((size, size)),
                effects,
                effects,
                np.zeros((size, len(effects))),
                effects,
                0.0,
            )

        return cls(tuple(map(nothing, terms.layouts)), move)

    def place(self, terms: Terms) -> Place:
        shift, log_stretch, odds = (
            e.values(layout) for e, layout in zip(self.estimates, terms.layouts, strict=True)
        )
        return Place(
            self.move._replace(shift=shift, stretch=np.exp(log_stretch)), 0.0, odds if odds.any() else 0.0
        )

    def variance(self, terms: Terms) -> Array:
        """Of each row's shift, less what the shape's own level shares."""
        location, sizes = self.estimates[0], np.diff(terms.location.bounds)
        apart = terms.location.matrix - location.anchors.repeat(sizes, axis=1)
        return np.einsum("ij,ij->j", location.covariance @ apart, apart) + location.variances.repeat(sizes)

    def with_like_scales(self) -> "State":
        """Segments' scales, drawn in by a factor of up to e."""
        location, scale, odds = self.estimates
        drawn_in = scale._replace(effects=scale.effects - np.clip(scale.effects, -1, 1))
        return self._replace(estimates=(location, drawn_in, odds))

    def centred(self, shape: Mixture, spike: float | None) -> tuple["State", Mixture]:
        """With the intercepts moved into the shape and the pivot."""
        shift, log_stretch, odds = (estimate.coefficients[0] for estimate in self.estimates)
        shape = Place(self.move._replace(shift=shift, stretch=np.exp(log_stretch)), 0.0, odds).of(
            shape, spike
        )
        estimates = tuple(e._replace(coefficients=np.append(0, e.coefficients[1:])) for e in self.estimates)
        return self._replace(
            estimates=estimates, move=self.move._replace(pivot=self.move.pivot + shift)
        ), shape

    def described(self, terms: Terms) -> tuple[Predictor, list[Effects]]:
        """In the stored form, with each segment's effects. The state must be centred."""
        to_scale = np.delete(terms.to_raw, np.s_[1 : 1 + len(terms.names)], axis=1)
        linears, effects = [], []
        for estimate, to_raw in zip(self.estimates, (terms.to_raw, to_scale), strict=False):
            linears.append(Linear(to_raw @ estimate.coefficients, to_raw @ estimate.covariance @ to_raw.T))
            anchors = (np.linalg.pinv(to_raw.T, rcond=1e-300) @ estimate.anchors).T[:, :, None]
            effects.append(map(Effect, estimate.effects.tolist(), estimate.variances.tolist(), anchors))
        move, (location, scale) = self.move, linears
        predictor = Predictor(
            move.link.name,
            float(move.pivot),
            move.keeps_strength,
            terms.names,
            terms.trend,
            terms.centre,
            location.coefficients,
            location,
            scale,
        )
        return predictor, list(map(Effects, *effects, map(Effect, self.estimates[2].effects.tolist())))


def refine(sample: Sample, terms: Terms, shape: Mixture, state: State, rounds: int = MOST_ROUNDS) -> State:
    """Scoring steps from `state`. A shape of one component has its sd's hyperprior applied here."""
    data, units, link = sample.data, sample.units, sample.data.link
    is_spike = spikes(shape.components, sample.spike)[:, 0]
    is_slab = ~shape.components.is_point()[:, 0]
    level, variance = (v[is_slab, 0] for v in shape.components.linked(link))
    share = shape.weights[is_slab, 0] / shape.weights[is_slab].sum()
    middle = share @ level
    spread = share @ (variance + (level - middle) ** 2)
    has_odds = len(terms.spike.bounds) > 2 and 0.02 < float(shape.weights[is_spike].sum()) < 0.998
    some = sample.thinned(CURVATURE_ROWS)

    for turn in range(rounds):
        place = state.place(terms)
        signal = spread * place.move.stretch**2
        precision = 1 / (signal + data.noise(link.inverse(place.move.level(middle))))
        credibility = signal * precision
        placed = replace(sample, place=place, design=None)
        unit = 1 / np.sqrt(units @ precision**2 / (units @ precision))
        directions: list[Direction] = [
            (1 / np.sqrt(precision), precision, unit),
            (1.0, 2 * credibility**2, 1.0),
        ]
        directions += [(1.0, credibility / 4, 1.0)] * has_odds
        # A mixture's log-likelihood has ripples, so its quadratic is trusted only for part of a row's own sd.
        stride = min(link.stride / 2, np.inf if shape.size == 1 else unit / 2)
        pace = min(
            1, (4 if shape.size == 1 else 1) / (turn + 1)
        )  # shorter steps settle what swings to and fro
        estimates, change = list(state.estimates), 0.0
        found_scores = _scores(placed, shape, directions, credibility, some)
        for k, ((_, working, scale), (score, weight)) in enumerate(
            zip(directions, found_scores, strict=True)
        ):
            pull = 0.0
            if k == 0:
                leverage = np.clip(weight * state.variance(terms), 0, 1)
            elif k == 1:  # as in REML, a row that has drawn its location toward itself looks too close to it
                score += credibility * leverage * weight / np.maximum(working, 1e-300) * (shape.size == 1)
                sd = np.sqrt(spread) * np.exp(estimates[1].coefficients[0])
                pull = (1 - 2 * sd**2 / (1 + sd**2) * data.is_discrete) * (shape.size == 1)
            last, layout = estimates[k], terms.layouts[k]
            found = solve(layout, units * weight, units * score, last, scale, pull)
            estimates[k] = _stepped(layout, last, found, stride if k == 0 else 1.0, pace)

            change = max(change, _change(last, estimates[k], scale))
        state = State(tuple(estimates), state.move, turn + 1, change < SETTLED)
        if state.settled:
            break
    return state


def _scores(
    sample: Sample, shape: Mixture, directions: list[Direction], credibility: Array, some: Rows
) -> Iterator[tuple[Array, Array]]:
    """Each row's score in each direction, and its expected information.

    That is the working information, scaled to the curvature of like rows among `some`. Both are divided by
    Pearson's dispersion, so that a shape which fits badly finds no false trend.
    """

    def differences(rows: Rows, steps: list[float]) -> Array:
        """The change in log density for each step in each direction."""
        part = sample.take(rows)
        assert part.place
        places = [part.place]
        for k, (length, _, _) in enumerate(directions):
            own = length[rows] if isinstance(length, np.ndarray) else length
            places += [part.place.nudged(**{DIRECTIONS[k]: step * own}) for step in steps]
        logs = part.log_densities(shape, places)
        return (logs[1:] - logs[0]).reshape(len(directions), len(steps), -1)

    def block(rows: slice) -> Columns:
        return {str(k): change[0] for k, change in enumerate(differences(rows, [SLOPE_STEP]))}

    slopes = map_blocks(block, len(sample), shape.size * (len(directions) + 1)).values()
    bends = differences(some, [-CURVATURE_STEP, CURVATURE_STEP]).sum(axis=1)
    count = int(np.clip(sample.size // STRATUM_UNITS, 1, STRATA))
    edges = weighted_quantile(credibility[some], sample.units[some], np.arange(1, count) / count)
    strata = np.searchsorted(edges * (1 + 1e-9), credibility)
    for (length, working, _), slope, bend in zip(directions, slopes, bends, strict=True):
        score = slope / (SLOPE_STEP * length)
        curvature = -bend / np.broadcast_to((CURVATURE_STEP * length) ** 2, len(sample))[some]
        expected, observed, squares = (
            np.bincount(strata[some], sample.units[some] * values, count) + 1e-300
            for values in (working[some], curvature, score[some] ** 2)
        )
        information = np.maximum(observed, np.clip(squares, expected / 100, expected))
        dispersion = np.maximum(squares / information, 1)
        yield score / dispersion[strata], working * (information / dispersion / expected)[strata]


def _stepped(layout: Layout, last: Estimate, found: Estimate, longest: float, pace: float) -> Estimate:
    step = found.coefficients - last.coefficients
    if np.isfinite(longest):
        pace = min(pace, longest / max(np.abs(step @ layout.matrix).max() / 2, 1e-300))
    effects = last.effects + np.clip(pace * (found.effects - last.effects), -longest, longest)
    return found._replace(coefficients=last.coefficients + pace * step, effects=effects)


def _change(last: Estimate, found: Estimate, unit: float) -> float:
    """In posterior sds, where none counts as less than a small part of a row's own uncertainty."""
    coefficients = (found.coefficients - last.coefficients) ** 2 / (
        np.diag(found.covariance) + (unit / 200) ** 2
    )
    effects = (found.effects - last.effects) ** 2 / (found.variances + (unit / 20) ** 2)
    return float(np.sqrt(max(coefficients.mean(), effects.mean(), effects.max() / 10)))
