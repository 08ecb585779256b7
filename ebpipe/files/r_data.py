"""R's rds and rda files, parsed by rdata and read without R."""

import warnings
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from rdata import conversion, parser
from rdata.parser import RObject, RObjectType

from ebpipe.core.errors import require
from ebpipe.files.headers import column_names
from ebpipe.files.request import Request

NUMBERS = (RObjectType.LGL, RObjectType.INT, RObjectType.REAL)

Columns = list[tuple[str, pl.Series]]


@dataclass(frozen=True)
class Value:
    """An R object. rdata's own conversion drops attributes, such as the shape of a matrix of text."""

    node: RObject
    encoding: str

    def pairs(self, node: RObject | None) -> dict[str, "Value"]:
        found = {}
        while node is not None and node.info.type is RObjectType.LIST and node.tag is not None:
            tag = node.tag.referenced_object or node.tag
            found[self.text(tag.value) or ""] = Value(node.value[0], self.encoding)
            node = node.value[1]
        return found

    def text(self, node: RObject) -> Any:
        return conversion.convert_char(node, default_encoding=self.encoding)

    def attribute(self, name: str) -> "Value | None":
        return self.pairs(self.node.attributes).get(name)

    def listed(self, name: str) -> list[Any]:
        return found.series().to_list() if (found := self.attribute(name)) else []

    @property
    def items(self) -> list["Value"]:
        return [Value(node, self.encoding) for node in self.node.value] if self.is_list else []

    @property
    def is_list(self) -> bool:
        return self.node.info.type is RObjectType.VEC

    @property
    def is_table(self) -> bool:
        return "data.frame" in self.listed("class")

    def series(self) -> pl.Series:
        kind, values, classes = self.node.info.type, self.node.value, self.listed("class")
        if kind is RObjectType.NILVALUE:
            return pl.Series([])
        if kind is RObjectType.STR:
            return pl.Series([self.text(node) for node in values], dtype=pl.String)
        if self.is_list:
            require("POSIXlt" not in classes, "it holds POSIXlt times. Convert them with as.POSIXct().")
            return pl.Series([item.series().to_list() for item in self.items], strict=False)
        require(kind in NUMBERS, "it holds something other than a data frame, matrix, table or vector.")
        if "integer64" in classes:
            return pl.Series(np.asarray(values, float).view("i8")).replace(-(2**63), None)
        series = pl.Series(np.ma.getdata(values)).scatter(np.flatnonzero(np.ma.getmaskarray(values)), None)
        series = series.fill_nan(None) if kind is RObjectType.REAL else series
        if "factor" in classes:
            return pl.Series(self.listed("levels"), dtype=pl.String).gather(series - 1).cast(pl.Categorical)
        if "Date" in classes:
            return series.floor().cast(pl.Int32, strict=False).cast(pl.Date)
        if "POSIXct" in classes:
            return (series * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us", "UTC"))
        return series


def read_r(path: Path, stem: str, is_single: bool, request: Request) -> pl.DataFrame:
    """The file's object. Of several, or of a list, the only table or the one that is named as the file is."""
    altrep = dict(parser.DEFAULT_ALTREP_MAP) | {b"deferred_string": _deferred_string}
    with warnings.catch_warnings(action="ignore"):
        data = parser.parse_file(
            path, altrep_constructor_dict=altrep, extension=".rds" if is_single else ".rda"
        )
    found = Value(data.object, data.extra.encoding or "utf_8")
    members = {} if is_single else found.pairs(found.node)
    if is_single and not found.is_table and any(item.is_table for item in found.items):
        members = dict(
            zip(column_names(found.listed("names") or [""] * len(found.items)), found.items, strict=True)
        )
    if members or not is_single:
        tables = [name for name, member in members.items() if member.is_table]
        found = members[request.choose("object", list(members), [stem] if stem in tables else tables)]
    columns = _table(found)
    require(len({len(column) for _, column in columns}) < 2, "it holds a list whose parts differ in length.")
    names = column_names(name for name, _ in columns)
    return pl.DataFrame([column.alias(name) for name, (_, column) in zip(names, columns, strict=True)])


def _table(found: Value) -> Columns:
    """Row names come first, with no name. A contingency table has a row for each cell."""
    shape, margins = found.listed("dim"), found.attribute("dimnames")
    labels = [margin.series() for margin in margins.items] if margins else [pl.Series([])] * len(shape)
    if "table" in found.listed("class") or len(shape) > 2:
        names = (margins and margins.listed("names")) or [""] * len(shape)
        indices = np.unravel_index(np.arange(prod(shape)), shape, order="F")
        return [
            (name or f"Var{i + 1}", labels[i].gather(index) if len(labels[i]) else pl.Series(index + 1))
            for i, (name, index) in enumerate(zip(names, indices, strict=True))
        ] + [("Freq", found.series())]
    named_by = found.attribute("row.names" if found.is_list else "names")
    rows = labels[0] if labels else named_by.series() if named_by else pl.Series([])
    columns = _columns("", found) if found.is_list or len(shape) == 2 else [("value", found.series())]
    return [("", rows), *columns] if rows.dtype == pl.String and len(rows) else columns


def _columns(name: str, found: Value) -> Columns:
    """A column, or those of a matrix or a data frame, named as write.csv names them."""
    shape, margins = found.listed("dim"), found.attribute("dimnames")
    if found.is_table or (found.is_list and not name):
        names = found.listed("names") or [""] * len(found.items)
        parts = [
            column
            for i, (part, item) in enumerate(zip(names, found.items, strict=True), 1)
            for column in _columns(part or f"V{i}", item)
        ]
    elif len(shape) == 2 and (shape[1] > 1 or not name):
        names = (margins and margins.items[1].series().to_list()) or [""] * shape[1]
        cells, stem = found.series(), "" if name else "V"
        parts = [
            (part or f"{stem}{j + 1}", cells.slice(j * shape[0], shape[0])) for j, part in enumerate(names)
        ]
    else:
        return [(name, found.series())]
    return [(f"{name}.{part}" if name else part, column) for part, column in parts]


def _deferred_string(state: RObject) -> Any:
    """as.character() of numbers, which rdata would spell with 'nan' for NA."""
    numbers = state.value[0].value
    is_missing = np.ma.getmaskarray(numbers) | np.isnan(np.ma.getdata(numbers))
    info, cells = parser.DEFAULT_ALTREP_MAP[b"deferred_string"](state)
    for i in np.flatnonzero(is_missing):
        cells[i].value = None
    return info, cells
