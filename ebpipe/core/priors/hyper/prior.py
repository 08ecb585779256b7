"""The prior of a gamma prior's shape, and of its rate or its mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.errors import require, unknown
from ebpipe.core.special import LOG_ROOT_2PI

Choices: TypeAlias = Mapping[str, Mapping[str, Sequence[float]]]
LAWS = {"uniform": "0 ≤ low < high", "gamma": "shape > 0, rate > 0", "lognormal": "median > 0, sd of log > 0"}
DEFAULT_SHAPE = 2.0
DEFAULT_LOG_SD = 2.0
REACH = 100.0  # in logs: how far from its centre a hyperparameter is looked for


@dataclass(frozen=True)
class Law:
    """The distribution of the log of a positive number."""

    kind: str
    first: float
    second: float

    @classmethod
    def of(cls, name: str, choice: Mapping[str, Sequence[float]]) -> Self:
        require(len(choice) == 1, f"Give {name} one hyperprior, as in {name} = {{ uniform = [0, 10] }}.")
        ((kind, values),) = choice.items()
        if kind not in LAWS:
            raise unknown("hyperprior", kind, LAWS)
        require(
            len(values) == 2
            and np.isfinite(values).all()
            and (0 <= values[0] < values[1] if kind == "uniform" else min(values) > 0),
            f"The {kind} hyperprior of {name} takes two finite numbers: {LAWS[kind]}.",
        )
        return cls(kind, *values)

    @property
    def bounds(self) -> tuple[float, float]:
        if self.kind == "uniform":
            return np.log(self.first or self.second * np.exp(-REACH)), np.log(self.second)
        centre = np.log(self.first / self.second if self.kind == "gamma" else self.first)
        return centre - REACH, centre + REACH

    def log_density(self, t: Array) -> Array:
        """Within its bounds."""
        a, b = self.first, self.second
        if self.kind == "uniform":
            return t - np.log(b - a)
        if self.kind == "gamma":
            return a * (t + np.log(b)) - b * np.exp(t) - special.gammaln(a)
        return -0.5 * ((t - np.log(a)) / b) ** 2 - np.log(b) - LOG_ROOT_2PI


@dataclass(frozen=True)
class Hyperprior:
    shape: Law
    scale: Law  # of the rate, or of the mean
    is_of_mean: bool

    @classmethod
    def of(cls, choices: Choices, pooled_mean: float) -> Self:
        """What is not chosen is wide and lognormal. Centred on the data, the mean's has no scale."""
        for name in sorted(choices.keys() - {"shape", "rate", "mean"}):
            raise unknown("hyperparameter", name, ("shape", "rate", "mean"))
        require(not {"rate", "mean"} <= choices.keys(), "Give a hyperprior to rate or to mean, not to both.")
        laws = {
            "shape": Law("lognormal", DEFAULT_SHAPE, DEFAULT_LOG_SD),
            "mean": Law("lognormal", pooled_mean, DEFAULT_LOG_SD),
        } | {name: Law.of(name, choice) for name, choice in choices.items()}
        return cls(laws["shape"], laws.get("rate", laws["mean"]), "rate" not in laws)

    def ratio_has_variance(self, events: float, total_shape: float) -> bool:
        """Whether shape / scale surely has a posterior variance.

        Near a scale of 0 the likelihood is a power of it: the events, or the units' least total shape.
        """
        return self.scale.kind == "lognormal" or (events if self.is_of_mean else total_shape) > 5

    def log_rate_bounds(self, log_shape: Array) -> tuple[Array, Array]:
        low, high = (np.full_like(log_shape, bound) for bound in self.scale.bounds)
        return (log_shape - high, log_shape - low) if self.is_of_mean else (low, high)

    def log_density(self, log_shape: Array, log_rate: Array) -> Array:
        log_scale = log_shape - log_rate if self.is_of_mean else log_rate
        return self.shape.log_density(log_shape) + self.scale.log_density(log_scale)
