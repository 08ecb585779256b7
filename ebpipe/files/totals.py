"""Rows of totals, found by their sums. One that was fitted as a unit would be the largest by far."""

from collections.abc import Callable

import numpy as np
import polars as pl

from ebpipe.core.errors import InputError
from ebpipe.files.numbers import as_number, is_text, read_number
from ebpipe.files.request import Request, listed
from ebpipe.files.sums import MAX_COLUMNS, SURE, Array, Table, Total, search

ADDITIVE = ("count", "exposure", "successes", "trials", "frequency")  # roles that a total must sum
HEAD = 20_000  # rows of a long table in which subtotals are looked for, before all of it is searched
SURE_WORDS = (
    r"\b((sub|grand )?-?tota(ls?|le|li|al|ux|lt)|gesamt\w*|insgesamt|zwischensumme|razem|ogółem|celkem"
    r"|összesen|yhteensä|toplam|итого|всего)\b|[合総總总小][計计]|합계"
)
WORDS = rf"(?i){SURE_WORDS}|\b(sum(m[ae])?|suma|overall|all|ensemble)\b"
# A total's name is one of these words, or a few that include a sure one. All Saints only stands out.
BARE_NAME = rf"^\W*(?:{WORDS})\W*$"
NAME = rf"(?i){BARE_NAME}|^(\S+\s+){{0,3}}\S*(?:{SURE_WORDS})\W*$|^\W*(?:{SURE_WORDS})\S*(\s+\S+){{0,3}}$"
ODD_NAME = rf"^\W*(?:{WORDS})|(?:{WORDS})\W*$"


def find_totals(frame: pl.LazyFrame, request: Request, lines: Callable[[], Array], unit: str) -> list[int]:
    """The positions of the rows to leave out, which are noted. Those that are in doubt are refused."""
    if request.options.totals is False:
        return []
    head = frame.head(HEAD + 1).collect()
    if head.height < 3:
        return []
    columns = [c for i, c in enumerate(head) if i < 4 * MAX_COLUMNS or request.role(c.name) is not None]
    numeric = [c.name for c in columns if _holds_numbers(c, request)]
    labels = [
        c.name for c in columns if c.name not in numeric and (is_text(c.dtype) or request.is_label(c.name))
    ]
    numeric = sorted(numeric, key=lambda name: request.role(name) is None)[:MAX_COLUMNS]
    if not numeric:
        return []
    is_numbered = head.columns[0] not in labels or head.dtypes[0].is_numeric()
    cells = frame.select(
        *(as_number(pl.col(name), head[name].dtype).alias(name) for name in numeric),
        *(pl.col(name).cast(pl.String) for name in labels[:MAX_COLUMNS] if not head[name].dtype.is_nested()),
        # A total's name may stand in a column of numbers, as in a frequency table.
        *(pl.col(n).str.extract(WORDS, 0).alias(f" {n}") for n in numeric if head[n].dtype == pl.String),
    )

    def totals_in(part: pl.DataFrame, rows: Array) -> list[Total]:
        return search(_table(part, rows, numeric, is_numbered, request), request.options.totals is True)

    found = []
    if is_long := head.height > HEAD:
        leads = [name for name in numeric if request.role(name) in ADDITIVE] or numeric
        found = totals_in(*_digest(cells, cells.head(HEAD).collect(), numeric, leads))
    if not is_long or len({row for total in found for row in total.rows}) > 1:  # subtotals may be anywhere
        whole = cells.collect()
        found = totals_in(whole, np.arange(whole.height))
    if request.numbers and not any(role in ADDITIVE for role in request.numbers.values()):
        found += _pooled_row(cells.drop(numeric), {row for total in found for row in total.rows})
    doubtful = [row for total in found if total.chance >= SURE for row in total.rows]
    is_refused = doubtful and not request.options.totals
    rows = sorted(set(doubtful if is_refused else [row for total in found for row in total.rows]))
    if not rows:
        return []
    shown = pl.concat(cells.slice(row, 1) for row in rows[:5]).collect()
    where = listed(lines()[rows].tolist(), unit) + _names(shown.drop(numeric), request)
    if is_refused:
        raise InputError(
            f"the numbers on {where} may be totals of other rows. Set `totals` to true to leave out such "
            "rows, or to false if they are units like the rest.",
            excerpt=" | ".join(str(cell) for cell in frame.slice(rows[0], 1).collect().row(0)[:MAX_COLUMNS]),
        )
    request.note(f"Left out {where}, as totals of other rows. Set `totals` to false to keep every row.")
    return rows


