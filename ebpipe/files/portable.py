"""DuckDB's types that another reader cannot take, and what stands in for each."""

from collections.abc import Mapping

import duckdb
from duckdb import DuckDBPyRelation as Relation
from duckdb.sqltypes import DuckDBPyType as Type

# R's duckdb is older than ours, and cannot open a database in which any table or view has one of these.
FOR_R = {"timestamptz_ns": "timestamptz", "time_ns": "time"} | dict.fromkeys(
    ("variant", "geometry", "tuple", "type", "null"), "varchar"
)
# polars panics on these, or sees only their bytes.
FOR_POLARS = dict.fromkeys(
    (
        "interval",
        "time with time zone",
        "union",
        "variant",
        "geometry",
        "type",
        "uuid",
        "bit",
        "bignum",
        "json",
    ),
    "varchar",
)


def portable(rows: Relation, stand_ins: Mapping[str, str] = FOR_POLARS) -> Relation:
    """The same rows, in types that polars reads from Arrow and from Parquet, or with other stand-ins."""
    types = [stand_in(kind, stand_ins) for kind in rows.types]
    if list(map(str, types)) == list(map(str, rows.types)):
        return rows
    names = (name.replace('"', '""') for name in rows.columns)
    columns = enumerate(zip(names, types, strict=True), 1)  # by place, as two may share a name
    return rows.project(", ".join(f'#{i}::{kind} as "{name}"' for i, (name, kind) in columns))


def stand_in(kind: Type, stand_ins: Mapping[str, str]) -> Type:
    """The type with each of these replaced, at any depth.

    >>> stand_in(duckdb.sqltype("struct(seen timestamptz_ns[], n integer)"), FOR_R)
    STRUCT(seen TIMESTAMP WITH TIME ZONE[], n INTEGER)
    """
    name = "json" if str(kind) == "JSON" else kind.id
    if name in stand_ins:
        return duckdb.sqltype(stand_ins[name])
    if name not in ("list", "array", "map", "struct", "tuple"):
        return kind
    parts = [(field, part) for field, part in kind.children if isinstance(part, Type)]
    new = [stand_in(part, stand_ins) for _, part in parts]
    if list(map(str, new)) == [str(part) for _, part in parts]:
        return kind
    if name == "struct":
        return duckdb.struct_type({field: part for (field, _), part in zip(parts, new, strict=True)})
    if name == "map":
        return duckdb.map_type(*new)
    return duckdb.sqltype("varchar") if name == "tuple" else duckdb.list_type(new[0])
