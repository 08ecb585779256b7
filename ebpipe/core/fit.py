"""What every method returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.likelihoods import Likelihood, Normal, StudentT
from ebpipe.core.mixture import Mixture
from ebpipe.core.regression import Regression

Status = Literal["ok", "boundary", "not_identified", "not_converged", "failed"]


class Parameter(NamedTuple):
    value: float
    se: float | None = None


@dataclass(frozen=True)
class Model:
    """All that it takes to score a row, old or new.

    `average` gives the prior averaged over the uncertainty of its own estimation, E[G | data]. Bayes'
    rule on that yields the default sd and interval. It is a function so that only those pay for it.
    """

    prior: Mixture
    average: Callable[[], Mixture] | None = None
    se_power: float = 0.0  # the prior is that of θ / se^se_power
    regression: Regression | None = None

    @cached_property
    def averaged(self) -> Mixture:
        return self.average() if self.average else self.prior

    def for_rows(
        self, data: Likelihood, covariates: Mapping[str, Array] | None = None, *, averaged: bool = False
    ) -> Mixture:
        """The prior, or the averaged prior, of each of these rows."""
        prior = self.averaged if averaged else self.prior
        if self.regression:
            prior = self.regression.apply(prior, covariates or {}, averaged=averaged)
        if self.se_power and isinstance(data, Normal | StudentT):
            prior = Mixture(prior.weights, prior.components.scaled(data.se**self.se_power))
        return prior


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
        How far a segment's prior leans on the pooled one, from 0 to 1.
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