def _pooled_row(labels: pl.LazyFrame, known: set[int]) -> list[Total]:
    """Estimates have no sum to tell by, so a last row that alone is called Overall is in doubt."""
    if not labels.collect_schema():
        return []
    is_named = pl.any_horizontal(pl.all().str.contains(BARE_NAME)).fill_null(False)
    if not labels.tail(1).select(is_named.any()).collect().item():
        return []
    n_named, n = labels.select(named=is_named.sum(), rows=pl.len()).collect().row(0)
    return [Total([n - 1], SURE)] if n_named == 1 and n - 1 not in known else []


def _holds_numbers(column: pl.Series, request: Request) -> bool:
    if request.is_label(column.name) or not (column.dtype.is_numeric() or is_text(column.dtype)):
        return False
    if column.dtype.is_numeric() or request.role(column.name) is not None:
        return True
    return not request.numbers and bool(np.isfinite(read_number(column.head(100))[0]).mean() > 0.5)


def _names(labels: pl.DataFrame, request: Request) -> str:
    """What may be said of some rows: a total's word, or the labels that have a role."""
    names = (c if request.is_label(c.name) else c.str.extract(WORDS, 0) for c in labels)
    distinct = dict.fromkeys(name for column in names for name in column.drop_nulls())
    return f" ({', '.join(f'{name!r:.40}' for name in distinct)})" * bool(distinct)


def _digest(
    cells: pl.LazyFrame, head: pl.DataFrame, numeric: list[str], leads: list[str]
) -> tuple[pl.DataFrame, Array]:
    """Of a long table: its head, any row large enough to be its total, and the others added into one."""
    sizes = cells.select(pl.col(leads).abs())
    sums, tops = (table.row(0) for table in pl.collect_all([sizes.sum(), sizes.max()]))
    large = [name for name, total, top in zip(leads, sums, tops, strict=True) if total and top > total / 3]
    if not large:
        return head, np.arange(head.height)
    rows = sorted(set(sizes.select(pl.col(large).arg_max()).collect().row(0)) - set(range(head.height)))
    kept = pl.concat([head, *(cells.slice(row, 1).collect() for row in rows)])
    add = pl.col(numeric).sum()
    others = head.tail(1).with_columns(*(cells.select(add).collect() - kept.select(add)))
    return kept[: head.height].vstack(others).vstack(kept[head.height :]), np.r_[
        : head.height, -1, rows
    ].astype(int)


def _table(
    cells: pl.DataFrame, rows: Array, numeric: list[str], is_numbered: bool, request: Request
) -> Table:
    values = cells.select(numeric).to_numpy().astype(float)
    values[~(np.abs(values) < 1e150)] = np.nan
    roles = [(request.role(name) or "").removeprefix("later_") for name in numeric]
    labels = cells.drop(numeric)
    is_named, is_odd = np.zeros((2, len(rows)), bool)
    for column in labels:
        is_named |= column.str.contains(NAME).fill_null(False).to_numpy()
        has_digit, has_word = (column.str.contains(part).fill_null(False) for part in (r"\d", ODD_NAME))
        for mark in (column.is_null(), ~has_digit, has_word):
            is_odd |= mark.to_numpy() & (mark.sum() < len(rows) / 2)
    may_be_total = rows >= 0
    additive = np.isin(roles, ADDITIVE)
    if "frequency" in roles:  # the other roles are then values, which a total does not have
        additive = np.equal(roles, "frequency")
        has_value = ~np.isnan(values[:, np.not_equal(roles, "") & ~additive])
        is_odd |= ~has_value.all(axis=1)
        may_be_total &= is_named | ~has_value.all(axis=1) | (has_value.shape[1] == 0)
    codes = np.array([column.rank("dense").fill_null(0).to_numpy() for column in labels], int).reshape(
        -1, len(rows)
    )
    steps = np.array([_step(column) for column in np.abs(np.nan_to_num(values.T))])
    return Table(rows, values, steps, additive, codes.T, is_named, is_odd, may_be_total, is_numbered)


def _step(sizes: Array) -> float:
    """The largest of which all are multiples, down to the error of adding them up."""
    finest = max(sizes.sum() * 1e-11, 1e-100)
    for digits in range(7):
        scaled = sizes * 10**digits
        if scaled.max() < 2**53 and np.abs(scaled - np.rint(scaled)).max() < 1e-5:
            return max(np.gcd.reduce(np.rint(scaled).astype(np.int64)) / 10**digits, finest)
    return finest
