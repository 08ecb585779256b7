"""Ranks within each segment, for the `top` option."""

from collections.abc import Sequence

import numpy as np

from ebpipe.analysis.outputs import place
from ebpipe.analysis.posterior import batches
from ebpipe.analysis.spec import Spec
from ebpipe.core.arrays import Columns
from ebpipe.core.decisions.ranking import rank_columns
from ebpipe.core.fit import Fit, Parameter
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
        for batch in batches(
            spec, Segments(roles, np.array([0, rows.stop - rows.start]), covariates), [fit.model]
        ):
            part, parameters[segment] = rank_columns(
                batch.posterior,
                len(batch.data),
                roles.get("frequency"),
                top=settings.top,
                level=settings.level,
            )
            place(columns, segments.bounds[-1], [(rows, part)])
    return columns, parameters
