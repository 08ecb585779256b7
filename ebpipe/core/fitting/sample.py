"""The rows that a shape is fitted to, each with its prior's place; and the same in a few bins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Rows, weighted_quantile
from ebpipe.core.checks import frequencies
from ebpipe.core.errors import require
from ebpipe.core.families import Family
from ebpipe.core.fitting.bins import Binned, bin_key, binned, numbered, outline
from ebpipe.core.likelihoods import Likelihood, Poisson
from ebpipe.core.mixture import Mixture, weigh
from ebpipe.core.model import Place
from ebpipe.core.predictor.covariates import Design

MOST_BINS = 1000
CROWD = 60
MEMBERS, ALL_MEMBERS = 4, 1500  # rows that stand for a bin, unless there are no more units than this
FEW = 5000
LONG = 20_000  # rows; more than this are first replaced by the means of fine bins, where that can be done


@dataclass(frozen=True)
class Sample:
    """The rows that say something about the prior."""

    data: Likelihood
    frequency: Array | None
    rows: Rows  # where they were in the input
    design: Design | None = None
    place: Place | None = None
    left_out: Place | None = None  # where the other rows put each one's prior
    spike: float | None = None
    zero_truncated: bool = False  # so the shape is that of the units that were seen

    @classmethod
    def of(
        cls,
        data: Likelihood,
        frequency: ArrayLike | None = None,
        covariates: Mapping[str, ArrayLike] | None = None,
        wanted: Array | bool = True,
    ) -> Self:
        units = None if frequency is None else frequencies(frequency, len(data))
        used = ~np.isnan(data.raw) & wanted & (True if units is None else units > 0)
        require(used.any(), "No row has any exposure or trials: there is nothing to learn a prior from.")
        rows = slice(None) if used.all() else np.flatnonzero(used)
        units = None if units is None or (units[rows] == 1).all() else units[rows]
        design = Design.of(covariates, len(data), rows, units) if covariates else None
        return cls(data.take(rows), units, rows, design)

    def __len__(self) -> int:
        return len(self.data)

    @cached_property
    def units(self) -> Array:
        return np.ones(len(self)) if self.frequency is None else self.frequency

    @property
    def size(self) -> float:
        return len(self) if self.frequency is None else float(self.frequency.sum())

    def total(self, values: Array) -> float:
        return float((values if self.frequency is None else values * self.frequency).sum())

    def bounds(self, of_input: Array) -> Array:
        """Where the input's segments start and end among these rows."""
        return of_input if isinstance(self.rows, slice) else np.searchsorted(self.rows, of_input)

    @cached_property
    def plain(self) -> Self:
        """Without covariates or placeholders."""
        return (replace(self, design=None) if self.design else self).for_draws

    def take(self, rows: Rows, units: Array | None = None) -> Self:
        frequency = self.frequency[rows] if units is None and self.frequency is not None else units
        place, left_out = (place and place.take(rows) for place in (self.place, self.left_out))
        data = self.data.take(rows)
        return replace(self, data=data, frequency=frequency, design=None, place=place, left_out=left_out)

    @cached_property
    def for_draws(self) -> Self:
        """Without placeholders, and at the places that the other rows give.

        Rows that have drawn their own places toward themselves would make the shape look too narrow.
        """
        rows = replace(self, place=self.left_out, left_out=None) if self.left_out else self
        silent = self.data.placeholders(self.units)
        return rows if silent is None else rows.take(np.flatnonzero(~silent))

    def chance_seen(self, components: Family) -> Array:
        """For a zero-truncated sample, whose rows share one exposure."""
        unseen = components.log_evidence(Poisson.of([0], np.exp(self.data.log_precision[0])))
        return np.maximum(-np.expm1(unseen), 1e-300)

    @cached_property
    def shortened(self) -> Self:
        """A long table that nothing moves, as the means of fine bins."""
        if len(self) <= LONG or self.place or self.design:
            return self
        means, totals = outline(self.data, self.units, LONG // 2)
        return replace(self, data=means, frequency=totals)

    @cached_property
    def unmoved(self) -> Likelihood:
        """Roughly, the observations of the shape itself. Grids are laid from these."""
        return self.data.unmoved(self.place.move) if self.place else self.data

    def placed(self, shape: Mixture) -> Mixture:
        return self.place.of(shape, self.spike) if self.place else shape

    def log_evidence(self, components: Family) -> Array:
        """The log density of each row under each component, as (components, rows)."""
        shape = Mixture(np.ones((len(components.is_point()), 1)), components)
        prior = self.placed(shape)
        with np.errstate(divide="ignore"):
            logs = prior.components.log_evidence(self.data)
            if self.zero_truncated:
                logs = logs - np.log(self.chance_seen(prior.components))
            return logs if prior.weights is shape.weights else logs + np.log(prior.weights)

    def log_densities(self, shape: Mixture, places: Sequence[Place]) -> Array:
        """The log density of each row under the whole shape, at each of several places: (places, rows)."""
        priors = [place.of(shape, self.spike) for place in places]
        fields = zip(*(vars(prior.components).values() for prior in priors), strict=True)
        joined = type(shape.components)(*(np.vstack(np.broadcast_arrays(*field)) for field in fields))
        logs = joined.log_evidence(self.data).reshape(len(places), shape.size, -1)
        return (
            logs[:, 0]
            if shape.size == 1
            else np.array([weigh(*pair)[1] for pair in zip(priors, logs, strict=True)])
        )

    @cached_property
    def lots(self) -> Array:
        """A number from 0 to 1 for each row, which looks random but depends on the row alone."""
        position, error = self.data.stabilised()
        mixed = 997.1 * (position / error + np.log(error / error.min())) + 0.37
        if self.place:
            mixed += 613.7 * (self.place.move.shift / self.data.linked()[1] + self.place.move.stretch)
        return mixed - np.floor(mixed)

    def thinned(self, most: int) -> Rows:
        """About so many rows, whatever their order."""
        return slice(None) if len(self) <= 2 * most else np.flatnonzero(self.lots < most / len(self))

    def table(self, components: Family) -> tuple[Array, Array]:
        """Log evidence and units, for the rows if they are few, and else for their bins."""
        if len(self) <= FEW:
            return self.log_evidence(components), self.units
        return self.bins.log_evidence(components), self.bins.totals

    @cached_property
    def sorted(self) -> Binned:
        return binned(self.unmoved, self.units)

    @cached_property
    def bins(self) -> "Bins":
        return Bins.of(self.shortened)


@dataclass(frozen=True)
class Bins:
    """Rows that say about the same of the shape, as one. Its log density is the mean of its members'."""

    members: Sample
    starts: Array
    totals: Array

    @classmethod
    def of(cls, sample: Sample) -> Self:
        """Bins 2 / units^¼ standard errors wide blur the shape by less than its own sampling error."""
        data, units, some = sample.unmoved, sample.units, sample.thinned(LONG)
        position, se = data.stabilised()
        # No shape is resolved to a thousandth of its spread, however precise the rows.
        se = np.hypot(
            se, np.ptp(weighted_quantile(position[some], units[some], np.array([0.25, 0.75]))) / 1000
        )
        kinds = np.broadcast_to(data.tail_class + 16 * _spike_class(sample), len(se))
        width = 2 * sample.size**-0.25

        def keys(rows: Rows) -> tuple[Array, Array]:
            return bin_key(position[rows], se[rows], kinds[rows], width, min(0.7 / width, 4))

        while (count := len(np.unique(keys(some)[0]))) > MOST_BINS and width < 1e30:
            width *= max(np.sqrt(count / MOST_BINS), 1.3)
        key, along = keys(slice(None))
        order = np.arange(len(key))
        if not isinstance(some, slice):  # a crowded bin needs only some of its rows to be sorted
            index = numbered(key)
            order = np.flatnonzero(sample.lots * np.bincount(index)[index] < CROWD)
            order = np.union1d(
                order, np.flatnonzero(np.bincount(index[order], minlength=index.max() + 1)[index] == 0)
            )
            units = units * (np.bincount(index, units) / np.bincount(index[order], units[order]))[index]
        order = order[np.lexsort((sample.lots[order], along[order], key[order]))]
        starts = np.flatnonzero(np.diff(key[order], prepend=key[order[0]] - 1))
        totals, through = np.add.reduceat(units[order], starts), np.cumsum(units[order])
        if sample.size <= ALL_MEMBERS:
            return cls(sample.take(order), starts, totals)
        wanted = (np.cumsum(totals) - totals)[:, None] + totals[:, None] * (
            np.arange(MEMBERS) + 0.4
        ) / MEMBERS
        picked = np.searchsorted(through, wanted)
        inside = np.clip(picked, starts[:, None], np.append(starts[1:], len(order))[:, None] - 1)
        chosen, times = np.unique(inside, return_counts=True)
        shares = times * totals[np.searchsorted(starts, chosen, "right") - 1] / MEMBERS
        return cls(sample.take(order[chosen], shares), np.searchsorted(chosen, starts), totals)

    def log_evidence(self, components: Family) -> Array:
        logs = np.maximum(self.members.log_evidence(components), -1e200)
        return np.add.reduceat(logs * self.members.units, self.starts, axis=1) / self.totals


def _spike_class(sample: Sample) -> Array | int:
    """Rows that are alike for the rest of the shape may differ in how well an unmoved spike explains them."""
    data = sample.data
    if data.is_discrete:  # a bound explains only the rows that are at it
        return (data.raw == data.link.low) + 2 * (data.raw == data.link.high)
    if sample.spike is None or not sample.place:
        return 0
    (position, se), before = data.stabilised(), sample.unmoved.stabilised()
    gain = ((before[0] - sample.spike) / before[1]) ** 2 - ((position - sample.spike) / se) ** 2
    return 4 + np.clip(np.rint(np.arcsinh(gain + 2 * sample.place.spike_odds)), -3, 3).astype(np.int64)
