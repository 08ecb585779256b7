"""Nothing is lost: readers see the last whole result, and the next run needs no repair by hand."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pytest
from projects import CLAIMS, SIZES, UNCHECKED, Folder, whole_size
from support import r_eval

from ebpipe.analysis.scoring import Scorer
from ebpipe.core.errors import InputError
from ebpipe.validation import references
from ebpipe.warehouse import schema
from ebpipe.warehouse.database import reading

HERE = Path(__file__).parent


@pytest.fixture
def folder(tmp_path):
    folder = Folder.make(tmp_path / "project")
    folder.run()
    return folder


def size_seen(folder):
    """By a plain DuckDB reader, with no help from ebpipe."""
    with duckdb.connect(folder.warehouse.database, read_only=True) as connection:
        return whole_size(connection)


@contextmanager
def python(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE.parent), *sys.path])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", *arguments], env=environment, **pipes) as process:
        yield process


def ask(process, line=""):
    print(line, file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def test_a_kill_at_50_seeded_points(folder):
    rng, seen = np.random.default_rng(1), []
    with python(HERE / "killable.py", folder.path) as forker:
        folder.write(41)
        lines = ask(forker, "null")
        assert forker.stdout.readline() == "0\n"
        # Most fall in the publication, where a kill could do the most harm.
        publishing = max(i for i, (file, _) in enumerate(lines) if file.endswith("analyse.py"))
        chosen = [*rng.choice(publishing, 15, False), *rng.choice(range(publishing, len(lines)), 35, False)]
        for size, point in enumerate(chosen, 42):
            folder.write(size)
            delay = rng.choice([0, rng.uniform(0, 0.01)])
            assert ask(forker, json.dumps([*lines[point], delay])) == -signal.SIGKILL, lines[point]
            seen.append(size - size_seen(folder))
            assert not folder.run().failed
            assert size_seen(folder) == size
    assert set(seen) == {0, 1}  # the new result or the one before, and both occurred
    assert not folder.warehouse.scratch.exists()
    assert folder.one("select count(*) from runs where status = 'killed'")
    assert folder.one("select count(distinct run_id) = count(*) from runs")
    stored = len(list(folder.warehouse.root.glob("data/results/*")))
    assert stored == folder.one("select count(*) from history.files where kind = 'results'")


@pytest.mark.parametrize(
    ("rows", "limit"),
    [(5_000, 2_000), (200_000, "results"), (41, 30_000), (41, "database")],
    ids=["loading", "staging", "copying", "publishing"],
)
def test_a_failed_write(folder, monkeypatch, rows, limit):
    folder.write(rows)
    if limit == "results":  # room for the input's copy, and not for the results
        (other := Folder.make(folder.path.with_name("other"), rows=rows)).run()
        limit = next(other.warehouse.root.glob("data/results/*")).stat().st_size - 1
    elif limit == "database":  # room for its copy, which then cannot grow
        limit = folder.warehouse.database.stat().st_size
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
    try:
        (outcome,) = folder.run().outcomes
        assert (outcome.kind, outcome.bad_input) == ("failed", False)
        message = outcome.message
    except OSError as error:
        message = str(error)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert "File too large" in message
    assert folder.one("select count(*) from results.claims") == 40
    assert len(list(folder.warehouse.root.glob("data/results/*"))) == 1
    assert folder.kinds() == ["published"]
    assert size_seen(folder) == rows


@pytest.mark.parametrize(
    ("fault", "note"), [("tools::pskill(Sys.getpid(), 9)", "crashed"), ("repeat {}", "no answer")]
)
def test_r_crashing_or_hanging(folder, monkeypatch, tmp_path, fault, note):
    broken = shutil.copytree(references.REFERENCES, tmp_path / "references")
    (broken / "gamma_poisson.R").write_text(f"check <- function(...) {fault}")
    folder.config.write_text(f"r_timeout = 1\n{CLAIMS}")
    with monkeypatch.context() as patch:
        patch.setattr(references, "REFERENCES", broken)
        assert folder.kinds() == ["published"]
    assert note in folder.one("select note from validations where status = 'r_failed'")
    assert size_seen(folder) == 40
    folder.config.write_text(CLAIMS)
    assert folder.kinds() == ["published"]  # not "unchanged": R is asked again
    assert folder.rows("select checks_passed > 0, checks_unfinished from status") == [(True, 0)]


def test_two_runs_at_once_take_turns(tmp_path):
    folder = Folder.make(tmp_path)
    code = """import sys, pathlib, projects
folder = projects.Folder(pathlib.Path(sys.argv[1]))
print(0, flush=True), input(), print([folder.run().run_id for _ in range(3)])"""
    with python("-c", code, tmp_path) as first, python("-c", code, tmp_path) as second:
        assert first.stdout.readline() == second.stdout.readline()
        with ThreadPoolExecutor() as threads:
            ids = [run_id for part in threads.map(ask, (first, second)) for run_id in part]
    assert sorted(ids) == [1, 2, 3, 4, 5, 6]
    assert folder.one("select list(status) from runs") == ["ok"] * 6
    assert folder.one("select count(*) from history.fits") == 1


def test_readers_in_python_and_r_during_publishing(folder):
    stop = folder.path / "stop"
    in_python = """import duckdb, os, sys
