"""Runs that end early, and analyses that are dropped or taken out of their project."""

import re
import signal
import subprocess
import sys

import pytest
from projects import CLAIMS, UNCHECKED, Folder

from ebpipe.pipeline.project import load_project
from ebpipe.pipeline.run import run_project
from ebpipe.report import drawing
from ebpipe.report.page import write_report
from ebpipe.warehouse import database, ledger
from ebpipe.warehouse.database import locked, writing

LAST = "select status, outcome from runs join status on last_run_id = runs.run_id"
LIVE = """import pathlib, sys
from ebpipe.warehouse import database, ledger
with ledger.started(database.Warehouse(pathlib.Path(sys.argv[1])), "run", {"Claims": "gamma_poisson"}):
    print(flush=True), input()"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "picture", lambda chart, study: ("data:,", ""))
    folder = Folder.make(tmp_path)
    folder.run()
    return folder


def heading(folder):
    return re.search(r"<h1>\s*(.*?)\s*</h1>", write_report(folder.warehouse).read_text(), re.DOTALL)[1]


def start(folder):
    return ledger.started(folder.warehouse, "run", {"claims": "gamma_poisson"})


def test_a_live_run_is_left_alone_and_a_killed_one_is_entered_once(folder, capsys):
    command = [sys.executable, "-c", LIVE, folder.warehouse.root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        assert folder.rows(LAST) == [("ok", "published")]
        run.send_signal(signal.SIGKILL)
    (note,) = folder.warehouse.starts.iterdir()
    content = note.read_bytes()
    folder.cli("status")
    assert "claims: The run was killed" in capsys.readouterr().err
    note.write_bytes(content)  # as if that command had been killed before it removed the note
    assert folder.rows(LAST) == [("killed", "failed")]
    assert heading(folder) == "1 analysis could not be published."
    assert folder.run().run_id == 3
    assert folder.rows(LAST) == [("ok", "unchanged")]


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (KeyboardInterrupt(), "interrupted", "was stopped"),
        (OSError("No scheduler answers."), "failed", "No scheduler answers."),
        (ValueError("ann@example.org"), "failed", "published: ValueError."),
    ],
)
def test_a_run_that_raises_is_entered_with_its_cause(folder, error, status, words):
    with pytest.raises(type(error)), start(folder):
        raise error
    assert not list(folder.warehouse.starts.iterdir())
    assert folder.rows(LAST) == [(status, "failed")]
    assert words in folder.one("select message from status")


def test_on_a_full_disk_the_failure_shows_at_once_and_is_stored_later(folder, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(database, "_attach_copy", full)
        with pytest.raises(OSError, match="No space"), start(folder):
            full()
        assert folder.rows(LAST) == [("failed", "failed")]
        assert list(folder.warehouse.starts.iterdir())
    assert folder.run().run_id == 3
    assert folder.one("select list(status order by run_id) from runs") == ["ok", "failed", "ok"]


def test_a_run_that_could_note_only_its_start_fails_the_last_project(folder):
    (folder.warehouse.starts / "20300101T000000.000000-run.jsonl").touch()
    assert folder.rows(LAST) == [("failed", "failed")]
    assert "disk full" in folder.one("select message from status")


def test_a_run_of_no_analysis_that_ends_early_shows_in_status_and_the_report(folder, capsys):
    with pytest.raises(KeyboardInterrupt), ledger.started(folder.warehouse, "fit", {}):
        raise KeyboardInterrupt
    folder.cli("prune")
    folder.cli("status")
    assert "Run 2 (`ebpipe fit`) failed." in capsys.readouterr().out
    assert "Run 2 (`ebpipe fit`) failed." in write_report(folder.warehouse).read_text()


def with_another(folder):
    another = CLAIMS.replace("policies", "fleets").replace("analyses.claims", "analyses.other")
    folder.write(30, "fleets.csv")
    folder.config.write_text(UNCHECKED + CLAIMS + another)


def test_a_dropped_analysis_keeps_its_history_until_a_prune(folder):
    with_another(folder)
    folder.run()
    write_report(folder.warehouse)
    views = (
        "select list(schema_name order by schema_name) from duckdb_views() "
        "where view_name in ('other', 'fleets', 'results_other')"
    )
    assert folder.cli("drop", "nothing") == 2
    assert folder.cli("drop", "Other") == 0
    for view in ("status", "analyses", "fits", "scorers", "parameter_drift", "prior_drift"):
        assert folder.rows(f"select distinct analysis from {view}") == [("claims",)]
    assert folder.one(views) == ["history", "raw"]
    assert folder.one("select count(*) from history.results_other") == 30
    assert ">other<" not in folder.warehouse.report.read_text()

    assert folder.kinds() == ["unchanged", "published"]
    assert folder.one("select count(*) from results.other") == 30

    folder.cli("drop", "other")
    folder.cli("prune")
    assert folder.one(views) is None
    assert folder.rows("select distinct analysis from history.analyses") == [("claims",)]
    assert folder.rows("select dataset from loads") == [("policies",)]
    assert len(list(folder.warehouse.root.rglob("*.parquet"))) == 4
    assert folder.run().run_id == 6


def test_a_prune_keeps_the_data_that_a_dropped_analysis_shared_with_a_query(folder):
    queried = CLAIMS.replace("analyses.claims", "analyses.queried")
    folder.config.write_text(
        UNCHECKED + queried.replace('dataset = "policies"', 'query = "from raw.Policies"')
    )
    folder.run()
    folder.cli("drop", "claims")
    folder.cli("prune")
    assert folder.one("select count(*) from raw.policies") == 40


def test_an_analysis_taken_out_of_its_project_no_longer_heads_the_report(folder):
    with_another(folder)
    (folder.path / "fleets.csv").unlink()
    folder.run()
    second = folder.config.with_name("second.toml")
    second.write_text(UNCHECKED + CLAIMS.replace("analyses.claims", "analyses.second"))
    run_project(load_project(second), folder.warehouse, "run")
    assert heading(folder) == "1 analysis could not be published."  # another project's run says nothing of it

    folder.config.write_text(UNCHECKED + CLAIMS)
    folder.run()
    assert heading(folder) == "2 analyses fitted, not checked against R."
    assert "<b>other</b>: No longer in its project." in folder.warehouse.report.read_text()


def test_held_fits_need_attention_and_push_no_published_one_out(folder):
    for rows in (41, 42, 43, 44):
        folder.write(rows)
        folder.run()
    with locked(folder.warehouse), writing(folder.warehouse) as connection:
        connection.execute(
            "update history.analyses set outcome = 'held', message = 'Too few.' where run_id > 2"
        )
    folder.cli("prune", "--keep", 2)
    assert folder.one("select list(run_id order by run_id) from history.fits") == [1, 2, 4, 5]
    assert folder.one("select count(*) from results.claims") == 41
    assert heading(folder) == "1 analysis could not be published."
    assert "was held back in run 5. Too few." in folder.warehouse.report.read_text()
