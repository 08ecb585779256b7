"""Where a table's header is, and the names that its columns get."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from ebpipe.files.numbers import MISSING

NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")


def column_names(header: Iterable[object]) -> list[str]:
    """Stripped, never empty, and distinct even to DuckDB, which ignores case."""
    given = ["" if cell is None else unicodedata.normalize("NFC", str(cell).strip()) for cell in header]
    given = [re.sub(r"\s*\n\s*", " ", name) for name in given]
    # polars takes * and ^...$ for patterns, not names.
    given = [f"{name}_" if re.fullmatch(r"\*|\^.*\$", name) else name for name in given]
    reserved = {name.casefold() for name in given}
    names: dict[str, str] = {}
    for position, cell in enumerate(given, 1):
        name = stem = cell or f"column_{position}"
        copy = 1
        while name.casefold() in names or (name != cell and name.casefold() in reserved):
            copy += 1
            name = f"{stem}_{copy}"
        names[name.casefold()] = name
    return list(names.values())


def is_comment(row: Sequence[str]) -> bool:
    """A line that starts with #, unless it looks like a row with an id such as #12, or like #N/A."""
    if not row or not row[0].startswith("#"):
        return False
    return row[0][1:2] in ("", "#", " ") or not (has_number(row) or row[0][1:].isdigit())


def has_number(row: Sequence[str]) -> bool:
    return any(cell and (NUMBER.fullmatch(cell) or cell in MISSING) for cell in row)


def find_header(rows: Sequence[Sequence[str]]) -> int:
    """The index of the header among a table's first rows, below any titles and comments."""
    kept = [i for i, row in enumerate(rows) if any(row) and not is_comment(row)]
    if not kept:
        return 0
    first, above = rows[kept[0]], rows[max(kept[0] - 1, 0)]
    if kept[0] and has_number(first) and all(above) and len(above) == len(first):
        return kept[0] - 1  # no comment, but a header such as #CHROM or '# of claims'
    # A header may leave its first cell empty, over the row names.
    filled = [sum(map(bool, rows[i])) + (not rows[i][0] and all(rows[i][1:])) for i in kept]
    numeric = [has_number(rows[i]) for i in kept]
    # Names over numbers, below emptier rows, or below titles that an empty line or a year gives away.
    full = [k for k, count in enumerate(filled) if count == max(filled)]
    names = next((k for k in full if numeric[k : k + 2] == [False, True]), None)
    if names is not None and (
        all(numeric[k] for k in full if k < names) or kept[names] > kept[names - 1] + 1
    ):
        return kept[names]
    # Otherwise only a lone cell is a title, and not even that over two columns of data.
    top = next((k for k, count in enumerate(filled) if count > 1), 0)
    return kept[top - 1 if top and max(filled) == 2 and numeric[top] else top]
