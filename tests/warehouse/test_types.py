"""Types that R's duckdb or polars cannot take."""

import csv
import io
import json
from datetime import UTC, datetime, time

import duckdb
import polars as pl
import pytest
from projects import CLAIMS, UNCHECKED, Folder, policies
from support import r_eval

from ebpipe.files.portable import portable

AWKWARD = {
    "interval 14 month + interval 3 hour": "1 year 2 months 03:00:00",
    "[interval 1 day]": "1 day",
    "{'wait': interval 2 day, 'n': 1}": "2 days",
    "map {date '2024-01-02': interval 1 day}": "2024-01-02",
    "'01:02:03+02'::timetz": "01:02:03+02",
    "union_value(a := 7)": "7",
    "7::variant": "7",
    "'101'::bit": "101",
    "123::bignum": "123",
    "'0ca4524b-826d-476a-a457-3ba1fc8f0bdc'::uuid": "0ca4524b-826d",
    "'01:02:03'::time_ns": "01:02:03",
    "'2024-01-02 12:00:00+00'::timestamptz_ns": "2024-01-0",
    "(1, interval 1 day)": "1 day",
    "'POINT(1 2)'::geometry": "POINT (1 2)",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two fits, with a column that is zoned in only one."""
    config = CLAIMS.replace("policies*.csv", "policies.parquet").replace(
        "backtest = false", "loss = 'absolute'"
    )
    folder = Folder.make(
        tmp_path_factory.mktemp("types"), UNCHECKED + config.replace('"policy"', '"policy", "at"')
    )
    seen = pl.lit(datetime(2024, 1, 2, tzinfo=UTC)).dt.cast_time_unit("ns")
    for moved in (seen.dt.replace_time_zone(None), seen):
        policies(40).with_columns(
            at=seen,
            moved=moved,
            hour=time(1, 2),
            nested=pl.struct(all=pl.concat_list(seen), hour=time(1, 2)),
            none=None,
        ).write_parquet(folder.path / "policies.parquet")
        assert folder.kinds() == ["published"]
    return folder


def test_r_opens_a_warehouse_and_an_export_with_nanosecond_columns(folder):
    code = """
        connection <- DBI::dbConnect(duckdb::duckdb(), database, read_only = TRUE)
        views <- c("raw.policies", "results.claims", "history.results_claims", "changes.claims")
        rows <- lapply(views, function(view) DBI::dbGetQuery(connection, paste("from", view)))
        DBI::dbDisconnect(connection, shutdown = TRUE)
        c(sapply(rows, nrow), as.double(rows[[2]]$at[1]))
    """
    folder.cli("export", export := folder.path / "all.duckdb")
    for database in (folder.warehouse.database, export):
        found = r_eval(code, database=str(database)).tolist()
        assert found == [40, 40, 80, 0, datetime(2024, 1, 2, tzinfo=UTC).timestamp()]


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_sql_prints_every_type(folder, capsys, form):
    columns = ", ".join(f"{value} as c{i}" for i, value in enumerate(AWKWARD))
    assert folder.cli("sql", f"select {columns}", "--format", form) == 0
    out = capsys.readouterr().out
    if form == "table":
        cells = [out] * len(AWKWARD)
    else:
        (row,) = json.loads(out) if form == "json" else csv.DictReader(io.StringIO(out))
        cells = row.values()
    assert [text for text, cell in zip(AWKWARD.values(), cells, strict=True) if text not in str(cell)] == []
    assert folder.cli("sql", "from test_all_types()", "--format", form) == 0


def test_csv_writes_times_in_iso_form_and_infinity_as_a_word(folder, capsys):
    noon = "'2024-01-02 12:00'"
    query = f"select {noon}::timestamp a, {noon}::timestamptz b, 'infinity'::timestamp a, '-infinity'::date d"
    folder.cli("sql", f"set TimeZone = 'UTC'; {query}", "--format", "csv")
    cells = capsys.readouterr().out.splitlines()[1].split(",")
    assert cells == ["2024-01-02T12:00:00.000000", "2024-01-02T12:00:00.000000+0000", "infinity", "-infinity"]


def test_polars_reads_a_portable_query_from_parquet(tmp_path):
    with duckdb.connect() as connection:
        portable(connection.sql(f"select {', '.join(AWKWARD)}")).write_parquet(str(tmp_path / "rows.parquet"))
    cells = pl.read_parquet(tmp_path / "rows.parquet").row(0)
    assert cells[0] == "1 year 2 months 03:00:00"
    assert not any(isinstance(cell, bytes) for cell in cells)
