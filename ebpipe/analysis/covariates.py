"""Covariate columns as numeric terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from ebpipe.analysis.labels import as_label
from ebpipe.core.arrays import Columns
from ebpipe.core.checks import Problem
from ebpipe.core.errors import require
from ebpipe.files.numbers import read_number

MAX_TERMS = 200


@dataclass(frozen=True)
class Covariate:
    column: str
    levels: Sequence[str] | None = None  # of a category; the first is the baseline


def learn_covariates(
    table: pl.DataFrame, columns: Sequence[str], categorical: Sequence[str]
) -> list[Covariate]:
    for name in categorical:
        require(name in columns, f"categorical names '{name}', which is not among the covariates.")
    covariates = [
        Covariate(name)
        if name not in categorical and _is_numeric(table[name])
        else Covariate(name, as_label(table[name]).drop_nulls().unique().sort().to_list())
        for name in columns
    ]
    terms = sum(len(c.levels) - 1 if c.levels else 1 for c in covariates)
    require(
        terms <= MAX_TERMS,
        f"The covariates make {terms:,} terms, past the limit of {MAX_TERMS}. "
        "Give a column of many labels to `by`.",
    )
    return covariates


def encode(table: pl.DataFrame, covariates: Sequence[Covariate]) -> tuple[Columns, list[Problem]]:
    """The terms, and the rows for which there are none."""
    terms: Columns = {}
    found = []
    for covariate in covariates:
        name, column = covariate.column, table[covariate.column]
        if covariate.levels is None:
            terms[name] = read_number(column)[0]
            found.append(Problem(f"{name} is missing or not a number", ~np.isfinite(terms[name]), False))
        else:
            labels = as_label(column, covariate.levels)
            code = labels.cast(pl.Enum(covariate.levels), strict=False).to_physical().to_numpy()
            terms |= {
                f"{name}={level}": (code == i).astype(float) for i, level in enumerate(covariate.levels) if i
            }
            found.append(Problem(f"{name} is missing", labels.is_null().to_numpy(), False))
            found.append(Problem(f"{name} has a value that the fit never saw", np.isnan(code), False))
    return terms, found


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
