"""What a user may say about how a file is read. The command line, `ebpipe.toml` and Python share these."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ReadOptions:
    sheet: str | int | None = None  # a sheet's name or number, from 1; or which table, in a file of several
    header: int | bool | None = None  # the header's line, from 1; 0 or false if there is none
    missing: tuple[str, ...] = ()  # more marks that stand for a missing number
    encoding: str | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    wide: bool | tuple[str, ...] = False  # stack the columns, but for the label columns, which it may name
