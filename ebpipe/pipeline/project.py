"""A project: its data sets, analyses and schedule, as `ebpipe.toml` gives them."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec

from ebpipe.analysis.spec import Spec
from ebpipe.catalog import ROLES
from ebpipe.core.errors import InputError, require, unknown
from ebpipe.files.databases import DEFAULT_TIMEOUT as DATABASE_TIMEOUT
from ebpipe.files.databases import check_database
from ebpipe.files.options import ReadOptions
from ebpipe.pipeline.parsing import columns_made, names_in
from ebpipe.validation.bridge import DEFAULT_TIMEOUT

MOST_SECONDS = {"interval": 366 * 86_400, "r_timeout": 7 * 86_400}
SOURCES = ("path", "r", "database")
READING_OPTIONS = [option.name for option in fields(ReadOptions)]


@dataclass(frozen=True)
class Dataset:
    path: str | None = None  # a file or a glob
    r: str | None = None  # R code that gives a data frame
    database: str | None = None  # a server's address, or a file; with a table or a query
    table: str | None = None
    query: str | None = None
    timeout: Annotated[float, msgspec.Meta(gt=0, le=7 * 86_400)] = DATABASE_TIMEOUT  # a server's silence
    options: ReadOptions = field(default_factory=ReadOptions)


@dataclass(frozen=True)
class Expect:
    """An analysis's own limits for the gate."""

    min_rows: Annotated[int, msgspec.Meta(ge=0)] | None = None
    max_set_aside: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    max_age_hours: Annotated[float, msgspec.Meta(gt=0)] | None = None


@dataclass(frozen=True)
class Analysis:
    spec: Spec
    dataset: str | None = None
    query: str | None = None  # beside a data set, it reads that as `data`
    expect: Expect | None = Expect()  # None: no gate


@dataclass(frozen=True)
class Operation:
    """The keys at the top of `ebpipe.toml`."""

    schedule: str | None = None
    timezone: str = "UTC"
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
    config: Path | None = None

    def located(self, path: str) -> Path:
        return Path(path) if path == "-" else self.folder / Path(path).expanduser()

    def datasets_of(self, name: str) -> list[str]:
        """The data sets that an analysis reads."""
        analysis = self.analyses[name]
        return [analysis.dataset] if analysis.dataset else names_in(str(analysis.query), "raw", self.datasets)

    def upstream_of(self, name: str) -> list[str]:
        """The analyses whose results it reads."""
        analysis = self.analyses[name]
        return [] if analysis.dataset else names_in(str(analysis.query), "results", self.analyses)

    def role_columns(self, dataset: str) -> tuple[dict[str, str], list[str]]:
        """What its analyses read as numbers, with the roles, and as labels."""
        numbers: dict[str, str] = {}
        labels: set[str] = set()
        for name, analysis in self.analyses.items():
            if dataset in self.datasets_of(name):
                # A column that the query makes may be its own reading of text that has the same name.
                made = columns_made(analysis.query) if analysis.query else {}
                numbers |= {
                    c: role for c, role in analysis.spec.number_columns.items() if c.casefold() not in made
                }
                labels.update(analysis.spec.label_columns)
        return numbers, sorted(labels)

    def waves(self) -> list[list[str]]:
        """The analyses in groups, each of which reads only the results of earlier groups."""
        sorter = TopologicalSorter({name: self.upstream_of(name) for name in self.analyses})
        try:
            sorter.prepare()
        except CycleError as error:
            cycle = " reads ".join(reversed(error.args[1]))
            raise InputError(f"analyses read each other's results in a cycle: {cycle}.") from None
        waves = []
        while ready := sorter.get_ready():
            waves.append([name for name in self.analyses if name in ready])
            sorter.done(*ready)
        return waves


def load_project(path: Path) -> Project:
    require(path.is_file(), f"There is no '{path}'. Write one with `ebpipe init`, or name another.")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return _project(path.resolve(), document)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def check_name(name: str) -> str:
    require(name.strip() and name.isprintable() and len(name) <= 200, f"{name!r:.60} cannot be a name.")
    return name


