"""Users' text in SQL, where a statement takes no parameters."""

import glob
from collections.abc import Iterable
from pathlib import Path


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def read_parquet(paths: Iterable[str | Path], options: str = "") -> str:
    """These very files: nothing in a folder's name is taken for a wildcard or a partition."""
    listed = ", ".join(literal(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{listed}], hive_partitioning = false{options and ', '}{options})"


def read_many(folder: Path, names: Iterable[str], options: str) -> str:
    """The same for thousands of files that we named. One string is far cheaper to store than a list."""
    prefix = literal(f"{glob.escape(str(folder))}/")
    listed = f"list_transform(string_split({literal(' '.join(names))}, ' '), lambda name: {prefix} || name)"
    return f"read_parquet({listed}, hive_partitioning = false, {options})"
