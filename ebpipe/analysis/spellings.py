"""Labels that are one label, spelled in several ways."""

from collections.abc import Sequence

import polars as pl

from ebpipe.core.errors import require

LABEL = pl.col("label")
# Once every separator is a space: a pattern, how to read it, and how to write it.
DATES = (
    (r"^\d{4} \d\d? \d\d?$", "%Y %m %d", "%F"),
    (r"^\d\d? [a-z]+ \d{4}$", "%d %B %Y", "%F"),
    (r"^\d\d? [a-z]+ \d\d$", "%d %B %y", "%F"),
    (r"^[a-z]+ \d\d? \d{4}$", "%B %d %Y", "%F"),
    (r"^[a-z]+ \d{4}$", "%B %Y", "%Y-%m"),
    (r"^\d{4} \d\d$", "%Y %m", "%Y-%m"),
    (r"^\d\d \d{4}$", "%m %Y", "%Y-%m"),
)


def respellings(name: str, labels: pl.Series, known: Sequence[str] = ()) -> dict[str, str]:
    """What to write in place of each of these distinct labels that has a twin, among them or in `known`.

    Twins differ in spacing, in Unicode form, or as spellings of one date. Known labels stay as they are.

    >>> respellings("day", pl.Series(["2024-01-15", "15/01/2024", "New  York", "New York"]))
    {'15/01/2024': '2024-01-15', 'New  York': 'New York'}
    """
    stored = pl.Series("label", known, pl.String)
    every = pl.concat([stored, labels.rename("label")]).unique(maintain_order=True).drop_nulls()
    # Full-width letters and ligatures are ways of typing. Other forms, such as x², mean something.
    is_typography = every.str.contains(r"[\uff00-\uffef\ufb00-\ufb06]")
    tidy = every.str.normalize("NFKC").zip_with(is_typography, every.str.normalize("NFC"))
    tidy = tidy.str.replace_all(r"[\u200b\ufeff]", "").str.replace_all(r"\s+", " ")
    tidy = _as_dates(name, tidy.str.strip_chars())
    twins = pl.DataFrame({"label": every, "tidy": tidy}).filter(pl.col("tidy").is_duplicated()).rows()
    kept = set(known)
    as_known = {plain: label for label, plain in sorted(twins, reverse=True) if label in kept}
    chosen = {label: as_known.get(plain, plain) for label, plain in twins if label not in kept}
    return {label: spelling for label, spelling in chosen.items() if label != spelling}


def case_twins(name: str, labels: pl.Series) -> str | None:
    """A remark on labels that differ only in case. They may well be distinct, as genotypes Aa and aa are."""
    distinct = labels.drop_nulls().unique().sort().to_frame("label")
    groups = distinct.group_by(key=LABEL.str.to_lowercase(), maintain_order=True).agg(LABEL)
    twins = groups.filter(LABEL.list.len() > 1)["label"]
    if twins.is_empty():
        return None
    shown = "; ".join(", ".join(f"{label!r:.60}" for label in group[:4]) for group in twins[:5].to_list())
    more = f"; and {len(twins) - 5:,} more" if len(twins) > 5 else ""
    return f"Labels of '{name}' that differ only in case are kept apart: {shown}{more}."


def _as_dates(name: str, labels: pl.Series) -> pl.Series:
    """Dates as ISO writes them, if the labels spell dates in more than one way."""
    # Three parts, or a month and a year that could not be a number.
    is_date = labels.str.contains(r"^\w{1,9}([-/., ]+\w{1,9}[-/., ]+|[-/ ])\d{1,4}([ T][0:.]+Z?)?$")
    text = labels.filter(is_date).str.to_lowercase()
    parts = (
        text.str.replace(r"[ t]0?0:00(:00(\.0+)?)?z?$", "")
        .str.replace(r"(\d)(st|nd|rd|th)\b", "$1")
        .str.replace(r"\bsept\b", "sep")
        .str.replace_all(r"[-/., ]+", " ")
    )
    is_numeric = parts.str.contains(r"^\d\d? \d\d? \d{4}$")
    is_short = text.str.contains(r"^\d\d?/\d\d?/\d\d$")  # with dots or dashes it is more likely a code

    def read(fits: pl.Series, pattern: str, written: str = "%F") -> pl.Series:
        day, form = ("", pattern) if "%d" in pattern else ("1 ", f"%d {pattern}")
        return (day + parts.set(~fits, None)).str.to_date(form, strict=False).dt.to_string(written)

    if parts.is_empty():
        return labels
    plain = [read(parts.str.contains(pattern), *forms) for pattern, *forms in DATES]
    day_first, month_first = (
        pl.select(
            pl.coalesce(*plain, read(is_numeric, f"{order} %Y"), read(is_short, f"{order} %y"))
        ).to_series()
        for order in ("%d %m", "%m %d")
    )
    dates = day_first if day_first.count() >= month_first.count() else month_first
    either = day_first.fill_null(month_first)
    forms = text.filter(either.is_not_null()).str.replace_all(r"\d{4}", "Y").str.replace_all(r"\d+", "9")
    has_twins = dates.drop_nulls().n_unique() < text.filter(dates.is_not_null()).n_unique()
    if forms.str.replace_all(r"[a-z]+", "a").n_unique() <= 1 and not has_twins:
        return labels

    # One date such as 13/01/2024 settles the order for all, unless another contradicts it.
    is_settled = day_first.count() != month_first.count() and dates.count() == either.count()
    doubtful = labels.filter(is_date).filter(day_first != month_first)
    require(
        is_settled or doubtful.is_empty(),
        f"Column '{name}' spells dates in several ways, and in {doubtful.min()!r} the day cannot be told "
        "from the month. Write the dates as YYYY-MM-DD.",
    )
    found = dates.fill_null(either).fill_null(labels.filter(is_date))
    return labels.clone().scatter(is_date.arg_true(), found)
