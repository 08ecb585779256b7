"""The commands that work from stored fits: `score`, `validate` and `report`."""

import sys
from argparse import Namespace

import polars as pl

from ebpipe.analysis.scoring import Scorer
from ebpipe.cli.console import aligned, progress, say
from ebpipe.cli.fit import reading_options
from ebpipe.cli.outputs import check_json, check_out, write_json, write_rows
from ebpipe.cli.summary import tally
from ebpipe.core.errors import require
from ebpipe.files.read import spooled
from ebpipe.files.write import csv_text
from ebpipe.pipeline.recheck import recheck
from ebpipe.validation.bridge import HOW_TO_GET_R, r_available
from ebpipe.warehouse.database import Warehouse, reading
from ebpipe.warehouse.stored import find_analysis, published_names, stored_view


def score(arguments: Namespace) -> None:
    options, sources = reading_options(arguments), check_out(arguments.out, arguments.file)
    with reading(Warehouse(arguments.warehouse)) as connection:
        name = find_analysis(connection, arguments.analysis)
        models = stored_view(connection, "scorers", name)["model"]
    require(len(models), f"'{name}' has no numeric prior to apply to new rows. Use `ebpipe fit` on them.")
    with progress(debug=arguments.debug), spooled(arguments.file) as source:  # the reader logs its notes
        rows = Scorer.from_json(models.item()).score(source, options)
    for reason, n in rows.filter(pl.col("row_status") != "ok")["row_status"].value_counts(sort=True).rows():
        say(f"{n:,} of {len(rows):,} rows set aside: {reason}.")
    if arguments.out:
        write_rows(rows.lazy(), arguments.out, sources)
        say(f"Rows: {arguments.out}")
    else:
        sys.stdout.write(csv_text(rows))


def validate(arguments: Namespace) -> int:
    require(r_available(), f"R is not installed. To get it, {HOW_TO_GET_R}.")
    warehouse, to_stdout = Warehouse(arguments.warehouse), str(arguments.json) in ("-", "/dev/stdout")
    if arguments.json and not to_stdout:
        check_json(arguments.json)
    with reading(warehouse) as connection, progress(debug=arguments.debug):
        names = [find_analysis(connection, name) for name in arguments.analyses] or published_names(
            connection
        )
        require(names, "This warehouse has no published analysis.")
        checks = {name: recheck(connection, warehouse, name) for name in names}
    every = pl.concat(
        frame.select(pl.lit(name).alias("analysis"), pl.all()) for name, frame in checks.items()
    )
    text = every.drop("python_values", "r_values").write_json()
    table = aligned(["analysis", "checks against R"], [[name, tally(c)] for name, c in checks.items()])
    print(text if to_stdout else table)
    if arguments.json and not to_stdout:
        write_json(text, arguments.json, [warehouse.database])
    wrong = every.filter(pl.col("status").is_in(["fail", "r_failed"]))
    if len(wrong):
        shown = wrong.select(
            "analysis", "segment", "reference", "quantity", "difference", "tolerance", "note"
        )
        say(aligned(shown.columns, shown.rows()))
    return int("fail" in wrong["status"])


def report(arguments: Namespace) -> None:
    from ebpipe.report.page import write_report  # here, so that the other commands need no matplotlib

    with progress(debug=arguments.debug):
        path = write_report(Warehouse(arguments.warehouse), arguments.out)
    print(path)
