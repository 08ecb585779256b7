"""How many species were seen once, twice, and so on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array
from ebpipe.core.checks import checked, frequencies
from ebpipe.core.errors import require


@dataclass(frozen=True)
class Abundances:
    """`y[i]` species were each seen `x[i]` times. x rises, and neither is ever 0.

    A table that is cut off at `max_count` leaves commoner species out. `species` and `sightings` include
    them, as far as they are known.
    """

    x: Array
    y: Array
    species: float
    sightings: float
    max_count: int | None = None

    @classmethod
    def of(cls, count: ArrayLike, frequency: ArrayLike | None = None) -> Self:
        counts = checked(count=count)["count"]
        y: Array
        if frequency is None:
            x, y = np.unique(counts, return_counts=True)
        else:
            x, position = np.unique(counts, return_inverse=True)
            y = np.bincount(position, frequencies(frequency, len(counts)))
        seen = (x > 0) & (y > 0)
        require(seen.any(), "Every count is 0: no species was seen.")
        x, y = x[seen], y[seen].astype(float)
        return cls(x, y, float(y.sum()), float(x @ y))

    def up_to(self, max_count: int) -> Self:
        kept = self.x <= max_count
        limit = min(max_count, self.max_count or max_count)
        return replace(self, x=self.x[kept], y=self.y[kept], max_count=limit)

    def seen(self, times: float) -> float:
        """How many species were seen exactly so many times."""
        return float(self.y[self.x == times].sum())

    @property
    def species_beyond(self) -> float:
        return self.species - float(self.y.sum())
