"""Fisher's model: species' rates follow a gamma density, so counts are negative binomial with no zeros.

With shape ν, scale σ and γ = σ / (1 + σ), y(x) is proportional to Γ(x + ν) γˣ / x!. That holds for any
ν > -1: at 0 it is the log-series, and as ν grows it tends to the Poisson. The fitted point is
(log(1 + ν), log σ). On a table that is cut off γ may be let rise to a `ceiling` above 1, and the second
coordinate is then the logit of γ / ceiling.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import optimize, special

from ebpipe.core.arrays import Array
from ebpipe.core.special import log_rising_excess
from ebpipe.core.species.table import Abundances

LOWER = np.array([-9.0, -40.0])
UPPER = np.array([14.0, 36.0])
STEP = 1e-3  # of central differences


@dataclass(frozen=True)
class FisherGamma:
    """The model fitted to a table as a multinomial on 1, ..., `max_count`, or on all positive counts."""

    table: Abundances
    point: Array
    free: Array  # which coordinates were estimated and lie inside their range
    ceiling: float = 1.0

    @classmethod
    def fit(cls, table: Abundances, ceiling: float = 1.0) -> Self:
        def loss(log_shape: float) -> float:
            return -cls.at_shape(table, log_shape, ceiling).log_likelihood

        found = optimize.minimize_scalar(loss, bounds=(LOWER[0], UPPER[0]), options={"xatol": 1e-6})
        # The likelihood levels off toward each limit, so the search stops short of one that is best.
        limit = UPPER[0] if found.x > 0 else LOWER[0]
        at_limit = loss(limit) <= found.fun + 1e-9 + 1e-13 * abs(found.fun)
        fitted = cls.at_shape(table, limit if at_limit else found.x, ceiling)
        return cls(table, fitted.point, np.array([not at_limit, fitted.free[1]]), ceiling)

    @classmethod
    def at_shape(cls, table: Abundances, log_shape: float, ceiling: float = 1.0) -> Self:
        """For a given shape, the best scale is the one that matches the mean count. 0 is the log-series."""
        mean_at = _mean_count(log_shape, table.max_count, ceiling)
        target = table.x @ table.y / table.y.sum()
        if target == 1 or mean_at(UPPER[1]) <= target:
            log_scale, inside = LOWER[1] if target == 1 else UPPER[1], False
        else:
            root = optimize.brentq(lambda at: math.log(mean_at(at) / target), LOWER[1], UPPER[1], xtol=1e-13)
            log_scale, inside = root, True
        return cls(table, np.array([log_shape, log_scale]), np.array([False, inside]), ceiling)

    @property
    def log_likelihood(self) -> float:
        return float(self.table.y @ self.log_shares(self.point, self.table.x))

    def log_shares(self, point: Array, x: Array) -> Array:
        """The log of the share of the table's species that are seen x times."""
        log_shape, log_scale = point
        log_gamma = special.log_expit(log_scale) + math.log(self.ceiling)
        if self.table.max_count:
            every = np.arange(1.0, self.table.max_count + 1)
            log_weights = _log_weights(log_shape, every) + (every - 1) * log_gamma
            return log_weights[x.astype(int) - 1] - np.logaddexp.reduce(log_weights)
        length = np.logaddexp(0, log_scale)
        power = np.expm1(log_shape) * length
        log_total = np.log(length * special.exprel(-abs(power))) + max(power, 0)
        return _log_weights(log_shape, x) + x * log_gamma - log_total

    def slopes(self, function: Callable[[Array], Array], point: Array) -> Array:
        """A row for each free coordinate."""
        steps = STEP * np.eye(2)[self.free]
        rows = [(function(point + step) - function(point - step)) / (2 * STEP) for step in steps]
        return np.reshape(rows, (len(steps), len(function(point))))

    @cached_property
    def influence(self) -> Array:
        """How each free coordinate moves with each frequency."""

        def scores(point: Array) -> Array:
            return self.slopes(lambda at: self.log_shares(at, self.table.x), point)

        information = -self.slopes(lambda at: scores(at) @ self.table.y, self.point)
        return np.linalg.pinv(information, rcond=1e-9) @ scores(self.point)

    def estimate(
        self, function: Callable[[Array], Array], factor: Array | None = None
    ) -> tuple[Array, Array]:
        """function(point), times factor @ y if that is given, and its se by the delta method."""
        y, value = self.table.y, function(self.point)
        gradient = self.slopes(function, self.point).T @ self.influence
        if factor is not None:
            value, gradient = value * (factor @ y), gradient * (factor @ y) + np.outer(value, factor)
        return value, np.sqrt(gradient**2 @ y)

    def new_species(self, t: Array) -> tuple[Array, Array]:
        """y(1) (1 - (1 + γt)^-ν) / (γν), with the observed y(1): never negative, rising and concave."""
        return self.estimate(lambda point: self.per_singleton(point, t), (self.table.x == 1).astype(float))

    def fitted_singletons(self, times: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The y(1) that the model expects, times a function of the point."""
        one, every = np.ones(1), np.ones(len(self.table.x))
        return self.estimate(lambda point: np.exp(self.log_shares(point, one)) * times(point), every)

    @property
    def adequacy(self) -> float:
        """The p-value of the deviance, for a table that is cut off."""
        y, cells = self.table.y, self.table.max_count or 0
        deviance = 2 * (y @ np.log(y / y.sum()) - self.log_likelihood)
        return float(special.chdtrc(cells - 3, max(deviance, 0))) if cells > 3 else 1.0

    def gamma(self, point: Array) -> Array:
        return self.ceiling * special.expit(point[1:])

    def per_singleton(self, point: Array, t: Array) -> Array:
        """The new species in further effort t, for each species seen once."""
        length = np.log1p(self.gamma(point) * t)
        return length / self.gamma(point) * special.exprel(-np.expm1(point[0]) * length)


def _log_weights(log_shape: float, x: Array) -> Array:
    """log(Γ(x + ν) / (Γ(1 + ν) x!))"""
    # The beta function keeps its digits at huge counts, and the rising factorial at huge shapes.
    if log_shape < 4:
        return -special.betaln(x, math.exp(log_shape)) - np.log(x) - np.log(x - 1 + math.exp(log_shape))
    return log_rising_excess(np.exp(log_shape), x - 1) + (x - 1) * log_shape - special.gammaln(x + 1)


def _mean_count(log_shape: float, max_count: int | None, ceiling: float) -> Callable[[float], float]:
    """The mean count of a species in the table, as a function of log σ."""
    shape = math.expm1(log_shape)

    def of_all(log_scale: float) -> float:
        length = math.log1p(math.exp(log_scale))
        return float(math.exp(log_scale) / (length * special.exprel(-shape * length)))

    if not max_count:
        return of_all
    every = np.arange(1.0, max_count + 1)
    log_weights = _log_weights(log_shape, every) + every * math.log(ceiling)

    def of_kept(log_scale: float) -> float:
        weights = log_weights - every * math.log1p(math.exp(-log_scale))
        weights = np.exp(weights - weights.max())
        return float(every @ weights / weights.sum())

    return of_kept
