"""Fit the model: any shape, to any likelihood, under any predictor.

The predictor is fitted first, under the conjugate shape and then, for the other shapes, under a brief fit of the
free one. The shape is fitted last, to rows at their places.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, map_blocks
from ebpipe.core.batches import batches
from ebpipe.core.errors import require
from ebpipe.core.families import Atoms, Move
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Effects, Model, Place, Predictor, stacked
from ebpipe.core.posterior import left_out
from ebpipe.core.predictor.fitting import State, Terms, refine
from ebpipe.core.predictor.trend import Trend
from ebpipe.core.priors.bell import Bell
from ebpipe.core.priors.form import Form

LEAKS = (0.1, 0.2)  # over this range of `Likelihood.leak`, trust in a trend falls from 1 to 0
MOST_CELLS = 10_000_000  # segments × coefficients
MOST_CURVES = 1000  # segments that each get the shape's curves
LONG = 200_000  # rows, past which the predictor is only touched up under the free shape
OWN_UNITS, OWN_SEGMENTS = 200, 100  # a segment of this size, among the largest, may have a shape of its own
OWN_GAIN = 12.0  # if that raises its log-likelihood by this much; chance gives 2 or 3

NO_ROWS = Fit(status="failed", note="it has no usable row")


@dataclass(frozen=True)
class Placed:
    """A fitted predictor."""

    terms: Terms
    state: State
    shape: Mixture  # the one that it was fitted under
    sample: Sample  # with each row's place


def learn(
    form: Form,
    data: Likelihood,
    frequency: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    *,
    bounds: Array | None = None,
    trend: bool = False,
    seed: int | None = None,
) -> list[Fit]:
    """A fit for each segment, where segment s holds rows bounds[s] to bounds[s + 1].

    With a `seed`, each also has draws from the shape's posterior.
    """
    bounds = np.array([0, len(data)]) if bounds is None else bounds
    require(not (trend and form.se_power), "trend and se_power both tie effects to their errors. Give one.")
    sample = replace(form.sample(data, frequency, covariates), spike=form.spike)
    used = bounds if isinstance(sample.rows, slice) else np.searchsorted(sample.rows, bounds)
    is_filled = np.diff(used) > 0
    se_unit, scaled = _per_se(sample, form.se_power)
    rng = None if seed is None else np.random.default_rng([seed, 4])

    placed, note = _place(form, scaled, np.unique(used), trend=trend, seed=seed or 0)
    fits = _placed_fits(form, placed, rng) if placed else [form.fit(scaled, rng)] * is_filled.sum()
    if rng and data.is_discrete:
        fits = _with_shapes(fits, reaches_bounds=not sample.zero_truncated)
    if form.se_power:
        fits = _with_shapes(fits, se_power=form.se_power, se_unit=se_unit)
    notes = [note]
    if sample.design and sample.design.left_out:
        notes.append(f"Left out as constant or collinear: {', '.join(sample.design.left_out)}.")
    if form.se_power or placed or len(fits) > 1 or fits[0].log_likelihood is None:
        fits = _with_log_likelihoods(fits, sample, np.unique(used), covariates or {})
    if any(notes):
        fits = [replace(fit, note=" ".join(filter(None, [fit.note, *notes]))) for fit in fits]
    if len(bounds) == 2:
        return fits
    if not placed:
        fits = [replace(fit, pooled_weight=1.0, curves=fit.curves if len(fits) == 1 else {}) for fit in fits]
    each = iter(fits)
    return [next(each) if filled else NO_ROWS for filled in is_filled]


def fit_predictor(
    form: Form, sample: Sample, bounds: Array, trend: Trend | None, trust: float, seed: int
) -> Placed:
    data, spike = sample.data, sample.spike
    terms = Terms.of(sample, bounds, trend, trust)
    require(
        (len(bounds) - 1) * len(terms.location.matrix) <= MOST_CELLS,
        f"{len(bounds) - 1:,} segments with {len(terms.names)} covariate terms are too many to pool. "
        'Use fewer of either, or pooling = "none".',
    )
    bell = Bell.of(replace(sample, design=None)).shortened(1)
    shape = Mixture(np.ones((1, 1)), data.kernels(bell.level[:, None], bell.variance[:, None]))
    state = State.start(terms, Move(data.link, bell.level.item(), keeps_strength=form.is_conjugate))
    state, shape = refine(sample, terms, shape, state).centred(shape, spike)
    for turn in range(0 if form.is_conjugate else 1 if len(sample) > LONG else 2):
        from ebpipe.core.priors.free import BRIEF, Kernels  # here, as a conjugate fit compiles nothing

        rows = _at_places(sample, terms, state, shape).for_draws
        shape = Kernels.lattice(rows).shape(rows, BRIEF, np.random.default_rng([seed, 5, turn]), 6).prior
        before, (state, shape) = state, refine(sample, terms, shape, state, 3).centred(shape, spike)
        if state.is_near(before):
            break
    if form.centre is not None:
        state = state._replace(move=state.move._replace(pivot=form.centre))
    return Placed(terms, state, shape, _at_places(sample, terms, state, shape))


def _place(
    form: Form, sample: Sample, bounds: Array, *, trend: bool, seed: int
) -> tuple[Placed | None, str | None]:
    """The predictor, if there is one that the shape does not fit by itself; and what there is to say of it."""
    has_segments, has_terms = len(bounds) > 2, bool(sample.design and len(sample.design.terms))
    if not (has_segments or trend or (has_terms and not form.is_conjugate)):
        return None, None
    require(not sample.zero_truncated, "zero_truncated takes no covariates, trend or pooled segments.")
    if sample.data.limit(sample.total, has_covariates=has_terms) and not np.ptp(sample.data.raw):
        return None, None
    curve, trust, note = None, 1.0, None
    rows = sample if has_segments else sample.shortened
    if trend and np.ptp(rows.data.log_precision):
        some = replace(sample, design=None).shortened
        trust = float(np.interp(_leak(sample), LEAKS, [1, 0]))
        bell = Bell.of(some).shortened(1)
        weights = 1 / (bell.variance + some.data.noise(some.data.link.inverse(bell.level)))
        curve = Trend.of(some.data.log_precision, weights, some.units)
        if curve and trust < 1:
            note = (
                f"The trend in precision is {'discounted' if trust else 'left out'}, as the standard errors may have "
                "been computed from the estimates. If these come from counts, fit the counts."
            )
        curve = curve if trust else None
    if not (has_segments or curve or (has_terms and not form.is_conjugate)):
        return None, note
    return fit_predictor(
        form, rows, bounds if has_segments else np.array([0, len(rows)]), curve, trust, seed
    ), note


def _leak(sample: Sample) -> float:
    """From rows as they were given, since binning would hide whole numbers."""
    some = sample.take(slice(None, None, len(sample) // LONG + 1))
    return some.data.leak(some.units)


def _at_places(sample: Sample, terms: Terms, state: State, shape: Mixture) -> Sample:
    place = state.place(terms)
    rows = replace(sample, place=place._replace(variance=state.variance(terms)), design=None)

    def block(some: slice) -> dict[str, Array]:
        part = rows.take(some)
        assert part.place
        found = left_out(part.place, part.data, lambda at: replace(part, place=at).log_density(shape), shape)
        return {"shift": np.asarray(found.move.shift), "variance": np.asarray(found.variance)}

    shift, variance = map_blocks(block, len(rows), shape.size).values()
    return replace(
        rows, place=place, left_out=Place(place.move._replace(shift=shift), variance, place.spike_odds)
    )


def _placed_fits(form: Form, placed: Placed, rng: np.random.Generator | None) -> list[Fit]:
    bounds, sample = placed.terms.location.bounds, placed.sample
    predictor, effects = placed.state.described(placed.terms)
    own = [] if form.is_conjugate else _with_own_shapes(sample, bounds)
    groups = [np.array([s]) for s in own] + [np.setdiff1d(np.arange(len(effects)), own)]
    fits: dict[int, Fit] = {}
    for group in filter(len, groups):
        rows = np.isin(np.arange(len(effects)), group).repeat(np.diff(bounds))
        fit = form.fit(sample if rows.all() else sample.take(np.flatnonzero(rows)), rng)
        if not placed.state.settled and fit.status == "ok" and form.is_conjugate:
            fit = replace(fit, status="not_converged", note="The search for the predictor stopped early.")
        found = _segment_fits(form, fit, predictor, [effects[s] for s in group], placed.state)
        fits |= dict(zip(group.tolist(), found, strict=True))
    if len(fits) == 1:
        return [fits[0]]
    shared = 1 - np.max([estimate.own_weight for estimate in placed.state.estimates], axis=0)
    shared[own] = 0
    return [replace(fits[s], pooled_weight=weight) for s, weight in enumerate(shared.tolist())]


def _with_own_shapes(sample: Sample, bounds: Array) -> list[int]:
    """The large segments that the best shape for all fits much worse than their own best does."""
    sizes = np.add.reduceat(sample.units, bounds[:-1])
    large = [s for s in np.argsort(-sizes, kind="stable")[:OWN_SEGMENTS].tolist() if sizes[s] >= OWN_UNITS]
    if len(sizes) == 1 or not large:
        return []
    from ebpipe.core.fitting.evidence import Evidence
    from ebpipe.core.fitting.solver import maximise
    from ebpipe.core.priors.free import Kernels

    kernels = Kernels.lattice(sample).components
    shared = maximise(
        Evidence.of_table(sample.bins.log_evidence(kernels), sample.bins.totals), aim=1e-4
    ).weights

    def gain(segment: int) -> float:
        bins = sample.take(slice(bounds[segment], bounds[segment + 1])).bins
        evidence = Evidence.of_table(bins.log_evidence(kernels), bins.totals)
        return maximise(evidence, aim=1e-3).log_likelihood - evidence.sweep(shared)[0]

    return [segment for segment in large if gain(segment) > OWN_GAIN]


def _segment_fits(
    form: Form, fit: Fit, predictor: Predictor, effects: list[Effects], state: State
) -> list[Fit]:
    """The shape's fit at each segment's place. Standard errors are by the delta method."""
    assert fit.model
    shape = fit.model.shape
    models = [Model(shape, predictor, each) for each in effects]
    location, scale, spike = stacked(models).effects
    place = Place(predictor.move(location.mean + np.zeros(len(models)), np.exp(scale.mean)), 0.0, spike.mean)
    values = form.describe(place.of(shape.prior, shape.spike))
    sds = [
        np.sqrt(e.variance + s.covariance[0, 0])
        for e, s in zip((location, scale), state.estimates, strict=False)
    ]
    moved = [place.nudged(shift=sds[0] / 100), place.nudged(log_stretch=sds[1] / 100)]
    first, second = (form.describe(at.of(shape.prior, shape.spike)) for at in moved)
    columns = {name: (v, 100 * np.hypot(first[name] - v, second[name] - v)) for name, v in values.items()}
    slopes = {}
    if size := len(predictor.terms):
        coefficients, covariance = predictor.location
        errors = np.sqrt(np.diag(covariance)).tolist()
        slopes = {
            f"coef:{t}": Parameter(coefficients[j].item(), errors[j])
            for j, t in enumerate(predictor.terms, 1)
        }
        origin = np.concatenate([[1], -predictor.centre[:size], 0 * predictor.centre[size:]])
        level = place.move.link.of(values["prior_mean"]) + origin[1:] @ coefficients[1:]
        columns["intercept"] = level, np.sqrt(origin @ covariance @ origin + location.variance)
    listed = [
        list(map(Parameter, *np.broadcast_arrays(*pair, place.move.shift)[:2])) for pair in columns.values()
    ]
    own = [dict(zip(columns, row, strict=True)) for row in zip(*listed, strict=True)]

    def curves(segment: int) -> dict[str, dict[str, Array]]:
        if "prior" not in fit.curves or len(models) > MOST_CURVES:
            return {}
        grid = Mixture(np.ones((1, 1)), Atoms(fit.curves["prior"]["theta"][:, None]))
        theta = place.take(np.array([segment])).of(grid, shape.spike).components.moments()[0][:, 0]
        return {"prior": fit.curves["prior"] | {"theta": theta}}

    return [
        replace(fit, parameters={**fit.parameters, **own[s], **slopes}, model=model, curves=curves(s))
        for s, model in enumerate(models)
    ]


def _per_se(sample: Sample, power: float) -> tuple[float, Sample]:
    """The observations of θ / (se / unit)^power. The unit keeps the mean square of θ as it is."""
    if not power:
        return 1.0, sample
    se = sample.data.linked()[1]
    relative = (se / se.max()) ** power
    typical = np.sqrt(np.average(relative**2, weights=sample.frequency))
    data = sample.data.unmoved(Move(sample.data.link, stretch=relative / typical))
    return float(se.max() * typical ** (1 / power)), replace(sample, data=data)


def _with_shapes(fits: list[Fit], **changes: Any) -> list[Fit]:
    shapes = {shape: replace(shape, **changes) for shape in {fit.model.shape for fit in fits if fit.model}}
    return [
        replace(fit, model=fit.model and replace(fit.model, shape=shapes[fit.model.shape])) for fit in fits
    ]


def _with_log_likelihoods(
    fits: list[Fit], sample: Sample, bounds: Array, covariates: Mapping[str, ArrayLike]
) -> list[Fit]:
    """With each segment's log-likelihood under its own plug-in prior."""
    terms = {term: np.asarray(values, float)[sample.rows] for term, values in covariates.items()}
    models = [fit.model for fit in fits]
    totals = np.zeros(len(fits))
    for batch in batches(models, sample.data, terms, bounds):
        segment = np.repeat(np.arange(len(fits)), np.diff(bounds))[batch.rows] if len(fits) > 1 else 0
        values = batch.log_density() * (1 if sample.frequency is None else sample.frequency[batch.rows])
        totals += np.bincount(segment, values, len(fits)) if len(fits) > 1 else values.sum()
    return [replace(fit, log_likelihood=total) for fit, total in zip(fits, totals.tolist(), strict=True)]
