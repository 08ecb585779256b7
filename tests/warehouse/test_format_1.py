"""What format 1 wrote: four fits of a table with nanosecond times, a failure, scores and an export."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from projects import Folder
from support import r_eval

from ebpipe.analysis.scoring import Scorer
from ebpipe.report import drawing
from ebpipe.report.page import write_report
from ebpipe.warehouse.schema import bring_up_to_date
from ebpipe.warehouse.views import SQL

NOBODY = 65534


def unpacked(path):
    with zipfile.ZipFile(Path(__file__).with_name("format-1-awkward.zip")) as archive:
        archive.extractall(path)
    return Folder(path)


@pytest.fixture
def old(tmp_path):
    return unpacked(tmp_path)


def test_its_priors_score_the_same_and_its_rows_keep_their_values(old):
    with duckdb.connect(old.path / "export.duckdb", read_only=True) as export:
        for view in ("history.analyses", "runs", "loads", "fits", "priors", "status", "results.rates"):
            then = export.sql(f"from {view} order by all")
            columns = ", ".join(f'"{name}"' for name in then.columns)
            assert old.rows(f"select {columns} from {view} order by all") == then.fetchall()
    for name in ("rates", "shares", "mixture", "lifts"):
        assert old.cli("score", old.path / "new.parquet", name, "--out", old.path / "now.parquet") == 0
        then, now = (pl.read_parquet(old.path / file) for file in (f"scored/{name}.parquet", "now.parquet"))
        assert_frame_equal(now.select(then.columns), then, rel_tol=1e-9, abs_tol=1e-12)


def migrated(scorers, root):
    connection = duckdb.connect()
    connection.execute("attach ':memory:' as ebpipe; use ebpipe; set memory_limit = '1GB'")
    connection.execute((SQL / "migrations" / "001_ledger.sql").read_text())
    connection.execute("update history.warehouse set format = 1")
    for name, model in scorers.items():
        connection.execute(
            "insert into history.analyses (run_id, analysis, outcome) values (1, ?, 'published')", [name]
        )
        connection.execute("insert into history.scorers values (1, ?, ?)", [name, model])
    bring_up_to_date(connection, root)
    return connection


@pytest.fixture(scope="module")
def scorers():
    """Each kind of scorer as format 1 stored it, some new rows, and the scores that it gave them."""
    with zipfile.ZipFile(Path(__file__).with_name("format-1-scorers.zip")) as archive:
        return json.loads(archive.read("scorers.json"))


def test_every_kind_of_scorer_is_rewritten_and_scores_the_same(scorers, tmp_path):
    connection, new = migrated(scorers["models"], tmp_path), pl.DataFrame(scorers["new"])
    connection.register("new", new.with_row_index())
    for name, model in connection.sql("select analysis, model from scorers").fetchall():
        then = pl.DataFrame(scorers["scores"][name])
        now = Scorer.from_json(model).score(new).select(then.columns)
        assert_frame_equal(now, then, check_dtypes=False, rel_tol=1e-9, abs_tol=1e-12)
        if call := scorers["calls"].get(name):
            query = f"select unnest(score) from (select index, {call} as score from new) order by index"
            then = then.select(pl.when(pl.col("row_status") == "ok").then(pl.col("post_mean", "post_sd")))
            assert_frame_equal(connection.sql(query).pl(), then, rel_tol=1e-9, abs_tol=1e-12)


def test_ten_thousand_segments_are_rewritten_and_scored_in_little_memory(scorers, tmp_path):
    model = json.loads(scorers["models"]["poisson_by"])
    north = model["models"]["north"]
    model["models"] |= {f"segment {i}": north for i in range(10_000)}
    call = "score_poisson('many', label, 3, 2).post_mean"
    query = f"select distinct {call} from unnest(['north', 'segment 9999']) as labels(label)"
    (shape,), (rate,) = north["prior"]["shape"], north["prior"]["rate"]
    found = migrated({"many": json.dumps(model)}, tmp_path).sql(query).fetchall()
    assert found == [(pytest.approx((shape + 3) / (rate + 2)),)]


def test_any_command_mends_it_for_r_and_its_export_may_be_replaced(old):
    code = """
        connection <- DBI::dbConnect(duckdb::duckdb(), database, read_only = TRUE)
        n <- nrow(DBI::dbGetQuery(connection, "from results.rates"))
        DBI::dbDisconnect(connection, shutdown = TRUE)
        n
    """
    assert old.cli("export", old.path / "export.duckdb") == 0
    for database in (old.warehouse.database, old.path / "export.duckdb"):
        assert r_eval(code, database=str(database)).tolist() == [60]


def test_the_report_shows_no_path_no_line_and_no_column_without_a_role(old, monkeypatch):
    samples = []
    monkeypatch.setattr(
        drawing, "picture", lambda chart, study: (samples.append(study.sample) or "data:,", "")
    )
    assert "ann@example.org" in old.one("select message from status where analysis = 'ragged'")
    page = write_report(old.warehouse).read_text()
    assert "failed in run 1. The fault is on line 4." in page
    assert "example.org" not in page
    assert "nightly" not in page  # the folder that it was made in
    assert samples
    assert not any(pl.String in sample.dtypes for sample in samples)


def test_the_copies_of_a_private_source_are_made_private(old):
    (source := old.path / "units.parquet").chmod(0o600)
    with duckdb.connect(old.warehouse.database) as connection:
        connection.execute("update history.loads set source = ?", [str(source)])
    old.cli("status")
    stored = [old.warehouse.database, *old.warehouse.root.rglob("*.parquet")]
    assert {path.stat().st_mode & 0o077 for path in stored} == {0}


def test_a_read_only_copy_is_queried_scored_from_and_reported_on():
    script = """import sys
from ebpipe.cli import main
from ebpipe.analysis.scoring import Scorer
from ebpipe.report import drawing
drawing.picture = lambda chart, study: ("data:,", "")
for line in sys.stdin:
    print(main([*line.strip().split("|"), "--warehouse", "../warehouse"]))"""
    commands = [
        "sql|select count(post_mean) as n from history.results_rates|--format|csv",
        "score|../new.parquet|rates|--out|scored.csv",
        "report|--out|report.html",
        "export|all.duckdb",
        "sql|create table mine as select 1",
    ]
    with tempfile.TemporaryDirectory() as name:  # another user cannot enter pytest's folders
        old = unpacked(Path(name))
        before = old.files()
        (out := old.path / "out").mkdir()
        for path in (old.path, *old.path.rglob("*")):
            path.chmod(0o777 if path == out else 0o555)
        user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
        where = {"cwd": out, "env": os.environ | {"HOME": str(out)}, "text": True, "stdout": subprocess.PIPE}
        try:
            done = subprocess.run([sys.executable, "-c", script], input="\n".join(commands), **user, **where)
        except PermissionError:
            pytest.skip("Another user cannot run this Python.")
        assert done.stdout.split() == ["n", "60", "0", "0", "report.html", "0", "0", "2"]
        assert len(pl.read_csv(out / "scored.csv")) == 6
        assert "gamma_poisson" in (out / "report.html").read_text()
        assert old.files() == before
