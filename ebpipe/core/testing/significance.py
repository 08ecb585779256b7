"""Significance tests, given as p, as z, or as an estimate with its se and df: each form from the others."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.checks import checked
from ebpipe.core.errors import require, unknown
from ebpipe.core.fit import Parameter

Alternative: TypeAlias = Literal["two-sided", "greater", "less"]

# A tail area that has rounded to 0 or 1 stands for the nearest one that has not, so that z stays finite.
LEAST_TAIL = float(np.finfo(float).smallest_subnormal)
GREATEST_TAIL = 1 - float(np.finfo(float).epsneg)


@dataclass(frozen=True)
class Significance:
    """The outcomes of many tests.

    >>> Significance.of(p=[1e-20]).z.round(6)
    array([9.336045])
    """

    given: Columns
    alternative: Alternative

    @classmethod
    def of(cls, alternative: Alternative = "two-sided", **roles: ArrayLike | None) -> Self:
        if alternative not in get_args(Alternative):
            raise unknown("alternative", alternative, get_args(Alternative))
        require(
            {role for role, values in roles.items() if values is not None}
            in ({"p"}, {"z"}, {"estimate", "se"}, {"estimate", "se", "df"}),
            "Give p, or z, or estimate and se with an optional df: one of the three.",
        )
        return cls(checked(**roles), alternative)

    def __len__(self) -> int:
        return len(next(iter(self.given.values())))

    @property
    def signed(self) -> bool:
        """False for two-sided p-values, which give |z| alone."""
        return "p" not in self.given or self.alternative != "two-sided"

    @cached_property
    def p(self) -> Array:
        if "p" in self.given:
            return self.given["p"]
        return map_blocks(lambda rows: {"p": self._p(rows)}, len(self))["p"]

    @cached_property
    def z(self) -> Array:
        if "z" in self.given:
            return self.given["z"]
        return map_blocks(lambda rows: {"z": self._z(rows)}, len(self))["z"]

    def derived(self, form: Literal["p", "z"]) -> Columns:
        """That form as a result column, unless it was given."""
        return {} if form in self.given else {form: getattr(self, form)}

    def _statistic(self, rows: slice) -> Array:
        given = self.given
        return given["z"][rows] if "z" in given else given["estimate"][rows] / given["se"][rows]

    def _null_cdf(self, x: Array, rows: slice) -> Array:
        return special.stdtr(self.given["df"][rows], x) if "df" in self.given else special.ndtr(x)

    def _p(self, rows: slice) -> Array:
        statistic = self._statistic(rows)
        if self.alternative == "two-sided":
            return 2 * self._null_cdf(-np.abs(statistic), rows)
        return self._null_cdf(statistic if self.alternative == "less" else -statistic, rows)

    def _z(self, rows: slice) -> Array:
        if "p" in self.given:
            z = _normal_quantile(self.given["p"][rows] / (1 if self.signed else 2))
            return z if self.alternative == "less" else 0 - z
        statistic = self._statistic(rows)
        if "df" not in self.given:
            return statistic
        return np.copysign(_normal_quantile(self._null_cdf(-np.abs(statistic), rows)), statistic)


def _normal_quantile(tail: Array) -> Array:
    return special.ndtri(np.clip(tail, LEAST_TAIL, GREATEST_TAIL))


def family_size(n_tests: int | None, n: int) -> int:
    """How many tests were made, of which `n` are at hand."""
    size = n if n_tests is None else n_tests
    require(
        n <= size <= 2**53, f"n_tests is {n_tests}: it must be from {n}, the number of tests given, to 2^53."
    )
    return size


def looks_filtered(p: Array) -> bool:
    """Null p-values are uniform, so a whole family of tests has some large ones."""
    return len(p) >= 10 and p.max() <= 0.25


def filtered_note(p: Array) -> str:
    return (
        f"No p-value is above {p.max():.3g}, so the table looks filtered. If so, these results are too "
        "hopeful: give every test, or set n_tests to the number that were made."
    )


def discoveries(error_rate: Array, fdr: float) -> tuple[Columns, dict[str, Parameter]]:
    """The `discovery` column, and the parameter that counts it."""
    require(0 < fdr < 1, f"fdr must be between 0 and 1, not {fdr}.")
    found = error_rate <= fdr
    return {"discovery": found}, {"discoveries": Parameter(float(np.count_nonzero(found)))}
