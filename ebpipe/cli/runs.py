"""The commands that fit: `fit`, `run` and `demo`."""

import os
import re
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any

from ebpipe.analysis.spec import Spec
from ebpipe.catalog import ROLES
from ebpipe.cli import summary
from ebpipe.cli.console import progress, say
from ebpipe.core.errors import InputError, require
from ebpipe.files.read import find_files
from ebpipe.files.write import check_output, write_table
from ebpipe.pipeline.project import Analysis, Dataset, Operation, Project, check_name, load_project
from ebpipe.pipeline.run import run_project
from ebpipe.warehouse.database import Warehouse, reading
from ebpipe.warehouse.stored import stored_rows

DEMO = Path(__file__).parents[1] / "demo" / "ebpipe.toml"


def fit(arguments: Namespace) -> int:
    roles = {role: getattr(arguments, role) for role in ROLES}
    spec = Spec.parse(arguments.method, roles | dict(map(_option, arguments.set)))
    check_out(arguments.out, arguments.file)
    name = check_name(arguments.name or _stem(arguments.file))
    operation = Operation(validate=not arguments.no_validate)
    project = Project(Path.cwd(), {name: Dataset(arguments.file)}, {name: Analysis(spec, name)}, operation)
    warehouse = Warehouse(arguments.warehouse)
    with progress(debug=arguments.debug):
        done = run_project(project, warehouse, "fit")
    (outcome,) = done.outcomes
    if outcome.kind == "failed":
        raise (InputError if outcome.bad_input else OSError)(outcome.message)
    with reading(warehouse) as connection:
        summary.show_fit(connection, outcome)
        if arguments.out and not done.failed:
            write_table(stored_rows(connection, warehouse, outcome.name), arguments.out)
            say(f"Rows: {arguments.out}")
    if done.report:
        say(f"Report: {done.report}")
    return int(done.failed)


def run(arguments: Namespace) -> int:
    return _run_flow(arguments.config, arguments, "run")


def demo(arguments: Namespace) -> int:
    return _run_flow(DEMO, arguments, "demo")


def check_out(out: Path | None, source: str) -> None:
    """Refuse a missing input, or an output that cannot be written, before any work is done."""
    sources = find_files(source)
    if out:
        check_output(out)
        overwrites = out.exists() and any(out.samefile(path) for path in sources)
        require(not overwrites, f"--out would overwrite the input '{out}'. Give it another name.")


def _run_flow(config: Path, arguments: Namespace, command: str) -> int:
    load_project(config)  # a mistake shows at once, not after Prefect has started
    if not arguments.debug:
        os.environ.setdefault("PREFECT_LOGGING_LEVEL", "CRITICAL")
    warehouse = Warehouse(arguments.warehouse)
    with progress(debug=arguments.debug):
        from ebpipe.flows.pipeline import pipeline

        done = pipeline(str(config.resolve()), str(warehouse.root), command)
    with reading(warehouse) as connection:
        summary.show_run(connection, done)
    return 2 if all(outcome.bad_input for outcome in done.outcomes) else int(done.failed)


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


def _stem(pattern: str) -> str:
    stem = Path(pattern.removesuffix(".gz")).stem
    return stem if Path(pattern).is_file() else re.sub(r"[*?]|\[.*?\]", "", stem).strip("-_. ") or "data"
