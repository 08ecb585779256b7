"""ebpipe deletes and replaces only what it wrote, and stores nothing more readably than it found it."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from projects import CLAIMS, UNCHECKED, Folder

from ebpipe.report import drawing, page
from ebpipe.warehouse.files import is_part_of_a_warehouse
from ebpipe.warehouse.modes import restrict


@pytest.fixture(autouse=True)
def usual_modes_and_no_drawing(monkeypatch):
    monkeypatch.setattr(drawing, "picture", lambda chart, study: ("data:,", ""))
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def folder(tmp_path):
    folder = Folder.make(tmp_path / "project")
    folder.run(report=page.write_report)
    return folder


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def killed_at(folder, function, code):
    """Run `code` in a process that dies on calling this function."""
    script = f"""import os, pathlib, sys, projects, {function.rpartition(".")[0]}
{function} = lambda *_, **__: os.kill(os.getpid(), 9)
folder = projects.Folder(pathlib.Path(sys.argv[1]))
{code}"""
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    done = subprocess.run([sys.executable, "-c", script, folder.path], env=os.environ | {"PYTHONPATH": paths})
    assert done.returncode == -signal.SIGKILL


def test_a_users_files_in_the_warehouses_folder_are_left_alone(tmp_path):
    folder = Folder.make(tmp_path)
    root = folder.warehouse.root
    names = [
        ".lock",
        "data/scratch/notes.txt",
        "data/raw/mine.parquet",
        f"data/raw/{'0' * 32}.parquet",
        "data/results/1-0123456789ab.parquet",
        "data/retired/0123456789ab.duckdb",
        "reports/report.html",
        f"reports/.sections/{'0' * 32}.json",
        "../elsewhere/2-0123456789ab.parquet",
    ]
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    (root / "data" / "curves").symlink_to(tmp_path / "elsewhere")
    (link := root / "data" / "raw" / "link.parquet").symlink_to(folder.config)

    for rows in (40, 50):
        folder.write(rows)
        assert not folder.run(report=page.write_report).failed
    assert folder.cli("prune", "--keep", 0) == 0
    assert [(root / name).read_text() for name in names] == names
    assert link.is_symlink()
    assert len(list(root.glob("data/results/*"))) == len(list(root.glob("data/curves/*"))) == 2
    assert "Across 50 units" in (root / "reports" / "report-2.html").read_text()


@pytest.mark.parametrize("code", ["folder.run()", "folder.cli('prune', '--keep', 0)"], ids=["run", "prune"])
def test_the_files_that_a_kill_left_are_cleared(folder, code):
    folder.write(50)
    folder.run()
    folder.write(60)
    function = "ebpipe.warehouse." + ("database._retire" if "run()" in code else "prune.delete_loose")
    killed_at(folder, function, code)
    assert len(list(folder.warehouse.root.glob("data/results/*"))) == 2 + ("run()" in code)
    assert folder.cli("prune", "--keep", 0) == 0
    assert len(list(folder.warehouse.root.rglob("*.parquet"))) == 4
    assert folder.one("select count(*) from results.claims") == 50


def test_a_killed_export_is_cleared_by_a_prune(folder, tmp_path):
    (out := tmp_path / "out").mkdir()
    killed_at(folder, "ebpipe.warehouse.export.sync", f"folder.cli('export', {str(out / 'all.duckdb')!r})")
    assert list(out.iterdir())
    folder.cli("prune")
    assert not list(out.iterdir())


def test_an_export_replaces_only_an_earlier_export(folder, tmp_path):
    other = shutil.copytree(folder.warehouse.root, tmp_path / "other")
    backup = shutil.copy(folder.warehouse.database, tmp_path / "backup.duckdb")
    folder.cli("export", export := tmp_path / "all.duckdb")
    added = shutil.copy(export, tmp_path / "added.duckdb")
    for database in (company := tmp_path / "company.duckdb", added):
        with duckdb.connect(database) as connection:
            connection.execute("create table staff as select 7 as x")
    (link := tmp_path / "link.duckdb").symlink_to(company)
    for target in (company, link, added, backup, other / "ebpipe.duckdb", *other.glob("data/raw/*")):
        before = target.read_bytes()
        assert folder.cli("export", target) == 2
        assert target.read_bytes() == before

    folder.write(50)
    folder.run()
    export.chmod(0o640)
    assert folder.cli("export", export) == 0
    assert mode(export) == 0o640
    with duckdb.connect(export, read_only=True) as connection:
        assert connection.execute("select count(*) from results.claims").fetchall() == [(50,)]


def test_a_report_replaces_only_a_page(folder, tmp_path):
    (sheet := tmp_path / "sales.xls").write_text("<html><table>")
    (link := tmp_path / "link.html").symlink_to(folder.path / "policies.csv")
    for target in (link.resolve(), link, sheet, folder.warehouse.database, *folder.path.rglob("*.parquet")):
        before = target.read_bytes()
        assert folder.cli("report", "--out", target) == 2
        assert target.read_bytes() == before
    (old := tmp_path / "old.html").write_text("<!DOCTYPE html><p>Last week")
    old.chmod(0o600)
    assert folder.cli("report", "--out", old) == 0
    assert "Across 40 units" in old.read_text()
    assert mode(old) == 0o600


def test_which_paths_are_part_of_a_warehouse(folder):
    root = folder.warehouse.root
    ours = next(root.glob("data/results/*"))
    (mine := ours.with_name("mine.parquet")).write_text("")
    (link := folder.path / "link.parquet").symlink_to(ours)
    assert all(
        map(is_part_of_a_warehouse, (ours, link, root / "ebpipe.duckdb.wal", folder.warehouse.scratch))
    )
    assert not any(
        map(
            is_part_of_a_warehouse,
            (mine, root / "scored.csv", root / "data" / "new.parquet", folder.path / "ebpipe.duckdb"),
        )
    )


def test_a_replaced_ledger_and_report_keep_their_modes(folder):
    warehouse = folder.warehouse
    assert mode(warehouse.database) == mode(warehouse.report) == 0o644
    warehouse.database.chmod(0o660)
    warehouse.report.chmod(0o664)
    folder.write(50)
    folder.run(report=page.write_report)
    folder.cli("prune")
    assert (mode(warehouse.database), mode(warehouse.report)) == (0o660, 0o664)


@pytest.mark.parametrize("when", ["from the start", "later"])
def test_what_is_stored_from_a_private_input_is_private(tmp_path, when):
    queried = CLAIMS.partition("[analyses.claims]")[2].replace(
        'dataset = "policies"', 'query = "from raw.policies"'
    )
    chained = queried.replace("from raw.policies", "select policy, claims from results.claims")
    config = f"{UNCHECKED}{CLAIMS}\n[analyses.queried]{queried}\n[analyses.chained]{chained}"
    folder = Folder.make(tmp_path, config)
    if when == "later":
        folder.run(report=page.write_report)
    (tmp_path / "policies.csv").chmod(0o600)
    assert not folder.run(report=page.write_report).failed
    folder.cli("export", export := tmp_path / "all.duckdb")
    stored = [folder.warehouse.database, folder.warehouse.report, export]
    stored += [*tmp_path.rglob("*.parquet"), *tmp_path.rglob("*.json"), *folder.warehouse.retired.iterdir()]
    assert [path for path in stored if mode(path) != 0o600] == []


def test_a_group_may_read_a_copy_only_if_it_could_read_the_input(tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    source.touch(0o640)
    copy.touch(0o644)
    restrict(copy, [source])
    assert mode(copy) == 0o640
    try:
        os.chown(source, -1, source.stat().st_gid + 1)
    except PermissionError:
        pytest.skip("This user cannot give a file to another group.")
    restrict(copy, [source])
    assert mode(copy) == 0o600
