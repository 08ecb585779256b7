"""Each row's place: which predictor a table gets, and the shapes that it is fitted under.

It is fitted under the conjugate shape and then, for the other shapes, under a quick fit of the free one.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.errors import require
from ebpipe.core.families import Move
from ebpipe.core.fitting.sample import LONG, Sample
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Place
from ebpipe.core.posterior import left_out
from ebpipe.core.predictor.fitting import State, Terms, refine
from ebpipe.core.predictor.trend import Trend
from ebpipe.core.priors.bell import Bell
from ebpipe.core.priors.form import Form

LEAKS = (0.1, 0.2)  # over this range of `Likelihood.leak`, trust in a trend falls from 1 to 0
MOST_CELLS = 10_000_000  # segments × coefficients
SPARSE = 0.2  # with such a spike, the conjugate shape takes more nulls in a segment for smaller effects
FREE_FITS, FREE_ROUNDS = 5, 3  # at most; a table of over 10 × LONG rows gets one fit, and one round less


@dataclass(frozen=True)
class Placed:
    """A fitted predictor."""

    terms: Terms
    state: State
    shape: Mixture  # the one that it was fitted under
    sample: Sample  # with each row's place


def place_rows(form: Form, sample: Sample, bounds: Array, *, trend: bool) -> tuple[Placed | None, str | None]:
    """The predictor, if there is one that the shape does not fit by itself; and its notes."""
    has_segments, has_terms = len(bounds) > 2, bool(sample.design and len(sample.design.terms))
    is_needed = has_segments or (has_terms and not form.is_conjugate)
    if not (is_needed or trend):
        return None, None
    require(not sample.zero_truncated, "zero_truncated takes no covariates, trend or pooled segments.")
    if sample.data.limit(sample.total, has_covariates=True):  # every row is at one bound
        return None, None
    curve, trust, note = _trend(sample) if trend else (None, 1.0, None)
    if not (is_needed or curve):
        return None, note
    rows = sample if has_segments else sample.shortened
    return fit_predictor(form, rows, bounds if has_segments else np.array([0, len(rows)]), curve, trust), note


def fit_predictor(form: Form, sample: Sample, bounds: Array, trend: Trend | None, trust: float) -> Placed:
    data, spike = sample.data, sample.spike
    terms = Terms.of(sample, bounds, trend, trust)
    require(
        (len(bounds) - 1) * len(terms.location.matrix) <= MOST_CELLS,
        f"{len(bounds) - 1:,} segments with {len(terms.names)} covariate terms are too many to pool. "
        'Use fewer of either, or pooling = "none".',
    )
    bell = Bell.of(sample.plain).shortened(1)
    shape = Mixture(np.ones((1, 1)), data.kernels(bell.level[:, None], bell.variance[:, None]))
    state = State.start(terms, Move(data.link, bell.level.item(), keeps_strength=form.is_conjugate))
    state, shape = refine(sample, terms, shape, state).centred(shape, spike)
    is_long = len(sample) > 10 * LONG
    for turn in range(0 if form.is_conjugate else 1 if is_long else FREE_FITS):
        from ebpipe.core.priors.free import Kernels  # here, as a conjugate fit compiles nothing

        rows = _at_places(sample, terms, state, shape).for_draws
        shape = Kernels.lattice(rows).best(rows)
        if not turn and spike is not None and shape.mass_at(spike) > SPARSE:
            state = state.with_like_scales()
        state, shape = refine(sample, terms, shape, state, FREE_ROUNDS - is_long).centred(shape, spike)
        if state.rounds < FREE_ROUNDS:
            break
    if form.centre is not None:
        state = state._replace(move=state.move._replace(pivot=form.centre))
    return Placed(terms, state, shape, _at_places(sample, terms, state, shape))


def _trend(sample: Sample) -> tuple[Trend | None, float, str | None]:
    if not np.ptp(sample.data.log_precision):
        return None, 1.0, None
    rows, bell = sample.plain.shortened, Bell.of(sample.plain).shortened(1)
    weights = 1 / (bell.variance + rows.data.noise(rows.data.link.inverse(bell.level)))
    curve = Trend.of(rows.data.log_precision, weights, rows.units)
    some = sample.take(sample.thinned(LONG))  # as they were given, since bins would hide whole numbers
    trust = float(np.interp(some.data.leak(some.units), LEAKS, [1, 0]))
    if not curve or trust == 1:
        return curve, 1.0, None
    note = (
        f"The trend in precision is {'discounted' if trust else 'left out'}, as the standard errors may have "
        "been computed from the estimates. If these come from counts, fit the counts."
    )
    return curve if trust else None, trust, note


def _at_places(sample: Sample, terms: Terms, state: State, shape: Mixture) -> Sample:
    place = state.place(terms)
    rows = replace(sample, place=place._replace(variance=state.variance(terms)), design=None)

    def block(some: slice) -> Columns:
        part = rows.take(some)
        assert part.place
        found = left_out(part.place, part.data, partial(part.log_densities, shape), shape)
        return {"shift": np.asarray(found.move.shift), "variance": np.asarray(found.variance)}

    shift, variance = map_blocks(block, len(rows), 3 * shape.size).values()
    return replace(
        rows, place=place, left_out=Place(place.move._replace(shift=shift), variance, place.spike_odds)
    )
