"""Observations of many segments, laid end to end."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ebpipe.core.arrays import Array, Columns, Rows


@dataclass(frozen=True)
class Segments:
    """Usable observations, sorted by segment. Segment s holds rows bounds[s] to bounds[s + 1], maybe none."""

    roles: Columns  # with `frequency` where a row stands for several units
    bounds: Array
    covariates: Columns = field(default_factory=dict)  # numeric terms; a category is a 0/1 term

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def index(self) -> Array:
        """Each row's segment."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.bounds))

    @cached_property
    def units(self) -> Array:
        """The number of units in each segment."""
        if "frequency" in self.roles:
            return np.bincount(self.index, self.roles["frequency"], len(self))
        return np.diff(self.bounds)

    def rows(self, segment: int) -> slice:
        return slice(self.bounds[segment], self.bounds[segment + 1])

    def arguments(self, rows: Rows = slice(None)) -> dict[str, Any]:
        """These rows, as keyword arguments for a method's function."""
        terms = {term: values[rows] for term, values in self.covariates.items()}
        roles = {role: values[rows] for role, values in self.roles.items()}
        return {**roles, "covariates": terms} if terms else roles
