"""Reading SQLite and DuckDB files."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pytest

from ebpipe import InputError
from ebpipe.files.databases import sqlite, tables_in

SHOP = """
    create table claims (id integer, n integer); insert into claims values (1, 5), (2, 7), (3, 6);
    create table "Q1 ""final"".v2" as select 1 as "select";
    create view large as select * from claims where n > 5;
"""


def make(path, script):
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(script)
    else:
        with duckdb.connect(path) as connection:
            connection.execute(script)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(params=["sqlite", "duckdb"])
def shop(request, tmp_path):
    return make(tmp_path / f"Ann's #1 100% shop.{request.param}", SHOP)


def test_tables_views_and_queries(shop, fetch):
    before = contents(shop.parent)
    assert set(tables_in(shop)) == {"claims", "large", 'Q1 "final".v2'}
    assert fetch(shop.name, folder=shop.parent, table="MAIN.Claims").rows() == [(1, 5), (2, 7), (3, 6)]
    assert fetch(shop, table="large")["id"].to_list() == [2, 3]
    assert fetch(shop, table='Q1 "final".v2').to_dicts() == [{"select": 1}]
    query = "-- by size\nwith c as (select * from claims) select n, n, ';--' from c order by n desc; -- done"
    assert fetch(shop, query=query).rows() == [(7, 7, ";--"), (6, 6, ";--"), (5, 5, ";--")]
    assert fetch(shop, query="select * from claims where n < 0").shape == (0, 2)
    with pytest.raises(InputError, match="Did you mean 'claims'"):
        fetch(shop, table="claim")
    with pytest.raises(InputError, match="nope"):
        fetch(shop, query="select nope from claims")
    assert contents(shop.parent) == before


def test_a_query_cannot_write(shop, fetch):
    before, copy = contents(shop.parent), shop.parent / "copy"
    for query in (
        "delete from claims returning id",
        "with c as (select 1) delete from claims returning id",
        "select 1; drop table claims",
        f"attach '{copy}' as other",
        f"vacuum into '{copy}'" if shop.suffix == ".sqlite" else f"copy claims to '{copy}'",
    ):
        with pytest.raises(InputError, match=r"only reads|syntax error"):
            fetch(shop, query=query)
    assert contents(shop.parent) == before


def test_a_file_that_is_missing_damaged_or_no_database(shop, fetch):
    with pytest.raises(InputError, match="no database file"):
        fetch(shop.with_stem("typo"), table="claims")
    assert list(shop.parent.iterdir()) == [shop]
    shop.write_bytes(shop.read_bytes()[:5000])
    for read in (lambda: fetch(shop, table="claims"), lambda: tables_in(shop)):
        with pytest.raises(InputError, match=r"malformed|damaged") as caught:
            read()
        assert str(shop.parent) not in str(caught.value)
    shop.write_text("id,n\n")
    with pytest.raises(InputError, match="not a SQLite or DuckDB file"):
        fetch(shop, table="claims")


def test_sqlite_columns_take_their_type_from_every_row(tmp_path, fetch, monkeypatch):
    monkeypatch.setattr(sqlite, "BATCH_CELLS", 1)
    script = """
        create table t (whole integer, decimal integer, text integer, late, long, code text, bytes);
        with recursive g(i) as (select 1 union all select i + 1 from g where i < 5000)
        insert into t select i, i, i, null, 9007199254740993, '007', x'00ff' from g;
        insert into t values (9007199254740993, 0.5, 'NA', 'word', 0.1 + 0.2, null, null);
    """
    table = fetch(make(tmp_path / "mixed.sqlite", script), table="t")
    assert len(table) == 5001
    assert table.row(0) == (1, 1.0, "1", None, "9007199254740993", "007", b"\0\xff")
    assert table.row(-1) == (9007199254740993, 0.5, "NA", "word", "0.30000000000000004", None, None)


def test_sqlite_with_a_write_ahead_log_is_read_whole_and_left_as_it_was(tmp_path, fetch):
    path = make(tmp_path / "shop.sqlite", f"pragma journal_mode = wal; {SHOP}")
    assert len(fetch(path, table="claims")) == 3
    assert list(tmp_path.iterdir()) == [path]

    writer = (
        "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('insert into claims values (4, 1)')"
    )
    command = [sys.executable, "-c", f"{writer}; c.commit(); print(flush=True); input()", path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(fetch(path, table="claims")) == 4
        backup = shutil.copytree(tmp_path, tmp_path / "backup", ignore=shutil.ignore_patterns("*-shm"))
        process.communicate(b"\n")
    before = contents(backup)
    assert len(fetch(backup / path.name, table="claims")) == 4
    assert contents(backup) == before


def test_duckdb_types_arrive_right(tmp_path, fetch):
    values = {
        "1.50": Decimal("1.50"),
        "sum(2)": 2,
        "2::uhugeint << 126": str(2**127),
        "uuid 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "'glad'::enum('glad')": "glad",
        "'[1]'::json": "[1]",
        "[1, null]": [1, None],
        "[1, 2]::int[2]": [1, 2],
        "[interval 1 day]": ["1 day"],
        "{'a': 1}": {"a": 1},
        "date 'infinity'": None,
        "timestamptz '2024-01-01 05:30+05:30'": datetime(2024, 1, 1, tzinfo=UTC),
        "timestamptz '2024-01-01 20:00Z'::date": date(2024, 1, 2),
        "interval '1 year 1 month 2 days 0.5 seconds'": "1 year 1 month 2 days 00:00:00.5",
    }
    path = make(tmp_path / "memory.duckdb", "create schema sales; create table sales.t as select 1 as n")
    assert tables_in(path) == ["sales.t"]
    row = fetch(path, query=f"select {', '.join(values)} from sales.t", timezone="Asia/Tokyo").row(0)
    assert [(value, type(value)) for value in row] == [(value, type(value)) for value in values.values()]
    assert fetch(path, query="pivot (select 'a' as k, n from sales.t) on k in ('a') using sum(n)").schema == {
        "a": pl.Int64
    }


def test_a_duckdb_file_that_is_being_written_is_an_error(tmp_path, fetch):
    path = make(tmp_path / "shop.duckdb", SHOP)
    code = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        with pytest.raises(OSError, match="another program"):
            fetch(path, table="claims")
        writer.communicate(b"\n")
