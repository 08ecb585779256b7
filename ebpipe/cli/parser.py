"""The commands and their arguments."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from ebpipe.catalog import LIST_ROLES, METHODS, ROLES

FILE_HELP = "CSV, xlsx, Parquet, JSON, rds and more; a quoted glob; or - for standard input"


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.lower().endswith("required: file"):
            message += ". Give it before an option such as --missing or --by, which takes every word after it"
        super().error(message)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    known = parser.parse_known_args(argv)[0]
    second = getattr(known, "method", None)
    if second and second not in METHODS and os.path.isfile(second):  # noqa: PTH113
        parser.error('fit takes one FILE. For several, give a glob in quotes, such as "claims-*.csv".')
    return parser.parse_args(argv)


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="ebpipe",
        description="Empirical Bayes: table in, better table out, checked against R.",
        epilog="Start with `ebpipe demo`. `ebpipe COMMAND --help` gives an example of each command.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(
        name: str, handler: str, summary: str, example: str, more: str = ""
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"{more}example:\n  ebpipe {name} {example}".rstrip(),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        sub.add_argument(
            "--warehouse", type=_absolute, default="warehouse", metavar="DIR", help="default: ./warehouse"
        )
        sub.add_argument("--debug", action="store_true", help="show Prefect's log, and tracebacks")
        sub.set_defaults(handler=handler)
        return sub

    config: dict[str, Any] = {
        "nargs": "?",
        "type": Path,
        "default": Path("ebpipe.toml"),
        "help": "default: ebpipe.toml",
    }
    out: dict[str, Any] = {
        "type": Path,
        "metavar": "FILE",
        "help": "write the rows to .csv, .tsv, .parquet or .xlsx",
    }

    command("demo", "runs:demo", "run the classic studies: ingest, fit, validate, report", "--warehouse demo")

    methods = "".join(f"  {name:<15}{method.summary}\n" for name, method in METHODS.items())
    example = "claims.csv --count claims --exposure years --by region --out scored.csv"
    fit = command(
        "fit", "fit:fit", "fit a method to a file, check it and store it", example, f"methods:\n{methods}\n"
    )
    fit.usage = "ebpipe fit FILE [METHOD] --ROLE COLUMN ... [options]"
    fit.add_argument("file", metavar="FILE", help=FILE_HELP)
    method = fit.add_argument(
        "method",
        metavar="METHOD",
        help="see below; default: auto, or p_adjust for --p, or species for --species",
    )
    method.required = False  # with nargs="?", Python 3.11 would refuse a method that follows a role
    fit.add_argument("--name", help="store it under this name; default: the file's stem")
    fit.add_argument("--query", metavar="SQL", help='shape the file first: "select ... from data"')
    fit.add_argument(
        "--set", action="append", default=[], metavar="OPTION=VALUE", help="such as level=0.9 or t=[1,2]"
    )
    fit.add_argument("--out", **out)
    fit.add_argument("--no-validate", action="store_true", help="skip the check against R, and the report")
    roles = fit.add_argument_group("roles, each naming a column")
    for role, meaning in ROLES.items():
        several: dict[str, Any] = {"nargs": "+", "action": "extend"} if role in LIST_ROLES else {}
        roles.add_argument(f"--{role.replace('_', '-')}", metavar="COLUMN", help=meaning, **several)
    _add_reading_options(fit)

    command("init", "init:init", "write a small ebpipe.toml to start from", "").add_argument(
        "config", **config
    )
    run = command("run", "runs:run", "run a project's Prefect flow, once", "ebpipe.toml")
    run.add_argument("config", **config)
    run.add_argument(
        "--accept", action="append", default=[], metavar="NAME", help="publish this analysis past the gate"
    )
    command("serve", "upkeep:serve", "run a project on its schedule", "ebpipe.toml").add_argument(
        "config", **config
    )

    sql = command("sql", "query:sql", "query the warehouse", '"select * from parameters" --format csv')
    sql.add_argument("query")
    sql.add_argument("--format", choices=["table", "csv", "json"], default="table")

    score = command(
        "score", "stored:score", "apply a stored prior to new rows", "new.csv claims --out scored.csv"
    )
    score.add_argument("file", help=FILE_HELP)
    score.add_argument("analysis", nargs="?", help="may be left out if the warehouse has only one")
    score.add_argument("--out", **out)
    _add_reading_options(score)

    command("status", "upkeep:status", "show each analysis's last run, age and validation", "")

    validate = command(
        "validate", "stored:validate", "check stored fits against R again", "claims --json checks.json"
    )
    validate.add_argument("analyses", nargs="*", metavar="analysis", help="default: all")
    validate.add_argument(
        "--json", type=Path, metavar="FILE", help="write every comparison here; - for stdout"
    )

    report = command("report", "stored:report", "write the HTML report", "--out report.html")
    report.add_argument(
        "--out", type=Path, metavar="FILE", help="default: reports/report.html in the warehouse"
    )

    export = command("export", "upkeep:export", "write the warehouse as one DuckDB file", "claims.duckdb")
    export.add_argument("file", type=Path)

    prune = command("prune", "upkeep:prune", "delete old history, never a published result", "--keep 30")
    prune.add_argument(
        "--keep", type=int, default=10, metavar="N", help="fits to keep of each analysis; default: 10"
    )

    drop = command("drop", "upkeep:drop", "retire an analysis; its history stays until a prune", "claims")
    drop.add_argument("name", metavar="NAME")
    return parser


def _add_reading_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading the file, where a guess must be overruled").add_argument
    add("--sheet", metavar="NAME", help="a sheet's name or number; or which table, in a file of several")
    add("--header", metavar="LINE", help="the header's line, from 1; 0 if there is none")
    add("--missing", nargs="+", action="extend", metavar="MARK", help="marks that stand for a missing number")
    add("--encoding", metavar="NAME", help="such as windows-1250")
    add("--separator", metavar="MARK", help="such as ';' or tab")
    add("--decimal", metavar="MARK", help="'.' or ','")
    add("--wide", nargs="*", metavar="COLUMN", help="stack all but the label columns, which it may name")
    add("--totals", metavar="true|false", help="whether to leave out rows that are sums of others")


def _absolute(path: str) -> Path:
    return Path(path).expanduser().resolve()
