"""Numbers from a column of any type, and from text as people type it."""

import sys
from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from ebpipe.core.arrays import Array
from ebpipe.core.errors import require

MISSING = ["", ".", "NA", "na", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan"]
MISSING += ["NULL", "null", "None", r"\N"]

MINUS = "[−–—‐‑‒﹣－]"
GAP = "[ '’\u00a0\u202f\u2009]"  # between thousands, with either decimal mark
CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|EUR|USD|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|kr\.?|zł|Kč)"
FOOTNOTE_MARKS = r"( ?([*†‡§¶#⁰¹²³⁴-⁹ᵃ-ᵛᶜ⁽⁾]|\([a-z]\)|\[[0-9a-z]{1,2}\]))+$"
BELOW, ABOVE = r"^([pP] ?)?(<=?|≤|=) ?", r"^([pP] ?)?(>=?|≥) ?[01]?[.,][0-9]+$"


def _number(grouped: str, decimal: str) -> str:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({GAP}[0-9]{{3}})+|{grouped})"
    return rf"^[-+]?({whole}({decimal}[0-9]*)?|{decimal}[0-9]+)([eE][-+]?[0-9]+)?$"


WITH_POINT = _number(r"[1-9][0-9]{0,2}(,[0-9]{2,3})*,[0-9]{3}", r"\.")
WITH_COMMA = _number(r"[1-9][0-9]{0,2}(\.[0-9]{3})+", ",")


def undressed(text: pl.Series, role: str | None) -> pl.Series:
    """A number's sign, digits and marks, without what people type around them.

    Any minus sign counts. The rest comes off only in a column with a `role`, which is known to hold numbers.
    """
    text = text.str.replace_all(MINUS, "-")
    if role is None:
        return text
    text = text.str.replace_all(r"\p{Cf}", "")  # marks of direction or joining, which cannot be seen
    text = text.str.replace("^10[⁰¹²³⁴-⁹]", "$0^")  # a power, not a footnote
    text = text.str.replace(FOOTNOTE_MARKS, "").str.normalize("NFKC")
    text = text.str.replace(rf" ?{CURRENCY} ?", "").str.replace(r" ?%(\)?)$", "$1")
    text = text.str.replace(r" ?[×x] ?10\^", "e").str.replace(r"^([0-9.,]+)-$", "-$1")
    # Accountants put brackets around a negative number, and journals around a standard error.
    text = text.str.replace(r"^\( ?(.*?) ?\)$", "$1" if role.endswith("se") else "-$1")
    if role == "p":  # the largest value that a bound allows is still a valid p-value
        text = text.str.replace(BELOW, "").str.replace(ABOVE, "1")
    return text.str.replace("^- ", "-")


def respelled(text: pl.Series, mark: str | None) -> pl.Series:
    """Numbers as programs write them, and null for other cells. `mark` decides 1,234 and 1.234."""
    point, comma = text.str.contains(WITH_POINT), text.str.contains(WITH_COMMA)
    if mark is None:  # 1.234 is as programs write it, but 1,234 could be either
        point &= ~(comma & text.str.contains(","))
        comma &= ~text.str.contains(r"^[-+]?[1-9][0-9]{0,2},[0-9]{3}$")
    comma = comma if mark == "," else comma & ~point
    gaps = dict.fromkeys(GAP[1:-1], "")
    with_point = only(text, point).str.replace_many(gaps | {",": ""})
    return only(text, comma).str.replace_many(gaps | {".": "", ",": "."}).fill_null(with_point)


def as_typed(text: pl.Series, mark: str | None, role: str | None) -> pl.Series:
    """`respelled`, for numbers that may be dressed. A percentage is hundredths."""
    plain = respelled(undressed(text, role), mark)
    parts = only(plain, text.str.contains("[%％]")).str.to_lowercase().str.split_exact("e", 1)
    digits, exponent = parts.struct.unnest()
    return (
        digits + "e" + (exponent.cast(pl.Int64, strict=False).fill_null(0) - 2).cast(pl.String)
    ).fill_null(plain)


def is_marked(cells: pl.Series, marks: Sequence[str]) -> pl.Series:
    """Where a cell is one of the user's marks for a missing number. -999 is also -999.0."""
    values = pl.Series(marks, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_list()
    found = cells.cast(pl.String).is_in(marks)
    return found | cells.cast(pl.Float64, strict=False).is_in(values).fill_null(False) if values else found


def only(cells: pl.Series, keep: pl.Series) -> pl.Series:
    """Null in place of the other cells, which patterns then skip."""
    return pl.select(pl.when(keep).then(cells)).to_series()


def read_number(column: pl.Series) -> tuple[Array, Array]:
    """The column's values, NaN where there is none, and where that is because it holds something else."""
    kind = column.dtype
    require(
        not (kind.is_nested() or kind.is_temporal()), f"Column '{column.name}' holds {kind}, not numbers."
    )
    if _is_number(kind):
        return column.cast(pl.Float64).to_numpy(), np.zeros(len(column), bool)
    values = column.to_frame("x").select(as_number(pl.col("x"), kind)).to_series()
    is_missing = column.cast(pl.String).str.strip_chars().is_in(MISSING) if is_text(kind) else False
    return values.to_numpy(), (values.is_null() & ~(column.is_null() | is_missing)).to_numpy()


def as_number(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The column as Float64: null where it is missing or unreadable.

    Text too small for a double, such as the p-value 1e-400, gives the smallest double rather than zero.
    """
    if _is_number(dtype):
        return column.cast(pl.Float64).fill_nan(None)
    if not is_text(dtype):
        return pl.when(False).then(column.is_null().cast(pl.Float64))
    return column.cast(pl.String).str.strip_chars().map_batches(_values, pl.Float64, is_elementwise=True)


def _values(text: pl.Series) -> pl.Series:
    parse = partial(pl.Series.cast, dtype=pl.Float64, strict=False)
    text = as_typed(only(text, parse(text).is_null()), None, "").fill_null(text)
    value = parse(text).fill_nan(None)
    is_out_of_range = ((value == 0) | value.is_infinite()) & text.str.contains(r"^[^eE]*[1-9]")
    smallest = pl.when(text.str.starts_with("-")).then(-sys.float_info.min).otherwise(sys.float_info.min)
    return pl.select(pl.when(~is_out_of_range).then(value).when(value == 0).then(smallest)).to_series()


def _is_number(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Null)


def is_text(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum)
