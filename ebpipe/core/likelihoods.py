"""How an observation depends on its unit's true value θ. Each class holds the observations of many units.

Vectors run over rows. A θ of shape (k, 1) or (k, rows) gives log densities of shape (k, rows), with all
constants included.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array, Rows
from ebpipe.core.checks import checked
from ebpipe.core.errors import InputError
from ebpipe.core.special import LOG_ROOT_2PI, log_choose

ONE_TRIAL = "With one trial a row, only the prior's mean is identified."


class Likelihood(ABC):
    @abstractmethod
    def log_density(self, theta: Array) -> Array: ...

    @property
    @abstractmethod
    def raw(self) -> Array:
        """Each unit's own estimate of θ, with no shrinkage; NaN where it has none."""

    def take(self, rows: Rows) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))


@dataclass(frozen=True)
class Poisson(Likelihood):
    """count ~ Poisson(θ exposure)"""

    count: Array
    exposure: Array

    @classmethod
    def of(cls, count: ArrayLike, exposure: ArrayLike | None = None) -> Self:
        return cls(**checked(count=count, exposure=1.0 if exposure is None else exposure))

    def log_density(self, theta: Array) -> Array:
        constant = special.xlogy(self.count, self.exposure) - special.gammaln(self.count + 1)
        return _times_log(self.count, np.log, theta) - theta * self.exposure + constant

    @property
    def raw(self) -> Array:
        return _ratio(self.count, self.exposure)


@dataclass(frozen=True)
class Binomial(Likelihood):
    """successes ~ Binomial(trials, θ)"""

    successes: Array
    trials: Array

    @classmethod
    def of(cls, successes: ArrayLike, trials: ArrayLike) -> Self:
        return cls(**checked(successes=successes, trials=trials))

    @property
    def failures(self) -> Array:
        return self.trials - self.successes

    def log_density(self, theta: Array) -> Array:
        kernel = _times_log(self.successes, np.log, theta) + _times_log(self.failures, np.log1p, -theta)
        return kernel + log_choose(self.trials, self.successes)

    @property
    def raw(self) -> Array:
        return _ratio(self.successes, self.trials)


@dataclass(frozen=True)
class Normal(Likelihood):
    """estimate ~ N(θ, se²)"""

    estimate: Array
    se: Array

    @classmethod
    def of(cls, estimate: ArrayLike, se: ArrayLike | None = None) -> Self:
        return cls(**checked(estimate=estimate, se=1.0 if se is None else se))

    def log_density(self, theta: Array) -> Array:
        return -0.5 * ((self.estimate - theta) / self.se) ** 2 - (np.log(self.se) + LOG_ROOT_2PI)

    @property
    def raw(self) -> Array:
        return self.estimate


@dataclass(frozen=True)
class StudentT(Likelihood):
    """(estimate - θ) / se ~ t(df)"""

    estimate: Array
    se: Array
    df: Array

    @classmethod
    def of(cls, estimate: ArrayLike, se: ArrayLike, df: ArrayLike) -> Self:
        columns = checked(estimate=estimate, se=se, df=df)
        return cls(**columns | {"df": np.minimum(columns["df"], 1e12)})  # an infinite df is a normal

    def log_density(self, theta: Array) -> Array:
        constant = special.betaln(self.df / 2, 0.5) + 0.5 * np.log(self.df) + np.log(self.se)
        return -(self.df + 1) / 2 * np.log1p(((self.estimate - theta) / self.se) ** 2 / self.df) - constant

    @property
    def raw(self) -> Array:
        return self.estimate


def shows_mean_alone(data: Likelihood) -> bool:
    """With one trial a row, all priors that have the same mean fit equally well."""
    return isinstance(data, Binomial) and bool(data.trials.max() <= 1)


def likelihood_of(roles: Mapping[str, ArrayLike | None]) -> Likelihood:
    """The likelihood that the given roles imply. Roles that are None, and other roles, are passed over."""
    match {role: values for role, values in roles.items() if values is not None}:
        case {"count": count}:
            return Poisson.of(count, roles.get("exposure"))
        case {"successes": successes, "trials": trials}:
            return Binomial.of(successes, trials)
        case {"estimate": estimate, "se": se, "df": df}:
            return StudentT.of(estimate, se, df)
        case {"estimate": estimate, "se": se}:
            return Normal.of(estimate, se)
        case {"z": z}:
            return Normal.of(z)
    forms = {"count": "count", "successes": "successes and trials", "estimate": "estimate and se", "z": "z"}
    raise InputError(f"Give {', or '.join(form for role, form in forms.items() if role in roles) or 'data'}.")


@np.errstate(divide="ignore", invalid="ignore")
def _times_log(count: Array, log: np.ufunc, theta: Array) -> Array:
    """As xlogy, with a logarithm for each θ and not for each cell."""
    logs = log(theta)
    return np.where(count > 0, count * logs, 0) if np.isinf(logs).any() else count * logs


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0)
