"""Reading from a real PostgreSQL."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pyarrow.parquet as pq
import pytest
from servers import PASSWORD, cut_off, free_port

from ebpipe import InputError
from ebpipe.files.databases import check_database, shown

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
VALUES = {
    "1.50::numeric(10, 2)": Decimal("1.50"),
    "'NaN'::numeric(10, 2)": None,
    "12::numeric(9)": 12,
    "12345678901234567891::numeric(20)": Decimal("12345678901234567891"),
    "9007199254740993::numeric": 9007199254740993,
    "123456789012345678901234567890::numeric": "123456789012345678901234567890",
    "1 / 8::numeric": 0.125,
    "1e-50::numeric": 1e-50,
    "'-infinity'::numeric": float("-inf"),
    "1200::numeric(2, -2)": 1200,
    "2.5::price": Decimal("2.50"),
    "7::tally": 7,
    "19.99::money": 19.99,
    f"'{UUID}'::uuid": UUID,
    "'glad'::mood": "glad",
    """'{"a": [1]}'::jsonb""": '{"a": [1]}',
    "'[1,2]'::json": "[1,2]",
    "array[1, null]": [1, None],
    "array[1.5]": [1.5],
    "array['glad'::mood]": ["glad"],
    f"array['{UUID}'::uuid]": [UUID],
    "'UK'::char(4)": "UK",
    "'Łódź'": "Łódź",
    "date '1969-02-03'": date(1969, 2, 3),
    "date 'infinity'": None,
    "timestamp '2024-02-29 01:02:03.000004'": datetime(2024, 2, 29, 1, 2, 3, 4),
    "timestamptz '2024-01-01 05:30+05:30'": datetime(2024, 1, 1, tzinfo=UTC),
    "interval '1 year 1 month 2 days 0.5 seconds'": "1 year 1 mon 2 days 00:00:00.5",
    "inet '192.0.2.1/24'": "192.0.2.1/24",
    "int4range(1, 3)": "[1,3)",
    "row(1, 'a')": "(1,a)",
    "true": True,
    "null": None,
}
# The first rows come at once, and then the server waits.
STALLING = """
    select g, repeat('x', 100), case when g = 100000 then pg_sleep(60)::text end
    from generate_series(1, 100001) g
