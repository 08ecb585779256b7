"""What a run reads, fits and stores, and what it leaves alone."""

import json
import os
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from projects import CLAIMS, UNCHECKED, Folder, policies

import ebpipe
from ebpipe.core.errors import InputError
from ebpipe.pipeline import analyse, ingest, provenance
from ebpipe.pipeline.project import load_project
from ebpipe.warehouse.database import reading
from ebpipe.warehouse.quoting import identifier
from ebpipe.warehouse.stored import stored_rows


@pytest.fixture
def folder(tmp_path):
    return Folder.make(tmp_path)


def calls_to(monkeypatch, name):
    """The names of the files that a function of `ingest` is given."""
    seen, function = [], getattr(ingest, name)
    monkeypatch.setattr(ingest, name, lambda path, *a, **k: seen.append(path.name) or function(path, *a, **k))
    return seen


def test_stored_rows_equal_those_from_python_and_trace_to_their_input(folder):
    folder.run()
    expected = ebpipe.fit(policies(40, 40), "gamma_poisson", count="claims", intervals="plugin").rows
    with reading(folder.warehouse) as connection:
        assert_frame_equal(pl.DataFrame(connection.sql("from results.claims")), expected)
        assert_frame_equal(stored_rows(connection, folder.warehouse, "claims").collect(), expected)
    assert folder.one("select input_hash from analyses") == provenance.file_hash(folder.path / "policies.csv")
    assert json.loads(folder.one("select arguments from analyses"))["intervals"] == "plugin"
    assert folder.one("select sum(n_rows) from history.frequencies_claims") == 40


def test_only_what_changed_is_loaded_or_fitted(folder, monkeypatch):
    copied = calls_to(monkeypatch, "copy_to_parquet")
    assert folder.kinds() == ["published"]
    folder.write(40)  # the same content, with new times
    assert folder.kinds() == ["unchanged"]
    folder.config.write_text(folder.config.read_text().replace("backtest = false", "level = 0.9"))
    assert folder.kinds() == ["published"]
    monkeypatch.setattr(analyse, "code_hash", lambda *folders: "another version")
    assert folder.kinds() == ["published"]
    assert copied == ["policies.csv"]
    assert folder.rows("select run_id from loads") == [(1,)]
    assert folder.rows("select distinct run_id from history.fits order by all") == [(1,), (3,), (4,)]


def test_the_code_hash_covers_nested_packages(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "PACKAGE", tmp_path)
    (source := tmp_path / "core" / "nested" / "fit.py").parent.mkdir(parents=True)
    hashes = set()
    for text in ("a = 1", "a = 2"):
        source.write_text(text)
        hashes.add(provenance.code_hash.__wrapped__("core"))
    assert len(hashes) == 2


def test_a_new_file_under_a_glob_is_the_only_one_opened(folder, monkeypatch):
    monkeypatch.setattr(ingest, "SETTLED_SECONDS", -1)
    folder.run()
    copied, hashed = calls_to(monkeypatch, "copy_to_parquet"), calls_to(monkeypatch, "file_hash")
    folder.write(25, "policies2.csv")
    folder.run()
    assert copied == hashed == ["policies2.csv"]
    assert folder.one("select count(*) from results.claims") == 65
    (folder.path / "policies.csv").unlink()
    folder.run(accept=["claims"])
    assert folder.one("select count(*) from results.claims") == 25


def test_an_edit_that_keeps_size_and_time_is_seen(folder, monkeypatch):
    monkeypatch.setattr(ingest, "SETTLED_SECONDS", -1)
    folder.run()
    file = folder.path / "policies.csv"
    before = file.stat()
    file.write_text(file.read_text().replace("\n1,", "\n9,"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert folder.kinds() == ["published"]


def test_files_with_different_columns_stack_and_survive_a_prune(folder, monkeypatch):
    (folder.path / "policies2.csv").write_text("policy,claims,agent\nA7,2,Ann\nA8,0,Bo\n")
    folder.run()
    assert folder.cli("prune", "--keep", 0) == 0
    copied = calls_to(monkeypatch, "copy_to_parquet")
    assert folder.kinds() == ["unchanged"]
    assert not copied
    assert folder.rows("select count(*), count(agent) from results.claims") == [(42, 2)]


def test_a_file_that_changes_while_it_is_read_is_not_published(folder, monkeypatch):
    folder.run()
    folder.write(50)
    copy = ingest.copy_to_parquet
    with monkeypatch.context() as patch:
        patch.setattr(ingest, "copy_to_parquet", lambda *a, **k: (copy(*a, **k), folder.write(60)))
        (outcome,) = folder.run().outcomes
    assert (outcome.kind, outcome.bad_input) == ("failed", False)
    assert "changed while it was being read" in outcome.message
    assert folder.one("select count(*) from raw.policies") == 40
    folder.run()
    assert folder.one("select count(*) from results.claims") == 60


def test_a_query_is_fitted_again_only_when_its_answer_changes(tmp_path):
    query = "query = 'select policy % 20 as policy, sum(claims) as claims from raw.policies group by all'"
    folder = Folder.make(tmp_path, UNCHECKED + CLAIMS.replace('dataset = "policies"', query))
    assert [folder.kinds(), folder.kinds()] == [["published"], ["unchanged"]]
    folder.write(50)
    assert folder.kinds() == ["published"]
    assert folder.one("select sum(claims) from results.claims") == policies(50, 50)["claims"].sum()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ('dataset = "policies"\ncount = "clams"', "Did you mean 'claims'"),
        ('query = "select * from raw.nothing"\ncount = "claims"', "The query failed"),
        ('query = "drop view raw.policies"\ncount = "claims"', "one select statement"),
    ],
)
def test_one_failing_analysis_does_not_stop_the_others(tmp_path, mistake, message):
    folder = Folder.make(tmp_path, f'{UNCHECKED}[analyses.bad]\nmethod = "robbins"\n{mistake}\n{CLAIMS}')
    bad, good = folder.run().outcomes
    assert (bad.kind, bad.bad_input, good.kind) == ("failed", True, "published")
    assert message in bad.message
    assert folder.one("select status from runs") == "failed"


