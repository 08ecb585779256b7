"""What is asked of a database, as SQL that all three kinds take."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ebpipe.core.errors import require, unknown

ONLY_READS = "query must be one select statement, which only reads."
TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|\s+|(?P<end>;)|(?P<word>'[^']*'|"[^"]*"|.)""", re.DOTALL)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Table(NamedTuple):
    schema: str
    name: str
    is_visible: bool  # the database finds it by its name alone

    @property
    def label(self) -> str:
        return self.name if self.is_visible else f"{self.schema}.{self.name}"

    @property
    def spellings(self) -> list[str]:
        names = [self.name, quoted(self.name)]
        qualified = [f"{schema}.{name}" for schema in (self.schema, quoted(self.schema)) for name in names]
        return qualified + names * self.is_visible


@dataclass(frozen=True)
class Request:
    address: str
    table: str | None
    query: str | None
    timezone: str | None
    timeout: float
    scratch: Path
    stoppers: list[Callable[[], object]] = field(default_factory=list)  # each ends the query, from any thread

    def select(self, tables: Callable[[], list[Table]], catalog: str = "") -> str:
        """The statement to run. A table's name is looked up, so it is never taken for SQL."""
        if self.table:
            found = _find(self.table, tables())
            return "select * from " + ".".join(quoted(part) for part in (catalog, *found[:2]) if part)
        return _without_semicolon(str(self.query))


def with_numbered_columns(select: str, width: int) -> str:
    """A clause that calls a select `ebpipe_rows`, and its columns c0, c1, ..., as their names may repeat."""
    return f"with ebpipe_rows({', '.join(f'c{i}' for i in range(width))}) as (\n{select}\n)"


def listed(expressions: Iterable[str]) -> str:
    return f"select {', '.join(expressions)} from ebpipe_rows"


def _find(name: str, tables: Sequence[Table]) -> Table:
    for fold in (str, str.casefold):
        if matches := [table for table in tables if fold(name) in map(fold, table.spellings)]:
            choices = " or ".join(f"{quoted(table.schema)}.{quoted(table.name)}" for table in matches)
            require(len(matches) == 1, f"the table '{name}' could be {choices}.")
            return matches[0]
    raise unknown("table", name, [table.label for table in tables])


def _without_semicolon(query: str) -> str:
    end = len(query)
    for token in TOKEN.finditer(query):
        if token["word"]:
            end = len(query)
        elif token["end"]:
            end = min(end, token.start())
    return query[:end]