"""


def test_types_arrive_right(server, fetch):
    server.sql("create type mood as enum ('glad'); create domain price as numeric(6, 2)")
    server.sql("create domain tally as integer")
    row = fetch(server.address, query=f"select {', '.join(VALUES)}").row(0)
    got = {sql: (value, type(value)) for sql, value in zip(VALUES, row, strict=True)}
    assert got == {sql: (value, type(value)) for sql, value in VALUES.items()}


def test_many_batches_keep_their_order_and_a_late_decimal(server, fetch):
    query = """
        select g, case when g = 1 then 0.5 else g end as x from generate_series(1, 300000) g
        order by g desc; -- it's the last
    """
    table = fetch(server.address, query=query)
    assert table["g"].to_list() == list(range(300_000, 0, -1))
    assert table["x"].tail(2).to_list() == [2, 0.5]


def test_tables_are_found_as_people_spell_them(server, fetch):
    server.sql("""
        create schema "Sales"; create table "Sales"."Q1 ""final"".v2" as select 1 as n;
        create table "Twin" as select 2 as n; create table twin as select 3 as n;
        create view "select" as select 4 as n; create materialized view kept as select 5 as n
    """)
    names = {'Sales.Q1 "final".v2': 1, '"Sales"."Q1 ""final"".v2"': 1, "Twin": 2, "public.twin": 3}
    for name, n in (names | {"select": 4, "KEPT": 5}).items():
        assert fetch(server.address, table=name).item() == n
    for name, message in {
        "TWIN": "could be",
        "kepd": "Did you mean 'kept'",
        "twin where false": "Unknown",
    }.items():
        with pytest.raises(InputError, match=message):
            fetch(server.address, table=name)


def test_an_empty_answer_keeps_its_columns(server, fetch):
    table = fetch(server.address, query="select 1 as n, 'a' as s, 1.5 as x where false")
    assert (table.columns, len(table), table["s"].dtype) == (["n", "s", "x"], 0, pl.String)


def test_a_query_runs_in_the_time_zone_given(server, fetch):
    query = "select timestamptz '2024-01-01 20:00Z'::date"
    assert fetch(server.address, query=query, timezone="Asia/Tokyo").item() == date(2024, 1, 2)


def test_a_query_cannot_write(server, fetch):
    server.sql("""
        create table precious as select 1 as n; create sequence counter;
        create function tidy() returns int language sql as 'delete from precious returning n'
    """)
    for query in (
        "delete from precious",
        "delete from precious returning n",
        "with gone as (delete from precious returning n) select * from gone",
        "select 1; commit; drop table precious",
        "select * into copied from precious",
        "select tidy()",
        "select nextval('counter')",
    ):
        with pytest.raises(InputError, match="only reads"):
            fetch(server.address, query=query)
    assert server.sql("select n, is_called, to_regclass('copied') from precious, counter") == "1|f|"


def test_errors_name_the_cause_and_quote_no_cell(server, fetch):
    with pytest.raises(InputError, match='column "nope" does not exist'):
        fetch(server.address, query="select nope")
    late = """
        select (case when g < 400000 then '1' else 'ann@example.org' end)::int
        from generate_series(1, 400000) g
    """
    with pytest.raises(InputError, match="22P02") as caught:
        fetch(server.address, query=late)
    assert "ann@" not in str(caught.value)
    assert "ann@" in caught.value.excerpt


def test_the_password_comes_by_libpqs_ways(server, fetch, monkeypatch, tmp_path):
    monkeypatch.setenv("PGPASSWORD", "not-the-one")
    with pytest.raises(OSError, match="authentication failed") as caught:
        fetch(server.address, query="select 1")
    assert "not-the-one" not in str(caught.value)
    monkeypatch.delenv("PGPASSWORD")
    with pytest.raises(OSError, match="PGPASSWORD"):
        fetch(server.address, query="select 1")
    (tmp_path / "pgpass").touch(0o600)
    (tmp_path / "pgpass").write_text(f"*:*:*:owner:{PASSWORD}\n")
    assert fetch(f"{server.address}?sslmode=disable", query="select 1").item() == 1


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:sesame@127.0.0.1/db",
        "postgres://me@site:sesame@127.0.0.1/db",
        "postgresql://me:open/ses?sesame#@127.0.0.1/db",
        "postgresql+psycopg://:sesame@127.0.0.1",
        "postgresql://127.0.0.1/db?user=me&password=sesame",
        "postgresql://127.0.0.1/db?sslpass%77ord=sesame",
        "postgresql:/me:sesame@127.0.0.1",
        "host=127.0.0.1 password = sesame",
        "mysql://me:sesame@127.0.0.1/db",
    ],
)
def test_a_password_in_the_address_is_refused_and_not_repeated(address):
    for function in (check_database, shown):
        with pytest.raises(InputError, match="PGPASSWORD") as caught:
            function(address)
        assert "sesame" not in str(caught.value)


def test_the_stored_name_has_no_user_or_folder():
    assert shown("postgres://me@127.0.0.1:5433/db?sslmode=require") == "postgresql://127.0.0.1:5433/db"
    assert shown("postgresql://127.0.0.1:5433/db?user=me@site") == "postgresql://127.0.0.1:5433/db"
    assert shown("/home/me/shop.sqlite") == "shop.sqlite"


def test_a_server_that_is_down_or_mute_is_an_error(fetch):
    with pytest.raises(OSError, match="refused"):
        fetch(f"postgresql://127.0.0.1:{free_port()}/db", table="claims")
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(TimeoutError):
        fetch(f"postgresql://127.0.0.1:{mute.getsockname()[1]}/db", table="claims", timeout=0.3)


@pytest.mark.parametrize("n_bytes", [100, 20_000, 8_000_000])
def test_a_connection_that_is_cut_gives_no_short_table(server, fetch, n_bytes):
    with cut_off(server, n_bytes) as address, pytest.raises(ConnectionError):
        fetch(address, query="select g, repeat('x', 100) from generate_series(1, 100000) g")


def test_a_full_disk_ends_the_query(server, fetch, monkeypatch):
    def full(*_):
        backend_in_mid_read(server)
        raise OSError("No space left on device")

    monkeypatch.setattr(pq.ParquetWriter, "write_batch", full)
    with pytest.raises(OSError, match="No space"):
        fetch(server.address, query=STALLING)
    assert server.sql("select count(*) from pg_stat_activity where wait_event = 'PgSleep'") == "0"


def backend_in_mid_read(server):
    waiting = "select pid from pg_stat_activity where application_name = 'ebpipe' and wait_event = 'PgSleep'"
    for _ in range(600):
        if pid := server.sql(waiting):
            return int(pid)
        time.sleep(0.05)
    raise AssertionError("The query did not start.")


@pytest.mark.parametrize("sent", [signal.SIGSTOP, signal.SIGINT, signal.SIGTERM])
def test_a_server_that_hangs_or_stops_in_mid_read_gives_no_short_table(server, fetch, sent):
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(fetch, server.address, query=STALLING, timeout=2)
        os.kill(pid := backend_in_mid_read(server), sent)
        try:
            with pytest.raises(TimeoutError if sent == signal.SIGSTOP else ConnectionError):
                reading.result()
        finally:
            if sent == signal.SIGSTOP:
                os.kill(pid, signal.SIGTERM)
                os.kill(pid, signal.SIGCONT)
