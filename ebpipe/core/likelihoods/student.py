"""(estimate - θ) / se ~ t(df): a normal whose precision is λ / se², with λ ~ Gamma(df / 2, df / 2).

A normal prior has no closed form here, so λ is integrated out by the trapezoid rule in its logarithm.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array
from ebpipe.core.checks import checked
from ebpipe.core.families import Family, Normals
from ebpipe.core.likelihoods.base import AtomTerms
from ebpipe.core.likelihoods.normal import Measured, Normal
from ebpipe.core.mixture import Blend
from ebpipe.core.truncated import TruncatedTs

NODES = ((6, 12), (1.5, 24), (0, 40))  # from each df up, as heavy tails span a wide range of λ
MOST_NODES, FAR = 64, 4.0
DEPTHS = (16.0, 7.0)  # the nodes span the log λ whose density is within these of its peak, below and above


@dataclass(frozen=True)
class StudentT(Measured):
    """
    >>> data, point = StudentT.of([3], [1], [4]), np.zeros((1, 1))
    >>> data.log_density(point).round(1), data.log_evidence(Normals(point, point)).round(1)
    (array([[-3.9]]), array([[-3.9]]))
    """

    df: Array

    @classmethod
    def of(cls, estimate: ArrayLike, se: ArrayLike, df: ArrayLike) -> Self:
        columns = checked(estimate=estimate, se=se, df=df)
        return cls(**columns | {"df": np.minimum(columns["df"], 1e12)})  # an infinite df is a normal

    def log_density(self, theta: Array) -> Array:
        constant = special.betaln(self.df / 2, 0.5) + 0.5 * np.log(self.df) + np.log(self.se)
        return -(self.df + 1) / 2 * np.log1p(((self.estimate - theta) / self.se) ** 2 / self.df) - constant

    @property
    def tail_class(self) -> Array:
        return np.minimum(12 / self.df, 15).astype(np.int64)

    @property
    def has_chart(self) -> bool:
        return not np.ptp(self.df)

    def noise(self, theta: Array | float) -> Array:
        """Under 3 df the variance is vast or infinite, and no guide."""
        return self.se**2 * (1 + 2 / np.maximum(self.df - 2, 1))

    def log_evidence(self, prior: Family) -> Array:
        return np.logaddexp.reduce(self._by_node(prior)[0], axis=-1)

    def posterior(self, prior: Family) -> Blend:
        logs, data, each = self._by_node(prior)
        return Blend(special.softmax(logs, axis=-1), data.posterior(each))

    def atom_terms(self, at: Array) -> AtomTerms:
        rows = (self.estimate, 1 / (self.se * np.sqrt(self.df)), -(self.df + 1) / 2)
        return AtomTerms("student", rows, np.array([at, at]), self.log_density(self.estimate))

    def errors(self, size: tuple[int, ...], rng: np.random.Generator) -> Array:
        return rng.standard_t(self.df, size)

    def truncated(self, lower: Array, upper: Array) -> TruncatedTs:
        df = self.df[:1] if (self.df == self.df[:1]).all() else self.df  # so that it is worked on once
        return TruncatedTs(self.estimate[None], self.se[None], lower, upper, df[None])

    def _by_node(self, prior: Family) -> tuple[Array, Normal, Normals]:
        """With a last axis for λ: the joint log density, the normal observations, and the prior."""
        below, above = (2 * depth / self.df[:, None] for depth in DEPTHS)
        low = -np.sqrt(2 * below) - below * np.sqrt(below / (below + 4))
        high = np.log1p(np.sqrt(2 * above) + 2 * above / 3)
        prior = self.conjugate(prior, Normals)
        # An estimate far from most of the prior may owe that to a λ as small as df / z².
        z = (self.estimate - np.median(prior.mean, axis=0)) / np.hypot(self.se, np.median(prior.sd, axis=0))
        lowest = low - np.maximum(np.log1p(np.minimum(np.abs(z), 1e8) ** 2 / self.df) - FAR, 0)[:, None]
        size = next(n for least, n in NODES if self.df.min() >= least) * np.max(
            (high - lowest) / (high - low)
        )
        log_precision = lowest + (high - lowest) * np.linspace(0, 1, min(int(size), MOST_NODES))
        log_weights = special.log_softmax(
            self.df[:, None] / 2 * (log_precision - np.expm1(log_precision)), axis=1
        )
        data = Normal(self.estimate[:, None], self.se[:, None] * np.exp(-log_precision / 2))
        each = prior.map(lambda field: field[..., None])
        return log_weights + data.log_evidence(each), data, each
