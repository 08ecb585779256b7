"""From a fitted predictor to a fit for each segment."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.families import Atoms
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Effects, Model, Place, Predictor, Shape, stacked
from ebpipe.core.predictor.fitting import State
from ebpipe.core.predictor.placing import Placed
from ebpipe.core.priors.form import Form

MOST_CURVES = 1000  # segments that each get the shape's curve
OWN_UNITS, OWN_SEGMENTS = 200, 100  # a segment of this size, among the largest, may have a shape of its own
OWN_GAIN = 12.0  # if that raises its log-likelihood by this much; chance gives 2 or 3


def segment_fits(form: Form, placed: Placed, fit_shape: Callable[[Sample], Fit]) -> list[Fit]:
    bounds, sample, state = placed.terms.location.bounds, placed.sample, placed.state
    predictor, effects = state.described(placed.terms)
    own = [] if form.is_conjugate else _with_own_shapes(sample, bounds)
    shared = 1 - np.max([estimate.own_weight for estimate in state.estimates], axis=0)
    shared[own] = 0
    weights = shared.tolist() if len(shared) > 1 else [None]
    fits: dict[int, Fit] = {}
    for group in filter(None, [*([s] for s in own), sorted(set(range(len(effects))) - set(own))]):
        rows = np.isin(np.arange(len(effects)), group).repeat(np.diff(bounds))
        fit = fit_shape(sample if rows.all() else sample.take(np.flatnonzero(rows)))
        if not state.settled and fit.status == "ok" and form.is_conjugate:
            fit = replace(fit, status="not_converged", note="The search for the predictor stopped early.")
        assert fit.model
        shape, members = fit.model.shape, [effects[s] for s in group]
        described = zip(group, members, _parameters(form, shape, predictor, members, state), strict=True)
        for s, each, parameters in described:
            model = Model(shape, predictor, each)
            curves = _curves(fit, model) if len(effects) <= MOST_CURVES else {}
            fits[s] = replace(
                fit,
                parameters={**fit.parameters, **parameters},
                model=model,
                curves=curves,
                pooled_weight=weights[s],
            )
    return [fits[s] for s in range(len(fits))]


def _with_own_shapes(sample: Sample, bounds: Array) -> list[int]:
    """The large segments that the best shape for all fits much worse than their own best does."""
    sizes = np.add.reduceat(sample.units, bounds[:-1])
    large = [s for s in np.argsort(-sizes, kind="stable")[:OWN_SEGMENTS].tolist() if sizes[s] >= OWN_UNITS]
    if len(sizes) == 1 or not large:
        return []
    from ebpipe.core.fitting.evidence import Evidence  # here, as a conjugate fit compiles nothing
    from ebpipe.core.fitting.solver import maximise
    from ebpipe.core.priors.free import Kernels

    kernels = Kernels.lattice(sample.for_draws).components

    def evidence_of(rows: Sample) -> Evidence:
        return Evidence.of_table(rows.for_draws.bins.log_evidence(kernels), rows.for_draws.bins.totals)

    def gain(segment: int) -> float:
        evidence = evidence_of(sample.take(slice(bounds[segment], bounds[segment + 1])))
        return maximise(evidence, aim=1e-3).log_likelihood - evidence.sweep(shared)[0]

    shared = maximise(evidence_of(sample), aim=1e-4).weights
    return [segment for segment in large if gain(segment) > OWN_GAIN]


def _parameters(
    form: Form, shape: Shape, predictor: Predictor, effects: list[Effects], state: State
) -> list[dict[str, Parameter]]:
    """Those of the shape at each segment's place, with delta-method standard errors; and the slopes."""
    location, scale, spike = stacked([Model(shape, predictor, each) for each in effects]).effects
    zero = np.zeros(len(effects))
    place = Place(predictor.move(location.mean + zero, np.exp(scale.mean + zero)), 0.0, spike.mean)
    level_sd, scale_sd = (
        np.sqrt(effect.variance + zero + estimate.level_variance)
        for effect, estimate in zip((location, scale), state.estimates, strict=False)
    )

    def described(at: Place) -> Columns:
        def block(rows: slice) -> Columns:
            return {
                name: v + zero[rows]
                for name, v in form.describe(at.take(rows).of(shape.prior, shape.spike)).items()
            }

        return map_blocks(block, len(zero), shape.prior.size)

    values, first, second = map(
        described, [place, place.nudged(level_sd / 100), place.nudged(0, np.minimum(scale_sd, 10) / 100)]
    )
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
        columns["intercept"] = level, np.sqrt(origin @ covariance @ origin + location.variance + zero)
    listed = [
        map(Parameter, v.tolist(), [e or None for e in (se * (se > 1e-9 * np.abs(v))).tolist()])
        for v, se in columns.values()
    ]
    return [dict(zip(columns, row, strict=True)) | slopes for row in zip(*listed, strict=True)]


def _curves(fit: Fit, model: Model) -> dict[str, Columns]:
    """The shape's curve over θ, at the segment's place. Its other curves describe no segment."""
    if "prior" not in fit.curves:
        return {}
    grid = Mixture(np.ones((1, 1)), Atoms(fit.curves["prior"]["theta"][:, None]))
    moved = replace(
        model, shape=replace(model.shape, prior=grid), effects=model.effects._replace(spike=Effects().spike)
    )
    return {"prior": fit.curves["prior"] | {"theta": moved.prior.components.moments()[0][:, 0]}}
