"""Rows whose models differ in their effects alone, so that one pass serves all their segments."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ebpipe.core.arrays import Array, Columns, Rows, map_blocks
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import Mixture, log_marginal
from ebpipe.core.model import Model, stacked
from ebpipe.core.posterior import posterior


@dataclass(frozen=True)
class Batch:
    rows: Rows
    data: Likelihood
    covariates: Columns
    model: Model  # with effects for each segment
    segment: Array | None  # each row's, where there are several

    def take(self, rows: Rows) -> Self:
        segment = None if self.segment is None else self.segment[rows]
        terms = {term: values[rows] for term, values in self.covariates.items()}
        return replace(self, rows=rows, data=self.data.take(rows), covariates=terms, segment=segment)

    @cached_property
    def by_row(self) -> Model:
        """The model with an effect for each row."""
        return self.model if self.segment is None else self.model.take(self.segment)

    def prior(self, *, plugin: bool = True) -> Mixture:
        return self.by_row.for_rows(self.data, self.covariates, plugin=plugin)

    def posterior(self, *, fitted: bool) -> Mixture:
        return posterior(self.by_row, self.data, self.covariates, fitted=fitted)

    def log_density(self) -> Array:
        """Of each row, under its plug-in prior."""

        def block(rows: slice) -> Columns:
            part = self.take(rows)
            return {"log_density": log_marginal(part.prior(), part.data)}

        return map_blocks(block, len(self.data), self.model.shape.prior.size)["log_density"]


def batches(
    models: Sequence[Model | None], data: Likelihood, covariates: Mapping[str, Array], bounds: Array
) -> list[Batch]:
    """For rows in order of segment, where segment s holds rows bounds[s] to bounds[s + 1]."""
    alike: dict[object, list[tuple[int, Model]]] = defaultdict(list)
    sizes = np.diff(bounds)
    for segment, model in enumerate(models):
        if model and sizes[segment]:
            alike[model.shape, model.predictor].append((segment, model))

    found = []
    for members in alike.values():
        (first, model), place = members[0], None
        rows: Rows = slice(bounds[first], bounds[first + 1])
        if len(members) > 1:
            chosen = np.array([segment for segment, _ in members])
            place = np.arange(len(chosen)).repeat(sizes[chosen])
            starts = bounds[chosen] - np.cumsum(sizes[chosen]) + sizes[chosen]
            rows = slice(None) if len(place) == len(data) else starts[place] + np.arange(len(place))
            model = stacked([model for _, model in members])
        terms = {term: values[rows] for term, values in covariates.items()}
        found.append(Batch(rows, data.take(rows), terms, model, place))
    return found
