"""`ebpipe fit`"""

import re
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any

from ebpipe.catalog import ROLES
from ebpipe.cli import summary
from ebpipe.cli.console import progress, say
from ebpipe.cli.outputs import check_out, write_rows
from ebpipe.core.errors import require
from ebpipe.files.options import ReadOptions
from ebpipe.pipeline.project import (
    READING_OPTIONS,
    Analysis,
    Dataset,
    Operation,
    Project,
    check_name,
    parse_spec,
)
from ebpipe.pipeline.run import run_project
from ebpipe.warehouse.database import Warehouse, reading
from ebpipe.warehouse.stored import stored_rows, stored_view

COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst|zip)$", re.IGNORECASE)
WILDCARD = re.compile(r"[*?]|\[.*?\]")


def fit(arguments: Namespace) -> int:
    options = reading_options(arguments)
    roles = {role: getattr(arguments, role) for role in ROLES}
    spec = parse_spec(arguments.method, roles | dict(map(_option, arguments.set)), options)
    name = check_name(arguments.name or _default_name(arguments.file))
    analysis = Analysis(spec, name, arguments.query, expect=None)
    operation, warehouse = Operation(validate=not arguments.no_validate), Warehouse(arguments.warehouse)
    check_out(arguments.out, arguments.file)
    with progress(debug=arguments.debug):
        project = Project(
            Path.cwd(), {name: Dataset(arguments.file, options=options)}, {name: analysis}, operation
        )
        done = run_project(project, warehouse, "fit")
    (outcome,) = done.outcomes
    for notes in done.notes.values():
        for note in notes:
            say(note)
    if outcome.kind == "failed":
        raise outcome.error
    with reading(warehouse) as connection:
        summary.show_fit(connection, outcome)
        if arguments.out and not done.failed:
            inputs = stored_view(connection, "analyses", outcome.name)["input_paths"][0]
            rows = stored_rows(connection, warehouse, outcome.name)
            write_rows(rows, arguments.out, [warehouse.root / path for path in inputs])
            say(f"Rows: {arguments.out}")
    if done.report:
        say(f"Report: {done.report}")
    return int(done.failed)


def reading_options(arguments: Namespace) -> ReadOptions:
    return ReadOptions.parse({name: getattr(arguments, name) for name in READING_OPTIONS})


def _option(setting: str) -> tuple[str, Any]:
    """OPTION=VALUE, where the value is TOML, a bare word, or a list without its brackets."""
    name, equals, text = (part.strip() for part in setting.partition("="))
    require(equals, f"--set takes OPTION=VALUE, such as level=0.9, not '{setting}'.")
    for spelling in (text, f"[{text}]", text.lower(), f"0{text}"):
        try:
            return name, tomllib.loads(f"value = {spelling}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    return name, text


def _default_name(source: str) -> str:
    """A file's stem. For a glob, what is left of that without its wildcards, or else its folder's name."""
    path = Path(COMPRESSED.sub("", source))
    if source == "-":
        return "stdin"
    if Path(source).expanduser().exists():
        return path.stem or path.resolve().name
    names = [path.stem, *(folder.name for folder in path.expanduser().resolve().parents)]
    return next(filter(None, (WILDCARD.sub("", name).strip("-_. ") for name in names)), "data")
