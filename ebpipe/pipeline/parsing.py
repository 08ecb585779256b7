"""What a query reads, by DuckDB's own parser, so that no comment or string is taken for a name."""

import json
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from ebpipe.warehouse.database import connect

CHOICES = ("OPERATOR_COALESCE", "CASE_EXPR")


def names_in(query: str, schema: str, known: Collection[str]) -> list[str]:
    """Those of `known` that the query reads from this schema."""
    tables = (node for node in _nodes(_tree(query)) if node.get("type") == "BASE_TABLE")
    read = {t["table_name"].casefold() for t in tables if t.get("schema_name", "").casefold() == schema}
    return [name for name in known if name.casefold() in read]


def texts_in(query: str) -> set[str]:
    """What may name a file: the tables with no schema, and the constants that table functions are given."""
    texts = set()
    for node in _nodes(_tree(query)):
        if node.get("type") == "BASE_TABLE" and "schema_name" not in node:
            texts.add(node["table_name"])
        elif node.get("type") == "TABLE_FUNCTION":
            texts |= {part["literal"].get("text", "") for part in _nodes(node) if "literal" in part}
    return texts


def columns_behind(query: str, columns: Collection[str]) -> set[str]:
    """The input columns that these of its own are made from, casefolded.

    Those within a `coalesce` or a `case` are left out, as the query has then seen to their being missing.
    """
    made, found = columns_made(query), set()
    for name in map(str.casefold, columns):
        parts = _nodes(made[name], CHOICES) if name in made else [{"column_names": [name]}]
        found |= {part["column_names"][-1].casefold() for part in parts if "column_names" in part}
    return found


def columns_made(query: str) -> dict[str, Any]:
    """The expressions that it names, by casefolded name."""
    made = {}
    for node in _nodes(_tree(query)):
        if "alias" in node and "class" in node:
            made[node["alias"].casefold()] = node
        made |= {pair["key"].casefold(): pair["value"] for pair in node.get("replace_list", ())}
    return made


@cache
def _tree(query: str) -> Any:
    """A query that does not parse has no nodes. Running it says why."""
    with connect() as connection:
        serialise = "select json_serialize_sql(?, skip_null := true, skip_empty := true)"
        return json.loads(connection.execute(serialise, [query]).fetchall()[0][0])


def _nodes(tree: Any, but: Collection[str] = ()) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict) and str(tree.get("type")) not in but:
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from _nodes(branch, but)
