"""A project: its data sets, analyses and schedule, as `ebpipe.toml` gives them."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec

from ebpipe.analysis.spec import Spec
from ebpipe.catalog import ROLES
from ebpipe.core.errors import InputError, require, unknown
from ebpipe.validation.bridge import DEFAULT_TIMEOUT

MOST_SECONDS = {"interval": 366 * 86_400, "r_timeout": 7 * 86_400}


@dataclass(frozen=True)
class Dataset:
    path: str | None = None  # a file or a glob
    r: str | None = None  # R code that gives a data frame


@dataclass(frozen=True)
class Analysis:
    spec: Spec
    dataset: str | None = None
    query: str | None = None


@dataclass(frozen=True)
class Operation:
    """The keys at the top of `ebpipe.toml`."""

    schedule: str | None = None
    timezone: str | None = None
    interval: float | None = None
    validate: bool = True
    r_timeout: float = DEFAULT_TIMEOUT
    dask: str | None = None  # "local", or a scheduler's address


@dataclass(frozen=True)
class Project:
    folder: Path  # paths are relative to it
    datasets: Mapping[str, Dataset]
    analyses: Mapping[str, Analysis]
    operation: Operation = Operation()


def load_project(path: Path) -> Project:
    require(path.is_file(), f"There is no '{path}'. Write one with `ebpipe init`, or name another.")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return _project(path.resolve().parent, document)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def check_name(name: str) -> str:
    require(name.strip() and name.isprintable() and len(name) <= 200, f"{name!r:.60} cannot be a name.")
    return name


def _project(folder: Path, document: dict[str, Any]) -> Project:
    _check_keys(document, [*_keys(Operation), "datasets", "analyses"], "key")
    datasets = {name: _dataset(name, table) for name, table in _tables(document, "datasets").items()}
    analyses = {
        name: _analysis(name, table, datasets) for name, table in _tables(document, "analyses").items()
    }
    require(analyses, "it has no [analyses.<name>] table.")
    operation = _convert(document, Operation, "At the top")
    require(not (operation.schedule and operation.interval), "give schedule or interval, not both.")
    require(
        operation.schedule or not operation.timezone, "timezone applies to a schedule, and there is none."
    )
    for key, most in MOST_SECONDS.items():
        seconds = getattr(operation, key)
        require(
            seconds is None or 0 < seconds <= most, f"{key} must be above 0 and at most {most:,} seconds."
        )
    require(
        operation.dask in (None, "local") or ":" in str(operation.dask),
        'dask must be "local" or a scheduler\'s address, such as "tcp://127.0.0.1:8786".',
    )
    return Project(folder, datasets, analyses, operation)


def _tables(document: dict[str, Any], section: str) -> dict[str, dict[str, Any]]:
    tables = _convert(
        document.get(section, {}), dict[str, dict[str, Any]], f"Write each as [{section}.<name>]"
    )
    distinct = {check_name(name).casefold() for name in tables}
    require(
        len(distinct) == len(tables), f"two {section} have names that differ only in case, which SQL ignores."
    )
    return tables


def _dataset(name: str, table: dict[str, Any]) -> Dataset:
    _check_keys(table, _keys(Dataset), f"key of [datasets.{name}]")
    require(len(table) == 1 and all(table.values()), f"[datasets.{name}] needs either path or r.")
    return _convert(table, Dataset, f"[datasets.{name}]")


def _analysis(name: str, table: dict[str, Any], datasets: Mapping[str, Dataset]) -> Analysis:
    where = f"[analyses.{name}]"
    _check_keys(table, ["dataset", "query", "method", "options", *ROLES], f"key of {where}")
    method, dataset, query = (
        _convert(table.get(k), str | None, f"{where} {k}") for k in ("method", "dataset", "query")
    )
    require(method, f"{where} needs a method.")
    require((dataset is None) != (query is None), f"{where} needs either dataset or query.")
    if dataset is not None and dataset not in datasets:
        raise unknown(f"dataset of {where}", dataset, datasets)
    options = _convert(table.get("options", {}), dict[str, Any], f"{where} options")
    try:
        return Analysis(
            Spec.parse(method, options | {r: table[r] for r in ROLES if r in table}), dataset, query
        )
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _keys(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]


def _check_keys(table: Iterable[str], known: list[str], kind: str) -> None:
    for key in table:
        if key not in known:
            raise unknown(kind, key, known)


def _convert(value: Any, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {error}.") from None
