"""What every method returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ebpipe.core.arrays import Columns
from ebpipe.core.model import Model

Status = Literal["ok", "boundary", "misfit", "not_identified", "not_converged", "failed"]


class Parameter(NamedTuple):
    value: float
    se: float | None = None


@dataclass(frozen=True)
class Fit:
    """One method's answer for one segment.

    Attributes
    ----------
    parameters
        Fitted numbers by name.
    model
        The learned prior, for a method that has one. Each row's posterior follows from it.
    columns
        A value for each observation, in their order, for what does not follow from `model`. NaN means
        none, and a `row_status` column may say why.
    curves
        Small tables by name, such as a fitted density on a grid.
    pooled_weight
        The weight of the common value in a segment's effects, from 0 to 1.
    """

    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    model: Model | None = None
    columns: Columns = field(default_factory=dict)
    curves: Mapping[str, Columns] = field(default_factory=dict)
    log_likelihood: float | None = None
    optimality_gap: float | None = None
    pooled_weight: float | None = None
    status: Status = "ok"
    note: str | None = None
