"""A fitted model, as plain data: all that it takes to give any row its prior.

    link(θ)   = pivot + shift + stretch × (link(τ) - pivot),   τ ~ shape
    shift     = covariates + trend in precision + the segment's effect
    log stretch = trend in precision + the segment's effect

A spike is a point mass of the shape that does not move.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ebpipe.core.arrays import Array, Rows
from ebpipe.core.errors import require
from ebpipe.core.families import Family, Move
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.links import IDENTITY, LINKS, LinkName
from ebpipe.core.mixture import Mixture
from ebpipe.core.predictor.trend import Trend


@dataclass(frozen=True)
class Draws:
    """Weighted draws of the shape from its posterior. They share components, and differ in their weights."""

    components: Family
    weights: Array  # (draws,)
    shares: Array | None = None  # (draws, components); None if draw k is component k alone
    level_variance: Array | float = 0.0  # of each component's link(mean), which no draw resolves
    for_rows: bool = True  # False where so many units were seen that only totals need them
    kernels: Any = None  # the `Kernels` that they were drawn over, for R's own sampler

    def averaged(self) -> Mixture:
        weights = self.weights if self.shares is None else self.weights @ self.shares
        widened = (
            self.components.widened(self.level_variance) if np.any(self.level_variance) else self.components
        )
        return Mixture(weights[:, None], widened)


@dataclass(frozen=True, eq=False)
class Shape:
    """The prior of a row that the predictor does not move."""

    prior: Mixture  # the plug-in estimate
    averaged: Mixture | None = None  # its posterior mean, which is the prior of a new row
    draws: Draws | None = None
    spike: float | None = None
    null: int | None = None  # the component of `averaged` and of `draws` that stands for no effect
    se_power: float = 0.0  # θ is in proportion to (se / se_unit)^se_power
    se_unit: float = 1.0
    reaches_bounds: bool = False  # an interval that all but reaches a bound of θ is stretched to it


class Linear(NamedTuple):
    """The normal posterior of the coefficients of `Predictor.design`."""

    coefficients: Array
    covariance: Array


class Effect(NamedTuple):
    """A segment's part of a `Linear`; or, with a last axis, that of each row's segment.

    A row's value has mean coefficients · x + mean, and variance
    (x - anchor)' covariance (x - anchor) + variance.
    """

    mean: Array | float = 0.0
    variance: Array | float = 0.0
    anchor: Array | float = 0.0


class Effects(NamedTuple):
    location: Effect = Effect()
    scale: Effect = Effect()
    spike: Effect = Effect()  # on the log odds of the spike


class Place(NamedTuple):
    """Where some rows' priors lie."""

    move: Move
    variance: Array | float = 0.0  # of the shift
    spike_odds: Array | float = 0.0

    def take(self, rows: Rows) -> "Place":
        def pick(values: Array | float) -> Array | float:
            return (
                values[..., rows] if isinstance(values, np.ndarray) and values.shape[-1:] > (1,) else values
            )

        move = self.move._replace(shift=pick(self.move.shift), stretch=pick(self.move.stretch))
        return Place(move, pick(self.variance), pick(self.spike_odds))

    def nudged(
        self, shift: Array | float = 0.0, log_stretch: Array | float = 0.0, spike_odds: Array | float = 0.0
    ) -> "Place":
        move = self.move._replace(
            shift=self.move.shift + shift, stretch=self.move.stretch * np.exp(log_stretch)
        )
        return Place(move, self.variance, self.spike_odds + spike_odds)

    def of(self, shape: Mixture, spike: float | None) -> Mixture:
        """Each row's own prior."""
        family, weights = shape.components, shape.weights
        moved = family.moved(self.move)
        if np.any(self.variance):
            moved = moved.widened(self.variance)
        if spike is not None and (stays := spikes(family, spike)).any():
            fields = zip(vars(family).values(), vars(moved).values(), strict=True)
            moved = type(family)(*(np.where(stays, old, new) for old, new in fields))
            if np.any(self.spike_odds):
                weights = weights * np.exp(stays * self.spike_odds)
                weights /= weights.sum(axis=0)
        return Mixture(weights, moved)


def spikes(family: Family, spike: float | None) -> Array:
    """Which components are the spike."""
    return family.is_point() & (family.moments()[0] == spike)


