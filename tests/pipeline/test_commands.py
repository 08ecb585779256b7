"""What `fit`, `score` and `validate` read, and what they refuse to replace."""

import io
import stat
import sys
from pathlib import Path

import duckdb
import polars as pl
import pytest
from projects import CLAIMS, UNCHECKED, Folder, policies

RATES = ("gamma_poisson", "--count", "claims", "--no-validate", "--set", "backtest=false")


def write(path, rows=40):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    policies(rows).write_csv(path)


def test_fit_and_score_read_standard_input(ebpipe_cli, monkeypatch):
    def piped(*arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(policies(40).write_csv().encode())))
        return ebpipe_cli(*arguments)

    assert "Stored as results.stdin" in piped("fit", "-", *RATES, "--out", "fitted.csv")[2]
    assert piped("score", "-")[1].splitlines()[0] == Path("fitted.csv").read_text().splitlines()[0]
    assert len(pl.read_csv("fitted.csv")) == 40


def test_a_query_shapes_the_file(ebpipe_cli):
    pl.DataFrame({"logFC": [1.0, -2, 3, 0.5], "t": [2.0, -8, 3, 1]}).write_csv("genes.csv")
    query = ("--query", "select logFC, logFC / t as se from data")
    roles = ("--estimate", "logFC", "--se", "se")
    assert ebpipe_cli("fit", "genes.csv", "normal", *query, *roles, "--no-validate", "--out", "o.csv")[0] == 0
    assert pl.read_csv("o.csv")["se"].to_list() == [0.5, 0.25, 1, 0.5]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["fit", "a.csv", "b.csv", *RATES], "a glob in quotes"),
        (["fit", "a.csv", "b.csv", "--count", "claims"], "a glob in quotes"),
        (["fit", "--missing", "X", "a.csv", *RATES], "before an option such as --missing"),
        (["score", "--missing", "X", "a.csv"], "before an option such as --missing"),
    ],
)
def test_a_file_in_the_wrong_place_is_explained(ebpipe_cli, capsys, arguments, hint):
    write("a.csv"), write("b.csv")
    with pytest.raises(SystemExit, match="2"):
        ebpipe_cli(*arguments)
    assert hint in capsys.readouterr().err


def test_a_query_that_is_only_a_column_is_shown_a_whole_select(ebpipe_cli):
    write("a.csv")
    status, _, said = ebpipe_cli("fit", "a.csv", *RATES, "--query", "claims / 2 as half")
    assert (status, "select *, a / b as name from data" in said) == (2, True)


def test_the_terminal_lists_the_columns_beside_an_unknown_one(ebpipe_cli):
    write("a.csv")
    assert "Choose from: policy" in ebpipe_cli("fit", "a.csv", "--count", "nothing")[2]
    ebpipe_cli("fit", "a.csv", *RATES)
    policies(9).drop("claims").write_csv("b.csv")
    assert "Choose from: policy" in ebpipe_cli("score", "b.csv")[2]


def test_a_site_by_species_table_is_one_command(ebpipe_cli):
    Path("plots.csv").write_text("plot,oak,ash,elm,yew,box\nA,3,0,1,0,0\nB,4,2,0,0,0\nC,1,0,0,1,0\n")
    for wide in (["--wide"], ["--wide", "plot"]):
        status, _, messages = ebpipe_cli("fit", "plots.csv", "species", "--no-validate", *wide)
        assert status == 0, messages
        seen = ebpipe_cli("sql", "select value from parameters where name = 'species'", "--format", "csv")[1]
        assert float(seen.split()[1]) == 4


def test_reading_options_are_part_of_a_load_and_its_notes_outlast_it(ebpipe_cli):
    rows = "".join(f"Łódź;{'s' if i % 4 == 0 else i % 5}\n" for i in range(40))
    Path("t.csv").write_bytes(f"Claims by town\ntown;claims\n{rows}".encode("cp1250"))
    assert ebpipe_cli("fit", "t.csv", *RATES)[0] == 2
    assert ebpipe_cli("fit", "t.csv", *RATES, "--missing", "s")[0] == 0
    options = ("--missing", "s", "--encoding", "windows-1250")
    for command in (("fit", "t.csv", *RATES), ("fit", "t.csv", *RATES), ("score", "t.csv")):
        status, _, messages = ebpipe_cli(*command, *options)
        assert status == 0
        assert "line 1" in messages.lower()
    assert "Łódź" in ebpipe_cli("sql", "from results.t")[1]