print(0, flush=True)
seen = set()
while not os.path.exists(sys.argv[3]):
    with duckdb.connect(sys.argv[1], read_only=True) as connection:
        seen.update(connection.execute(sys.argv[2]).fetchall())
print([list(sizes) for sizes in seen])"""
    in_r = """
        seen <- list()
        while (!file.exists(stop)) {
          connection <- DBI::dbConnect(duckdb::duckdb(), database, read_only = TRUE)
          seen <- c(seen, list(as.double(DBI::dbGetQuery(connection, query))))
          DBI::dbDisconnect(connection, shutdown = TRUE)
          rm(connection)
          gc()
        }
        unique(seen)
    """
    r_eval("loadNamespace('duckdb'); 0")
    database = str(folder.warehouse.database)
    with python("-c", in_python, database, SIZES, stop) as reader, ThreadPoolExecutor() as threads:
        from_r = threads.submit(r_eval, in_r, database=database, query=SIZES, stop=str(stop))
        try:
            reader.stdout.readline()
            for rows in range(41, 47):
                folder.write(rows)
                assert folder.kinds() == ["published"]
        finally:
            stop.touch()
        for seen in (json.loads(reader.stdout.readline()), from_r.result()):
            assert len(seen) > 1
            assert all(len(set(sizes)) == 1 for sizes in seen)


@pytest.mark.parametrize("ending", ["closed", "killed"])
def test_a_notebook_that_holds_the_warehouse_open_for_writing(folder, ending):
    code = """import duckdb, sys
connection = duckdb.connect(sys.argv[1])
for line in sys.stdin:
    print([list(row) for row in connection.execute(line).fetchall()], flush=True)"""
    with python("-c", code, folder.warehouse.database) as notebook:
        ask(notebook, "create table mine as select 7 as x")
        assert folder.one("select x from mine") == 7
        folder.write(50)
        assert folder.kinds() == ["published"]
        assert ask(notebook, " ".join(SIZES.split())) == [[40] * 5]
        assert size_seen(folder) == 50
        ask(notebook, "insert into mine values (8)")  # into a file that is no longer the warehouse
        if ending == "killed":
            notebook.kill()
    with reading(folder.warehouse) as connection:
        assert whole_size(connection) == 50
    folder.write(60)
    folder.run()
    assert size_seen(folder) == 60
    assert folder.one("select x from mine") == 7


@pytest.mark.parametrize("name", ['it\'s "new"', "a [1] b*", "run_id=5 {é}"])
def test_a_moved_or_copied_warehouse(folder, name):
    copy = Folder(shutil.copytree(folder.path, folder.path.with_name(name)))
    copy.write(50)
    assert copy.kinds() == ["published"]
    assert (size_seen(copy), size_seen(folder)) == (50, 40)

    shutil.rmtree(folder.path)
    moved = Folder(copy.path.rename(copy.path.with_name(f"{name} 2")))
    assert moved.one("select count(post_mean) from history.results_claims") == 90
    assert size_seen(moved) == 50
    assert moved.kinds() == ["unchanged"]


@pytest.mark.parametrize("kind", ["newer", "foreign", "damaged"])
def test_a_warehouse_that_is_not_understood_is_refused_untouched(folder, capsys, kind):
    with duckdb.connect(folder.warehouse.database) as connection:
        connection.execute("update history.warehouse set format = 99")
        if kind == "foreign":
            connection.execute("drop table history.warehouse")
    if kind == "damaged":
        folder.warehouse.database.write_text("not a database")
    before = folder.files()
    with pytest.raises(InputError, match="left as it is"):
        folder.run()
    for command in (["sql", "select 1"], ["status"], ["prune"], ["export", folder.path / "all.duckdb"]):
        assert folder.cli(*command) == 2
    assert ("format 99" in capsys.readouterr().err) == (kind == "newer")
    assert folder.files() == before


@pytest.fixture
def format_1(tmp_path):
    with zipfile.ZipFile(HERE / "format-1.zip") as archive:
        archive.extractall(tmp_path / "warehouse")
    return Folder.make(tmp_path, UNCHECKED + CLAIMS, rows=60)


def test_a_warehouse_of_format_1_is_read_and_carried_on(format_1):
    with reading(format_1.warehouse) as connection:
        assert whole_size(connection) == 50
        ((model,),) = connection.execute("select model from scorers").fetchall()
    assert Scorer.from_json(model).models
    assert format_1.kinds() == ["published"]
    assert format_1.rows("select run_id, n from history.fits order by all") == [(1, 40), (2, 50), (3, 60)]


def test_a_migration_applies_whole_or_not_at_all(format_1, tmp_path, monkeypatch):
    scripts = shutil.copytree(schema.SQL, tmp_path / "sql")
    monkeypatch.setattr(schema, "SQL", scripts)
    migration, before = scripts / "migrations" / "999_owner.sql", format_1.files()
    migration.write_text("alter table history.runs add column owner varchar; select error('halfway');")
    with pytest.raises(duckdb.Error, match="halfway"):
        format_1.run()
    assert format_1.files().items() >= before.items()  # with the note of the run that failed
    migration.write_text("alter table history.runs add column owner varchar default 'a;b';")
    assert format_1.rows("select owner from runs") == [("a;b",)] * 3
    assert format_1.one("select format from history.warehouse") == len(list(migration.parent.iterdir()))