@dataclass(frozen=True, eq=False)
class Predictor:
    link: LinkName
    pivot: float
    keeps_strength: bool
    terms: Sequence[str]
    trend: Trend | None
    centre: Array  # of the terms, then of the trend's basis
    plugin: Array  # the location's coefficients for the plug-in prior
    location: Linear
    scale: Linear

    def design(self, data: Likelihood, covariates: Mapping[str, Array]) -> Array:
        """1, the terms and the trend's basis, less their centre: (coefficients, rows)."""
        missing = [term for term in self.terms if term not in covariates]
        require(not missing, f"The prior depends on covariates that were not given: {', '.join(missing)}.")
        basis = self.trend.basis(data.log_precision) if self.trend else ()
        design = np.vstack([np.ones(len(data)), *(covariates[term] for term in self.terms), *basis])
        design[1:] -= self.centre[:, None]
        return design

    def place(self, design: Array, effects: Effects, *, plugin: bool) -> Place:
        """The plug-in prior is at the estimates. The other allows for their errors, to first order."""
        shift = (self.plugin if plugin else self.location.coefficients) @ design + effects.location.mean
        log_stretch = self.scale.coefficients @ design + effects.scale.mean
        variance: Array | float = 0.0
        if not plugin:
            variance = _variance(self.location, effects.location, design)
            log_stretch = log_stretch + _variance(self.scale, effects.scale, design) / 2
        return Place(self.move(shift, np.exp(log_stretch)), variance, effects.spike.mean)

    def move(self, shift: Array | float, stretch: Array | float) -> Move:
        return Move(LINKS[self.link], self.pivot, shift, stretch, self.keeps_strength)


def _variance(linear: Linear, effect: Effect, design: Array) -> Array | float:
    if not linear.covariance.any():
        return effect.variance
    apart = design - effect.anchor
    return np.maximum(np.einsum("ij,ij->j", linear.covariance @ apart, apart), 0) + effect.variance


@dataclass(frozen=True)
class Model:
    """One segment's. Segments that were fitted together share their shape and their predictor."""

    shape: Shape
    predictor: Predictor | None = None
    effects: Effects = field(default=Effects())

    @property
    def prior(self) -> Mixture:
        """The plug-in prior of the segment, at the centre of the covariates and of the trend."""
        if not self.predictor:
            return self.shape.prior
        location, scale, spike = (effect.mean for effect in self.effects)
        return Place(self.predictor.move(location, np.exp(scale)), 0.0, spike).of(
            self.shape.prior, self.shape.spike
        )

    def place(
        self, data: Likelihood, covariates: Mapping[str, Array], *, plugin: bool = False
    ) -> Place | None:
        if not self.predictor:
            return None
        return self.predictor.place(self.predictor.design(data, covariates), self.effects, plugin=plugin)

    def placed(self, mixture: Mixture, data: Likelihood, place: Place | None) -> Mixture:
        """One of the shape's mixtures, as the prior of each of these rows."""
        shape = self.shape
        mixture = place.of(mixture, shape.spike) if place else mixture
        if shape.se_power:
            stretch = (np.exp(-data.log_precision / 2) / shape.se_unit) ** shape.se_power
            mixture = replace(mixture, components=mixture.components.moved(Move(IDENTITY, stretch=stretch)))
        return mixture

    def for_rows(
        self, data: Likelihood, covariates: Mapping[str, Array] | None = None, *, plugin: bool = True
    ) -> Mixture:
        """The plug-in prior, or the posterior mean of the prior, of each of these rows."""
        plugin = plugin or not self.shape.averaged
        mixture = self.shape.prior if plugin else self.shape.averaged
        assert mixture
        return self.placed(mixture, data, self.place(data, covariates or {}, plugin=plugin))

    def take(self, rows: Rows) -> "Model":
        """With effects that have a last axis: those at these places along it."""
        picked = (
            Effect(*(v[..., rows] if isinstance(v, np.ndarray) else v for v in e)) for e in self.effects
        )
        return replace(self, effects=Effects(*picked))


def stacked(models: Sequence[Model]) -> Model:
    """Models that differ in their effects alone, as one whose effects have a last axis."""

    def joined(values: Sequence[Array | float]) -> Array | float:
        return (
            np.hstack(values)
            if isinstance(values[0], np.ndarray)
            else np.array(values)
            if any(values)
            else 0.0
        )

    each = zip(*(model.effects for model in models), strict=True)
    return replace(models[0], effects=Effects(*(Effect(*map(joined, zip(*e, strict=True))) for e in each)))
