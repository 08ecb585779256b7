"""Every run reaches the ledger, and what it stores there quotes no more of the data than its roles."""

import sqlite3
import stat
from contextlib import closing

import polars as pl
import pytest
from projects import CLAIMS, UNCHECKED, Folder, policies

from ebpipe.pipeline import analyse

SECRET = "ann@example.org"


def raising(error):
    def step(*arguments):
        raise error

    return step


@pytest.mark.parametrize(
    ("step", "error", "status"),
    [("estimate", KeyboardInterrupt(), "interrupted"), ("publish", RuntimeError(SECRET), "failed")],
)
def test_a_run_that_ends_early_is_in_the_ledger(tmp_path, step, error, status):
    folder = Folder.make(tmp_path)
    folder.run()
    folder.write(50)
    with pytest.raises(type(error)):
        folder.run(**{step: raising(error)})
    assert folder.rows("select status from runs order by run_id") == [("ok",), (status,)]
    assert folder.rows("select outcome, run_id from status") == [("failed", 1)]
    assert SECRET not in str(folder.rows("from runs"))


def test_a_run_of_a_broken_configuration_is_in_the_ledger(tmp_path):
    folder = Folder.make(tmp_path)
    folder.run()
    folder.config.write_text(f"shedule = 1\n{CLAIMS}")
    assert folder.cli("run", folder.config) == 2
    assert "Unknown key 'shedule'" in folder.one("select message from runs where status = 'failed'")


def test_stored_messages_hold_no_cell_and_no_absolute_path(tmp_path):
    def analysis(name, source):
        return f'[analyses.{name}]\n{source}\nmethod = "robbins"\ncount = "claims"\n'

    config = f"""{UNCHECKED}
        datasets.ragged.path = "{tmp_path}/elsewhere/ragged.csv"
        datasets.absent.path = "absent/*.csv"
        datasets.people.path = "../elsewhere/people.csv"
    """
    config += "".join(analysis(name, f'dataset = "{name}"') for name in ("ragged", "absent", "people"))
    config += analysis("cast", 'query = "select email::int as claims from raw.people"')
    folder = Folder.make(tmp_path / "project", config)
    (tmp_path / "elsewhere").mkdir()
    people = policies(30).with_columns(email=pl.lit(SECRET)).write_csv()
    (tmp_path / "elsewhere" / "people.csv").write_text(people)
    (tmp_path / "elsewhere" / "ragged.csv").write_text(
        f"{people}1,2,3,{SECRET},4\n{people.splitlines()[1]}\n"
    )
    outcomes = folder.run(estimate=raising(pl.exceptions.ComputeError(SECRET))).outcomes
    assert [outcome.kind for outcome in outcomes] == ["failed"] * 4
    assert [SECRET in outcome.excerpt for outcome in outcomes[2:]] == [True, True]
    stored = str([folder.rows(f"from history.{table}") for table in ("analyses", "runs", "loads", "stamps")])
    assert "line 32" in stored
    assert SECRET not in stored
    assert str(tmp_path) not in stored


def test_a_check_that_lacked_an_r_package_is_tried_again(tmp_path):
    def lacking(job, result):
        return analyse.validate(job, result).with_columns(note=pl.lit("there is no package called 'MASS'"))

    folder = Folder.make(tmp_path)
    assert [folder.kinds(validate=lacking), folder.kinds(), folder.kinds()] == [
        ["published"],
        ["published"],
        ["unchanged"],
    ]


def test_what_is_stored_from_a_private_file_is_private(tmp_path):
    query = '[analyses.q]\nquery = "from raw.policies limit 30"\nmethod = "robbins"\ncount = "claims"\n'
    folder = Folder.make(tmp_path, UNCHECKED + query + CLAIMS)
    folder.run()
    (tmp_path / "policies.csv").chmod(0o600)
    assert folder.kinds() == ["unchanged"] * 2
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.warehouse.root.rglob("*.parquet")} == {0o600}


def test_a_database_is_read_with_the_reading_options_and_its_loss_leaves_the_last_fit(tmp_path):
    source = 'database = "shop.db"\nquery = "select * from policies"\nmissing = "withheld"'
    folder = Folder.make(tmp_path, UNCHECKED + CLAIMS.replace('path = "policies*.csv"', source))
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
        connection.execute("create table policies (policy, claims)")
        rows = [(i, "withheld" if i < 10 else i % 4) for i in range(40)]
        connection.executemany("insert into policies values (?, ?)", rows)
    assert [folder.kinds(), folder.kinds()] == [["published"], ["unchanged"]]
    (tmp_path / "shop.db").unlink()
    assert folder.kinds() == ["failed"]
    assert folder.one("select count(post_mean) from results.claims") == 30


def test_a_glob_does_not_read_the_warehouse(tmp_path):
    folder = Folder.make(tmp_path, UNCHECKED + CLAIMS.replace("policies*.csv", "**/*.parquet"))
    policies(40).write_parquet(tmp_path / "policies.parquet")
    assert [folder.kinds(), folder.kinds()] == [["published"], ["unchanged"]]
