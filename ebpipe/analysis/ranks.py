"""Ranks within each segment, for the `top` option."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ebpipe.analysis.outputs import place
from ebpipe.analysis.posterior import batches
from ebpipe.analysis.spec import Spec
from ebpipe.core.arrays import Columns, Rows
from ebpipe.core.batches import Batch
from ebpipe.core.decisions.ranking import rank_columns
from ebpipe.core.decisions.totals import shared_variance
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.mixture import Mixture
from ebpipe.core.segments import Segments


def rank(
    spec: Spec, segments: Segments, fits: Sequence[Fit]
) -> tuple[Columns, dict[int, dict[str, Parameter]]]:
    """The rank columns, and by segment the parameters that describe its top rows."""
    settings = spec.settings
    assert settings.top
    columns: Columns = {}
    parameters = {}
    for segment, fit in enumerate(fits):
        rows = segments.rows(segment)
        roles = segments.arguments(rows)
        covariates = roles.pop("covariates", {})
        own = Segments(roles, np.array([0, rows.stop - rows.start]), covariates)
        for batch in batches(own, [fit.model]):
            part, parameters[segment] = rank_columns(
                partial(_posterior, batch),
                len(batch.data),
                roles.get("frequency"),
                top=settings.top,
                level=settings.level,
                shared=partial(shared_variance, batch),
            )
            place(columns, segments.bounds[-1], [(rows, part)])
    return columns, parameters


def _posterior(batch: Batch, rows: Rows) -> Mixture:
    return batch.take(rows).posterior(fitted=True)
