"""A project whose data set is in a database."""

import sqlite3
from contextlib import closing

import pytest
from projects import CLAIMS, UNCHECKED, Folder, policies
from servers import PASSWORD, cut_off, free_port

RESULTS = "select policy::int, post_mean from results.claims order by 1"
ROWS = policies(40, seed=40).rows()  # those of a new Folder's CSV


def read_from(folder, database, what='table = "policies"'):
    source = f'database = "{database}"\n{what}'
    folder.config.write_text(UNCHECKED + CLAIMS.replace('path = "policies*.csv"', source))


@pytest.fixture
def folder(tmp_path):
    return Folder.make(tmp_path / "project")


@pytest.fixture
def address(server):
    server.sql(f"""
        set client_min_messages = error; drop table if exists policies;
        create table policies (policy numeric(20), claims numeric(4, 1), region numeric, seen timestamptz);
        insert into policies values {", ".join(map(str, ROWS))}; update policies set seen = now()
    """)
    return server.address


def test_a_table_gives_the_files_fit_and_a_lost_server_leaves_it_published(folder, server, address):
    folder.run()
    from_the_file = folder.rows(RESULTS)
    read_from(folder, address)
    assert (folder.kinds(), folder.kinds()) == (["published"], ["unchanged"])
    assert folder.rows(RESULTS) == from_the_file

    with cut_off(server, 8_000_000) as failing:
        for database, what in {
            failing: "query = \"select p.*, repeat('x', 100) from policies p, generate_series(1, 5000)\"",
            f"postgresql://127.0.0.1:{free_port()}/db": 'table = "policies"',
        }.items():
            read_from(folder, database, what)
            assert folder.kinds() == ["failed"]
            assert folder.rows(RESULTS) == from_the_file
            assert folder.one("select count(*) from raw.policies") == len(ROWS)
    read_from(folder, address, 'query = "select * from policies where false"')
    assert folder.kinds() == ["failed"]
    assert folder.rows(RESULTS) == from_the_file


def test_text_among_sqlites_numbers_is_read_as_in_a_file(folder):
    folder.run()
    from_the_file = folder.rows(RESULTS)
    with closing(sqlite3.connect(folder.path / "shop.db")) as connection, connection:
        connection.execute("create table policies (policy integer, claims integer, region)")
        connection.executemany("insert into policies values (?, ?, ?)", [*ROWS, (40, "NA", 0), (41, "", 0)])
    read_from(folder, "shop.db")
    assert folder.kinds() == ["published"]
    assert folder.rows(RESULTS) == [*from_the_file, (40, None), (41, None)]


def test_a_password_in_the_project_is_refused_before_anything_is_written(folder, server, capsys):
    read_from(folder, server.address.replace("@", f":{PASSWORD}@"))
    assert folder.cli("run", folder.config) == 2
    said = "".join(capsys.readouterr())
    assert "PGPASSWORD" in said
    assert PASSWORD not in said
    assert not folder.warehouse.root.exists()


def test_the_password_reaches_no_file_log_or_flow_run(folder, address):
    read_from(folder, address)
    failing = CLAIMS.replace("policies", "wrong").replace(".claims]", ".failing]")
    failing = failing.replace('path = "wrong*.csv"', f'database = "{address}"\nquery = "select nope"')
    folder.config.write_text(folder.config.read_text() + failing)
    home = folder.path / "prefect"
    assert folder.start("run", "--debug", PREFECT_HOME=str(home), PREFECT_LOGGING_LEVEL="DEBUG").wait() == 1
    assert len(folder.rows(RESULTS)) == len(ROWS)

    written = {path.name: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}
    # The search can see into these files: each has the failure's message.
    assert all(b"nope" in written[name] for name in ("report.html", "err"))
    assert b"nope" in written["prefect.db"] + written.get("prefect.db-wal", b"")
    assert [name for name, content in written.items() if PASSWORD.encode() in content] == []
    tables = folder.rows("select table_name from information_schema.tables where table_schema = 'history'")
    ledger = str([folder.rows(f'from history."{name}"') for (name,) in tables])
    assert "postgresql://127.0.0.1" in ledger
    assert PASSWORD not in ledger
