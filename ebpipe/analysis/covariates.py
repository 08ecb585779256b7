"""Covariates as numeric terms: columns, and the terms of formulas."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ebpipe.analysis.formulas import Expression, columns_in, evaluate, expand, find_column
from ebpipe.analysis.labels import as_label
from ebpipe.core.arrays import Array, Columns
from ebpipe.core.checks import Problem
from ebpipe.core.errors import require
from ebpipe.files.numbers import read_number

MAX_TERMS = 200


@dataclass(frozen=True)
class Factor:
    """A column, or an expression of columns."""

    text: str
    levels: Sequence[str] | None = None  # of a category
    has_baseline: bool = True  # whether the first level gets no term
    learned: dict[str, Any] | None = None  # an expression's knots and centres; None for a column

    @property
    def columns(self) -> list[str]:
        return [self.text] if self.learned is None else columns_in(self.text)


@dataclass(frozen=True)
class Covariate:
    """A column; or, if it has `factors`, a formula's term, which is their product."""

    column: str  # or the term's text
    levels: Sequence[str] | None = None  # of a category; the first is the baseline
    factors: Sequence[Factor] = ()
    cells: Sequence[int] | None = None  # the combinations of levels that were seen

    @property
    def parts(self) -> Sequence[Factor]:
        return self.factors or [Factor(self.column, self.levels)]


def columns_read(covariates: Sequence[Covariate]) -> list[str]:
    return list(dict.fromkeys(name for c in covariates for part in c.parts for name in part.columns))


def categories(covariates: Sequence[Covariate]) -> list[str]:
    """The columns that are read as labels."""
    return list(dict.fromkeys(part.text for c in covariates for part in c.parts if part.levels))


def learn_covariates(
    table: pl.DataFrame, texts: Sequence[str], categorical: Sequence[str], weights: Array | None = None
) -> list[Covariate]:
    """Each term's levels, knots and centres. `weights` says how many units a row stands for."""
    expanded = [term for text in texts for term in expand(text, table.columns)]
    columns = {name.casefold() for term in expanded for part in term for name in part.columns}
    for name in categorical:
        require(name.casefold() in columns, f"categorical names '{name}', which is not among the covariates.")
    labelled = {name.casefold() for name in categorical}
    units = np.ones(len(table)) if weights is None else weights

    def learn(part: Expression) -> tuple[Factor, int]:
        """The factor, and how many columns it has at most."""
        if not part.is_column:
            learned: dict[str, Any] = {}
            width = len(evaluate(part.text, _numbers(table, part.columns), learned, units))
            return Factor(part.text, learned=learned), width
        if not part.is_category and part.text.casefold() not in labelled and _is_numeric(table[part.text]):
            return Factor(part.text), 1
        levels = as_label(table[part.text]).drop_nulls().unique().sort().to_list()
        return Factor(part.text, levels), len(levels)

    known = {part: learn(part) for part in {part: None for term in expanded for part in term}}
    keys = {part: (factor.text, factor.levels is None) for part, (factor, _) in known.items()}
    terms: dict[frozenset[tuple[str, bool]], tuple[Expression, ...]] = {frozenset(): ()}  # the intercept
    for term in expanded:
        terms.setdefault(frozenset(keys[part] for part in term), term)
    covariates, size = [], 0
    for whole, term in list(terms.items())[1:]:
        # As in R, a category has a baseline if the model also has the term without it.
        factors = [replace(known[part][0], has_baseline=whole - {keys[part]} in terms) for part in term]
        size += math.prod(
            known[part][1] - bool(f.levels and f.has_baseline) for part, f in zip(term, factors, strict=True)
        )
        require(
            size <= MAX_TERMS,
            f"The covariates make {size:,} terms or more, past the limit of {MAX_TERMS}. "
            "Give a column of many labels to `by`.",
        )
        covariates.append(_covariate(table, factors, units))
    return covariates


