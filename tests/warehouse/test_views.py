"""What moved between runs, the comments on the views, and the upkeep of history."""

import subprocess
import sys

import duckdb
import pytest
from projects import CLAIMS, UNCHECKED, Folder, whole_size
from support import r_eval

from ebpipe.warehouse.database import reading

TESTS = """
[datasets.genes]
path = "genes.csv"

[analyses.genes]
dataset = "genes"
method = "p_adjust"
p = "p"
id = ["Gene"]
options = { adjust = "none" }
"""
DECIDING = CLAIMS.replace("backtest = false", "loss = 'absolute'")


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Two runs that fill every kind of view."""
    smooth = '[analyses.smooth]\ndataset = "policies"\nmethod = "g_model"\ncount = "claims"\n'
    folder = Folder.make(tmp_path_factory.mktemp("full"), UNCHECKED + DECIDING + smooth)
    for rows in (40, 50):
        folder.write(rows)
        assert not folder.run().failed
    return folder


def relations(connection):
    query = (
        "select table_schema || '.' || table_name from information_schema.tables where table_schema <> 'temp'"
    )
    return sorted(name for (name,) in connection.execute(query).fetchall())


def count_in_r(database, names):
    code = """
        connection <- DBI::dbConnect(duckdb::duckdb(), database, read_only = TRUE)
        counts <- sapply(names, function(name) nrow(DBI::dbGetQuery(connection, paste("from", name))))
        DBI::dbDisconnect(connection, shutdown = TRUE)
        unname(counts)
    """
    return r_eval(code, database=str(database), names=names).tolist()


def test_every_view_and_column_has_a_comment(full):
    """But for the user's own columns, and those of a curve, which are on its method's page."""
    bare = full.rows(
        "select schema_name, table_name, column_name from duckdb_columns() "
        "where not internal and comment is null and column_name not in ('policy', 'claims', 'region') "
        "and (schema_name <> 'curves' and table_name not like 'curves_%' or column_index < 3)"
    )
    assert bare == []
    comments = full.rows("select comment from duckdb_views() where not internal")
    assert len(comments) > 20
    assert all(comment.startswith("One row") for (comment,) in comments)


def test_r_reads_every_view(full):
    with reading(full.warehouse) as connection:
        names = relations(connection)
    # These need the json extension, and R's duckdb comes without.
    names = [name for name in names if not name.startswith(("main.conjugate_priors", "main.scoring_"))]
    assert count_in_r(full.warehouse.database, names) == [
        full.one(f"select count(*) from {n}") for n in names
    ]


def test_drift_sets_each_fit_beside_the_one_before(full):
    def stored(name):
        query = f"select value from history.parameters where analysis = 'claims' and name = '{name}'"
        return [value for (value,) in full.rows(f"{query} order by run_id")]

    shapes, means, sds = map(stored, ("shape", "prior_mean", "prior_sd"))
    assert full.rows(
        "select run_id, previous_run_id, value, change from parameter_drift "
        "where analysis = 'claims' and name = 'shape'"
    ) == [(1, None, shapes[0], None), (2, 1, shapes[1], shapes[1] - shapes[0])]
    (moved,) = full.rows(
        "select mean_shift, sd_ratio from prior_drift where analysis = 'claims' and run_id = 2"
    )
    assert moved == pytest.approx(((means[1] - means[0]) / sds[0], sds[1] / sds[0]))


def test_changed_discoveries_are_matched_on_the_id(tmp_path):
    folder = Folder.make(tmp_path, UNCHECKED + TESTS)
    nights = [
        "1,0.001\n2,0.9\n3,0.001\n4,0.001\n5,0.9\n6,0.001\n6,0.9\n",
        "A7,0.001\nA8,0.9\n6,0.001\n6,0.9\n3,0.002\n2,0.001\n1,0.9\n",  # shuffled, and the ids are now text
    ]
    seen = []
    for rows in nights:
        (tmp_path / "genes.csv").write_text(f"gene,p\n{rows}")
        folder.run()
        seen.append(folder.rows("select gene, change, previous_discovery, discovery from changes.genes"))
    assert seen[0] == []
    assert seen[1] == [
        ("1", "changed", True, False),
        ("2", "changed", False, True),
        ("4", "gone", True, None),
        ("A7", "new", None, True),
    ]


def test_changed_actions_are_those_that_history_shows(full):
    differing = """
        select policy from history.results_claims where run_id = 2
        except select policy from (
            select policy from history.results_claims group by policy, action having count(*) = 2
        ) order by all
    """
    assert full.rows("select policy from changes.claims") == full.rows(differing)
    assert full.one("select count(*) from changes.claims where change = 'new'") == 10


def test_an_export_stands_alone(full, tmp_path):
    target = tmp_path / "it's all.duckdb"
    assert full.cli("export", target) == 0
    assert [file.name for file in tmp_path.iterdir()] == [target.name]
    with reading(full.warehouse) as connection:
        names = [name for name in relations(connection) if name != "history.warehouse"]
        expected = [connection.execute(f"from {name}").fetchall() for name in names]
    with duckdb.connect(target, read_only=True, config={"enable_external_access": False}) as exported:
        assert relations(exported) == names
        assert repr([exported.execute(f"from {name}").fetchall() for name in names]) == repr(expected)
        comment = (
            "select comment from duckdb_columns() where table_name = 'claims' and column_name = 'post_sd'"
        )
        assert "posterior sd" in exported.execute(comment).fetchall()[0][0]
    assert count_in_r(target, names) == list(map(len, expected))


def test_an_export_overwrites_neither_the_warehouse_nor_other_data(full, capsys):
    before = full.files()
    for target in (full.warehouse.database, full.path / "policies.csv", full.path, full.path / "no" / "a.db"):
        assert full.cli("export", target) == 2
    assert full.files() == before


def test_history_stays_until_it_is_pruned(tmp_path):
    folder = Folder.make(tmp_path)
    for rows in (40, 50, 60, 60):
        folder.write(rows)
        folder.run()
    (folder.path / "policies.csv").write_text("policy,claims\n1,2\n3")
    folder.run()
    assert folder.one("select count(*) from history.results_claims") == 150

    for keep, runs, rows in ((2, [2, 3, 4, 5], 110), (0, [3, 5], 60)):
        assert folder.cli("prune", "--keep", keep) == 0
        assert folder.one("select list(run_id order by run_id) from runs") == runs
        assert folder.one("select count(*) from history.results_claims") == rows
        assert (
            folder.one("select sum(n) from history.fits")
            == folder.one("select sum(n_rows) from loads")
            == rows
        )
    assert len(list(folder.warehouse.root.rglob("*.parquet"))) == 4  # input, frequencies, curves and results
    with reading(folder.warehouse) as connection:
        assert whole_size(connection) == 60
    folder.write(70)
    assert folder.run().run_id == 6
    assert folder.cli("prune", "--keep", -1) == 2


def test_prune_spares_the_files_of_a_reader_that_is_still_open(tmp_path, capsys):
    folder = Folder.make(tmp_path)
    folder.run()
    code = """import duckdb, sys
connection = duckdb.connect(sys.argv[1], read_only=True)
print(flush=True), input()
print(connection.execute("select count(claims) from results.claims").fetchall())"""
    command = [sys.executable, "-c", code, folder.warehouse.database]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        reader.stdout.readline()
        for rows in (50, 60):
            folder.write(rows)
            folder.run()
        folder.cli("prune", "--keep", 1)
        assert "open reader" in capsys.readouterr().err
        assert len(list(folder.warehouse.root.rglob("*.parquet"))) == 8
        assert reader.communicate("\n")[0].strip() == "[(40,)]"
    folder.cli("prune", "--keep", 1)
    assert len(list(folder.warehouse.root.rglob("*.parquet"))) == 4


@pytest.mark.parametrize("command", [["status"], ["prune"], ["export", "all.duckdb"]])
def test_upkeep_makes_no_warehouse_where_there_is_none(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert Folder(tmp_path).cli(*command) == 2
    assert not list(tmp_path.iterdir())