def test_a_data_set_takes_reading_options_and_a_run_keeps_every_note(tmp_path):
    config = CLAIMS.replace('*.csv"', '*.csv"\nheader = 2\nmissing = ["s"]') + 'by = "region"'
    folder = Folder.make(tmp_path, UNCHECKED + config)
    table = policies(40).with_columns(
        region=pl.Series(["North", "north"] * 20), claims=pl.Series([*"s123"] * 10)
    )
    (tmp_path / "policies.csv").write_text(f"a,b,c\n{table.write_csv()}")
    first, second = folder.run(), folder.run()
    assert [run.outcomes[0].kind for run in (first, second)] == ["published", "unchanged"]
    assert first.notes == second.notes == {"policies": folder.one("select notes from loads")}
    assert first.notes["policies"]
    assert "north" in folder.one("select notes[1] from analyses")


@pytest.mark.parametrize(
    ("pattern", "out", "is_refused"),
    [("g/*.csv", "g/o.csv", True), ("**/*.csv", "o.csv", True), ("g/a*.csv", "g/../g/o.csv", False)],
)
def test_an_output_that_the_glob_would_read_next_is_refused(ebpipe_cli, pattern, out, is_refused):
    write("g/a.csv")
    status, _, messages = ebpipe_cli("fit", pattern, *RATES, "--out", out)
    assert (status, Path(out).exists()) == ((2, False) if is_refused else (0, True))
    assert ("would be read as input" in messages) == is_refused


def test_a_folder_of_partitions_is_loaded_again_when_one_is_renamed(tmp_path):
    folder = Folder.make(tmp_path, UNCHECKED + CLAIMS.replace("policies*.csv", "parts"))
    for region in ("a", "b"):
        (part := tmp_path / "parts" / f"area={region}").mkdir(parents=True)
        policies(20).write_parquet(part / "0.parquet")
    assert [folder.kinds(), folder.kinds()] == [["published"], ["unchanged"]]
    part.rename(part.with_name("area=c"))
    folder.run()
    assert folder.rows("select distinct area from results.claims order by all") == [("a",), ("c",)]


def test_fit_says_what_it_replaces_and_names_a_glob_after_its_folder(ebpipe_cli):
    write("uk/claims.csv", 40)
    write("fr/claims.csv", 50)
    assert "replaces" not in ebpipe_cli("fit", "uk/claims.csv", *RATES)[2]
    assert (
        "replaces run 1's gamma_poisson on 40 rows of uk/claims.csv"
        in ebpipe_cli("fit", "fr/claims.csv", *RATES, "--out", "o.csv")[2]
    )
    assert len(pl.read_csv("o.csv")) == 50
    assert "results.uk." in ebpipe_cli("fit", "uk/*.csv", *RATES)[2]


def test_no_output_replaces_part_of_a_warehouse_or_a_file_of_another_kind(ebpipe_cli):
    write("t.csv")
    ebpipe_cli("fit", "t.csv", *RATES)
    duckdb.connect("mine.duckdb").close()
    disguised = Path("mine.duckdb").rename("mine.parquet")
    Path("settings.json").write_text('[{"theme": "dark"}]')
    stored = next(Path("warehouse/data/results").iterdir())
    for command, files in (
        (("score", "t.csv", "--out"), (stored, disguised)),
        (("validate", "--json"), (stored, "warehouse/ebpipe.duckdb", "t.csv", "settings.json")),
    ):
        for file in map(Path, files):
            before = file.read_bytes()
            assert ebpipe_cli(*command, file)[0] == 2
            assert file.read_bytes() == before
    assert [ebpipe_cli("validate", "--json", "checks.json")[0] for _ in range(2)] == [0, 0]


def test_a_new_output_is_as_private_as_its_input_and_an_old_one_keeps_its_mode(ebpipe_cli):
    write("t.csv")
    Path("old.csv").touch()
    Path("old.csv").chmod(0o640)
    Path("t.csv").chmod(0o600)
    ebpipe_cli("fit", "t.csv", *RATES, "--out", "new.csv")
    ebpipe_cli("score", "t.csv", "--out", "old.csv")
    assert [stat.S_IMODE(Path(name).stat().st_mode) for name in ("new.csv", "old.csv")] == [0o600, 0o640]