def parse_spec(method: str | None, arguments: Mapping[str, Any], options: ReadOptions) -> Spec:
    """A stacked site-by-species table needs no roles for `species`: its columns are known."""
    given = {role for role in ROLES if arguments.get(role)} - {"by", "frequency", "id"}
    if options.wide and method in (None, "species") and not given:
        arguments = {**arguments, "species": "species", "frequency": arguments.get("frequency") or "count"}
    return Spec.parse(method, arguments)


def _project(config: Path, document: dict[str, Any]) -> Project:
    _check_keys(document, [*_keys(Operation), "datasets", "analyses"], "key")
    datasets = {name: _dataset(name, table) for name, table in _tables(document, "datasets").items()}
    analyses = {
        name: _analysis(name, table, datasets) for name, table in _tables(document, "analyses").items()
    }
    require(analyses, "it has no [analyses.<name>] table.")
    operation = _convert(document, Operation, "At the top")
    require(not (operation.schedule and operation.interval), "give schedule or interval, not both.")
    _check_timezone(operation.timezone)
    for key, most in MOST_SECONDS.items():
        seconds = getattr(operation, key)
        require(
            seconds is None or 0 < seconds <= most, f"{key} must be above 0 and at most {most:,} seconds."
        )
    require(
        operation.dask in (None, "local") or ":" in str(operation.dask),
        'dask must be "local" or a scheduler\'s address, such as "tcp://127.0.0.1:8786".',
    )
    project = Project(config.parent, datasets, analyses, operation, config)
    project.waves()
    return project


def _check_timezone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f'timezone takes a name such as "Europe/Paris", not {name!r}.') from None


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
    where = f"[datasets.{name}]"
    _check_keys(table, [*SOURCES, "table", "query", "timeout", *READING_OPTIONS], f"key of {where}")
    reading = {key: value for key, value in table.items() if key in READING_OPTIONS}
    dataset = _convert({key: table[key] for key in table.keys() - reading}, Dataset, where)
    given = [key for key in SOURCES if key in table]
    require(len(given) == 1 and table[given[0]], f"{where} needs one of path, r and database.")
    parts = [key for key in ("table", "query") if table.get(key)]
    try:
        if dataset.database:
            check_database(dataset.database)
            require(len(parts) == 1, "a database needs either table or query.")
        else:
            require(not (parts or "timeout" in table), "table, query and timeout go with database.")
        require(
            "://" not in (dataset.path or ""), "path takes a file or a glob. An address goes in database."
        )
        return replace(dataset, options=ReadOptions.parse(reading))
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def _analysis(name: str, table: dict[str, Any], datasets: Mapping[str, Dataset]) -> Analysis:
    where = f"[analyses.{name}]"
    _check_keys(table, ["dataset", "query", "method", "options", "expect", *ROLES], f"key of {where}")
    method, dataset, query = (
        _convert(table.get(k), str | None, f"{where} {k}") for k in ("method", "dataset", "query")
    )
    require((dataset is None) != (query is None), f"{where} needs either dataset or query.")
    if dataset is not None and dataset not in datasets:
        raise unknown(f"dataset of {where}", dataset, datasets)
    options = _convert(table.get("options", {}), dict[str, Any], f"{where} options")
    expect = _expect(table.get("expect", True), f"{where} expect")
    reading = datasets[dataset].options if dataset else ReadOptions()
    try:
        spec = parse_spec(method, options | {role: table[role] for role in ROLES if role in table}, reading)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    return Analysis(spec, dataset, query, expect)


def _expect(value: Any, where: str) -> Expect | None:
    if isinstance(value, bool):
        return Expect() if value else None
    require(isinstance(value, dict), f"{where} takes false, or limits such as {{ min_rows = 1000 }}.")
    _check_keys(value, _keys(Expect), f"key of {where}")
    return _convert(value, Expect, where)


def _keys(kind: type) -> list[str]:
    return [key.name for key in fields(kind)]


def _check_keys(table: Iterable[str], known: list[str], kind: str) -> None:
    for key in table:
        if key not in known:
            raise unknown(kind, key, known)


def _convert(value: Any, kind: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{where}: {error}.") from None
