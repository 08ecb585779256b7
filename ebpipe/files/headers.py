"""Where a table's header is, and the names that its columns get."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")


def column_names(header: Iterable[object]) -> list[str]:
    """Stripped, never empty, and distinct even to DuckDB, which ignores case."""
    given = [" ".join(str(cell).split()) if cell is not None else "" for cell in header]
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
    return bool(row) and row[0].startswith("#") and not row[0].startswith("#N/A")


def usual_width(rows: Iterable[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of fields, and how many rows have it. Titles and comments have no vote."""
    widths = [len(row) for row in rows if any(row) and not (is_comment(row) and row[0][1:2] in "# ")]
    counts = Counter(widths)
    return max(reversed(counts.items()), key=lambda item: item[1], default=(1, 0))


def find_header(rows: Sequence[Sequence[str]], width: int) -> int:
    """The index of the header among a table's first rows, below any titles and comments."""
    filled = [sum(map(bool, row)) for row in rows]
    candidates = [i for i, count in enumerate(filled) if count]
    for i in candidates:
        row, below = rows[i], [rows[j] for j in candidates if j > i][:20]
        if not below:
            return i
        has_data_below = any(map(NUMBER.fullmatch, below[0]))
        if is_comment(row):
            if len(row) == width == filled[i] and has_data_below and not is_comment(below[0]):
                return i  # as in #CHROM, or '# of claims'
        elif has_data_below and not _is_titled(below[0], row):
            return i
        elif not _is_titled(below[0], row) and 2 * filled[i] > max(sum(map(bool, r)) for r in below):
            if width == 1 or i + 1 in candidates or filled[i] == width:
                return i
    return 0


def _is_titled(row: Sequence[str], above: Sequence[str]) -> bool:
    """Whether `above` is a title over `row`: it is the emptier, and `row` is not plainly data."""
    cells = [cell for cell in row if cell]
    numbers = sum(1 for cell in cells if NUMBER.fullmatch(cell))
    return len(cells) - sum(map(bool, above)) > (1 if numbers else 0) and not numbers
