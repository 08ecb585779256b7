"""What a user may say about how a file is read. The command line, `ebpipe.toml` and Python share these."""

import codecs
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ebpipe.core.errors import InputError, require, unknown

SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
SWITCHES = {"true": True, "false": False}


@dataclass(frozen=True)
class ReadOptions:
    sheet: str | int | None = None  # a sheet's name or number, from 1; or which table, in a file of several
    header: int | bool | None = None  # the header's line, from 1; 0 or false if there is none
    missing: tuple[str, ...] = ()  # more marks that stand for a missing number
    encoding: str | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    wide: bool | tuple[str, ...] = False  # stack the columns, but for the label columns, which it may name
    totals: bool | None = None  # true: leave out every row that is a sum of others; false: none is a total

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "ReadOptions":
        """From values as users give them. None is the default."""
        for name in given.keys() - PARSERS.keys():
            raise unknown("reading option", name, PARSERS)
        return cls(**{name: PARSERS[name](value) for name, value in given.items() if value is not None})


def _sheet(value: Any) -> str | int:
    # Digits stay text, as a sheet may be named 2024. They count as a number where no sheet has that name.
    require(
        (isinstance(value, str) and value) or (type(value) is int and value > 0),
        f"`sheet` must be a name, or a number from 1, not {value!r}.",
    )
    return value


def _header(value: Any) -> int | bool:
    value = _switch(value)
    if isinstance(value, str) and value.isdecimal():
        value = int(value)
    require(
        isinstance(value, int) and value >= 0,
        f"`header` must be the header's line, from 1, or 0 if there is none, not {value!r}.",
    )
    return value


def _texts(name: str, value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple | set | frozenset) else [value]
    require(
        all(type(item) in (str, int, float) for item in items),
        f"`{name}` must be text or a list of texts, not {value!r}.",
    )
    return tuple(str(item).strip() for item in items)


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
        return codecs.lookup(value).name
    except (LookupError, TypeError):
        raise InputError(
            f"`encoding` must name one, such as utf-8, windows-1250 or shift-jis, not {value!r}."
        ) from None


def _separator(value: Any) -> str:
    mark = SEPARATOR_NAMES.get(str(value).lower(), value)
    require(
        isinstance(mark, str) and len(mark) == 1 and mark.isascii() and mark not in '"\r\n',
        f"`separator` must be one character, such as ';', or tab or space, not {value!r}.",
    )
    return mark


def _decimal(value: Any) -> str:
    mark = {"point": ".", "comma": ","}.get(str(value).lower(), value)
    require(mark in (".", ","), f"`decimal` must be '.' or ',', not {value!r}.")
    return mark


def _wide(value: Any) -> bool | tuple[str, ...]:
    value = _switch(value[0] if isinstance(value, list) and len(value) == 1 else value)
    return value if isinstance(value, bool) else _texts("wide", value) or True


def _totals(value: Any) -> bool:
    require(isinstance(_switch(value), bool), f"`totals` must be true or false, not {value!r}.")
    return _switch(value)


def _switch(value: Any) -> Any:
    return SWITCHES.get(value.lower(), value) if isinstance(value, str) else value


PARSERS: dict[str, Callable[[Any], Any]] = {
    "sheet": _sheet,
    "header": _header,
    "missing": lambda value: _texts("missing", value),
    "encoding": _encoding,
    "separator": _separator,
    "decimal": _decimal,
    "wide": _wide,
    "totals": _totals,
}