def encode(table: pl.DataFrame, covariates: Sequence[Covariate]) -> tuple[Columns, list[Problem]]:
    """The terms, and the rows for which there are none. The table may spell a column in another case."""
    terms: Columns = {}
    found: list[Problem] = []
    for covariate in covariates:
        coded = [_coded(table, factor, found) for factor in covariate.parts]
        product = {
            ":".join(names): _product([part[name] for part, name in zip(coded, names, strict=True)])
            for names in itertools.product(*coded)
        }
        if covariate.cells is not None:
            is_new = ~np.isin(_cells(table, covariate.factors), covariate.cells)
            found.append(
                Problem(f"{covariate.column} has a combination that the fit never saw", is_new, False)
            )
        if covariate.factors and product:
            is_lost = ~np.isfinite(list(product.values())).all(axis=0)
            found.append(Problem(f"{covariate.column} has no value", is_lost, False))
        terms |= product
    return terms, found


def _covariate(table: pl.DataFrame, factors: Sequence[Factor], units: Array) -> Covariate:
    if len(factors) == 1 and factors[0].learned is None:
        return Covariate(factors[0].text, factors[0].levels)
    cells = None
    if any(factor.levels for factor in factors):
        seen = _cells(table, factors)
        cells = np.unique(seen[~np.isnan(seen) & (units > 0)]).astype(int).tolist()
    return Covariate(":".join(factor.text for factor in factors), None, factors, cells)


def _coded(table: pl.DataFrame, factor: Factor, found: list[Problem]) -> Columns:
    """A factor's columns of numbers. Its inputs' problems are added to `found`."""
    name = factor.text
    if factor.levels is not None:
        labels, code = _codes(table, factor)
        found.append(Problem(f"{name} is missing", labels.is_null().to_numpy(), False))
        found.append(Problem(f"{name} has a value that the fit never saw", np.isnan(code), False))
        levels = list(enumerate(factor.levels))[factor.has_baseline :]
        return {f"{name}={level}": (code == i).astype(float) for i, level in levels}
    numbers = _numbers(table, factor.columns)
    found += [Problem(f"{n} is missing or not a number", ~np.isfinite(x), False) for n, x in numbers.items()]
    if factor.learned is None:
        return dict(numbers)
    basis = evaluate(name, numbers, factor.learned)
    return {name: basis[0]} if len(basis) == 1 else {f"{name}[{i}]": x for i, x in enumerate(basis, 1)}


def _numbers(table: pl.DataFrame, names: Sequence[str]) -> Columns:
    return {name: read_number(table[find_column(name, table.columns)])[0] for name in names}


def _codes(table: pl.DataFrame, category: Factor) -> tuple[pl.Series, Array]:
    """Each row's label, and its place among the levels, or NaN."""
    levels = category.levels or []
    labels = as_label(table[find_column(category.text, table.columns)], levels)
    return labels, labels.cast(pl.Enum(levels), strict=False).to_physical().cast(float).to_numpy()


def _cells(table: pl.DataFrame, factors: Sequence[Factor]) -> Array:
    """A number for each row's combination of levels."""
    cell = np.zeros(len(table))
    for factor in factors:
        if factor.levels:
            cell = cell * len(factor.levels) + _codes(table, factor)[1]
    return cell


@np.errstate(all="ignore")
def _product(values: Sequence[Array]) -> Array:
    return math.prod(values[1:], start=values[0])


def _is_numeric(column: pl.Series) -> bool:
    """Numbers, also where a stray word has kept them text. Codes such as 007, or 1 to 9 and X, are not."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    distinct = column.unique().drop_nulls()
    has_units = distinct.str.contains(r"^\s*-?[$€£]\s*\d|\d\s*[%€]\s*$")
    require(
        has_units.sum() <= max(10, len(distinct) / 2),
        f"Column '{column.name}' holds values such as {distinct.filter(has_units).min()!r}. Take the signs "
        "off to fit a slope, or list the column in the option `categorical`.",
    )
    words = read_number(distinct)[1].sum()
    is_measured = distinct.str.contains(r"^\s*-?\d*\.\d").any() or (words and len(distinct) > 20)
    return bool(is_measured) and words <= len(distinct) / 10