def test_a_rejected_fit_is_kept_in_history_and_the_last_good_one_stays(folder, capsys):
    folder.run()
    folder.write(50)

    def disagree(job, result):
        return analyse.validate(job, result).head(1).with_columns(status=pl.lit("fail"))

    assert folder.kinds(validate=disagree) == ["rejected"]
    assert folder.one("select count(*) from results.claims") == 40
    assert folder.one("select count(*) from history.results_claims where run_id = 2") == 50
    assert folder.rows("select outcome, run_id, checks_failed from status") == [("rejected", 1, 1)]
    assert folder.cli("status") == 0
    printed = capsys.readouterr()
    assert printed.out.splitlines()[2].split()[:3] == ["claims", "gamma_poisson", "40"]
    assert all(word in printed.out for word in ("just now", "rejected", "1 FAILED"))
    assert "R disagrees" in printed.err


def test_deleted_data_files_are_made_again(folder):
    folder.run()
    for file in folder.warehouse.root.rglob("*.parquet"):
        file.unlink()
    assert folder.kinds() == ["published"]
    assert folder.rows("select count(*) from raw.policies join history.results_claims using (policy)") == [
        (40,)
    ]


def test_the_report_is_written_when_there_is_news_and_never_fails_a_run(folder, caplog, monkeypatch):
    def broken(warehouse):
        raise RuntimeError("no fonts")

    monkeypatch.setattr("ebpipe.pipeline.run.log.propagate", True)
    assert folder.run("fit", report=broken).report is None
    report = folder.run().report
    assert report.exists()
    assert folder.run(report=broken).report == report
    assert "could not be written" not in caplog.text
    folder.write(50)
    run = folder.run(report=broken)
    assert (run.failed, run.report) == (False, None)
    assert "could not be written: An unexpected RuntimeError" in caplog.text
    report.write_text("<title>ebpipe report, an old one")
    os.utime(report, (0, 0))
    assert "old" not in folder.run().report.read_text()  # nothing changed, but it was older than the last fit


@pytest.mark.parametrize("name", ['a "b" c', "it's; drop schema raw cascade; --", "../ünï/{0}.*", "select"])
def test_any_name_is_only_a_name(tmp_path, name):
    key = json.dumps(name)
    query = json.dumps(f"from raw.{identifier(name)}")
    analysis = 'method = "gamma_poisson"\ncount = "claims"\nid = "policy"\noptions = { loss = "absolute" }'
    config = f"""{UNCHECKED}datasets.{key}.path = "policies.csv"
        [analyses.{key}]\ndataset = {key}\n{analysis}
        [analyses.queried]\nquery = {query}\nmethod = "robbins"\ncount = "claims"
    """
    folder = Folder.make(tmp_path, config)
    assert folder.kinds() == ["published", "published"]
    assert folder.cli("prune") == folder.cli("export", tmp_path / "all.duckdb") == folder.cli("status") == 0
    counts = [
        folder.one(f"select count(*) from {s}.{identifier(name)}") for s in ("raw", "results", "changes")
    ]
    assert counts == [40, 40, 0]


def test_a_name_in_another_case_goes_on_with_the_same_history(tmp_path):
    config = UNCHECKED + CLAIMS.replace("datasets.policies", "datasets.CLAIMS").replace(
        '"policies"', '"CLAIMS"'
    )
    folder = Folder.make(tmp_path, config)
    folder.run()
    folder.config.write_text(config.replace("analyses.claims", "analyses.Claims"))
    assert folder.kinds() == ["unchanged"]
    assert folder.rows("select analysis, dataset from analyses") == [("claims", "CLAIMS")]


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ('shedule = "0 6 * * *"', "Did you mean 'schedule'"),
        ('schedule = "0 6 * * *"\ninterval = 5', "not both"),
        ('timezone = "Mars/Olympus"', "timezone takes a name"),
        ("interval = 0", "above 0"),
        ("r_timeout = inf", "at most"),
        ('dask = "yes"', "scheduler's address"),
    ],
)
def test_a_mistake_in_the_configuration_is_named(tmp_path, top, message):
    with pytest.raises(InputError, match=message):
        load_project(Folder.make(tmp_path, f"{top}\n{CLAIMS}").config)


def test_the_documented_configuration_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    folder = Folder(tmp_path)
    folder.cli("init", tmp_path)
    folder.config.write_text(UNCHECKED + "".join(part.split("```")[0] for part in page.split("```toml")[1:]))
    assert folder.kinds() == ["published"] * 3
