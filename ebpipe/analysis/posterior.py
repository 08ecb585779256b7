"""Each row's posterior and what follows from it, for every method that has one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ebpipe.analysis.spec import Spec
from ebpipe.core.arrays import Array, Columns, Rows, map_blocks
from ebpipe.core.decisions.losses import decide
from ebpipe.core.fit import Model
from ebpipe.core.likelihoods import Likelihood, likelihood_of
from ebpipe.core.mixture import Mixture, update
from ebpipe.core.quantiles import quantiles
from ebpipe.core.segments import Segments


@dataclass(frozen=True)
class Batch:
    """Rows whose models differ in numbers alone, so that one pass serves all their segments."""

    rows: Rows
    data: Likelihood
    covariates: Columns
    model: Model  # with a row for each segment
    segment: Array | None  # each row's, where there are several
    adjusted: bool

    def prior(self, block: slice, *, averaged: bool = False) -> Mixture:
        prior = self.model.averaged if averaged else self.model.prior
        if self.segment is not None:
            prior = prior.take(self.segment[block])
        terms = {term: values[block] for term, values in self.covariates.items()}
        model = replace(self.model, prior=prior, average=None)
        return model.for_rows(self.data.take(block), terms, averaged=averaged)

    def posterior(self, block: slice) -> Mixture:
        """The posterior that intervals, decisions and ranks rest on."""
        return update(self.prior(block, averaged=self.adjusted), self.data.take(block))


def batches(spec: Spec, segments: Segments, models: Sequence[Model | None]) -> list[Batch]:
    adjust = spec.settings.intervals == "adjusted"
    alike: dict[tuple[Any, ...], list[tuple[int, Model]]] = defaultdict(list)
    for segment, model in enumerate(models):
        if model and segments.bounds[segment] < segments.bounds[segment + 1]:
            wide = model.averaged if adjust else model.prior
            shapes = [(type(m.components), m.size.bit_length()) for m in (model.prior, wide)]
            key = (*shapes, model.se_power, id(model.regression), adjust and model.average is not None)
            alike[key].append((segment, model))

    data = likelihood_of(segments.roles) if alike else None
    found = []
    for (*_, adjusted), members in alike.items():
        assert data
        first, model = members[0]
        rows: Rows = segments.rows(first)
        place = None
        if len(members) > 1:
            places = np.full(len(segments), -1)
            places[[segment for segment, _ in members]] = np.arange(len(members))
            rows = np.flatnonzero(places[segments.index] >= 0)
            place = places[segments.index[rows]]
            model = _stacked([model for _, model in members], adjusted)
        terms = {term: values[rows] for term, values in segments.covariates.items()}
        found.append(Batch(rows, data.take(rows), terms, model, place, adjusted))
    return found


def summarise(spec: Spec, batch: Batch) -> Columns:
    settings, row_columns = spec.settings, spec.method.hook("row_columns")
    tail = (1 - settings.level) / 2

    def spread(posterior: Mixture, mean: Array) -> Columns:
        columns = {"post_sd": posterior.sd}
        if settings.intervals != "none":
            columns["post_lower"], columns["post_upper"] = quantiles(posterior, [tail, 1 - tail])
        if batch.adjusted:  # at a boundary the fitted prior's mean can lie just outside
            columns["post_lower"] = np.minimum(columns["post_lower"], mean)
            columns["post_upper"] = np.maximum(columns["post_upper"], mean)
        if settings.threshold is not None:
            columns["prob_above"] = posterior.sf(settings.threshold)
        if settings.loss == "squared":  # so that the action is the published mean
            columns |= {"action": mean, "expected_loss": posterior.sd**2 + (posterior.mean - mean) ** 2}
        elif settings.loss is not None:
            columns |= decide(posterior, settings.loss)
        return {name: np.broadcast_to(values, len(mean)) for name, values in columns.items()}

    def fitted(rows: slice) -> Columns:
        data, prior = batch.data.take(rows), batch.prior(rows)
        plugin = update(prior, data)
        columns = {"post_mean": np.broadcast_to(plugin.average(plugin.components.moments()[0]), len(data))}
        if not batch.adjusted:
            columns |= spread(plugin, columns["post_mean"])
        if row_columns:
            columns |= row_columns(prior, data, plugin)
        return {name: np.broadcast_to(values, len(data)) for name, values in columns.items()}

    def adjusted(rows: slice) -> Columns:
        return spread(batch.posterior(rows), columns["post_mean"][rows])

    # Two passes, as the two priors can differ greatly in size, and each wants blocks to match.
    columns = map_blocks(fitted, len(batch.data), batch.model.prior.size)
    if batch.adjusted:
        spreads = map_blocks(adjusted, len(batch.data), batch.model.averaged.size)
        return {"post_mean": columns["post_mean"]} | spreads | columns
    return columns


def _stacked(models: Sequence[Model], adjusted: bool) -> Model:
    return replace(
        models[0],
        prior=Mixture.stack([model.prior for model in models]),
        average=(lambda: Mixture.stack([model.averaged for model in models])) if adjusted else None,
    )
