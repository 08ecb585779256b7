"""Archives, sheets, and the formats of other programs: each gives the clean table, or names the choice."""

import bz2
import gzip
import io
import json
import lzma
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter

import ebpipe
from ebpipe import InputError
from ebpipe.files.read import copy_to_parquet, read_table
from ebpipe.files.replace import replacing
from ebpipe.files.write import write_table

TABLE = {"shop": ["a", "é", "007"], "sales": [3, 0, 12], "area": [1.5, 2.25, 0.5]}
FRAME = pl.DataFrame(TABLE)
CSV = FRAME.write_csv().encode()


def columns(source, **options):
    return ebpipe.read(source, **options).to_dict(as_series=False)


def write_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        FRAME.to_pandas().to_sql("shops", connection, index=False)


def write_duckdb(path):
    with duckdb.connect(path) as connection:
        connection.from_arrow(FRAME.to_arrow()).create("shops")


def write_sheets(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for i, row in enumerate(rows):
                sheet.write_row(i, 0, row)


WRITERS = {
    "x.csv.bz2": lambda path: path.write_bytes(bz2.compress(CSV)),
    "x.csv.xz": lambda path: path.write_bytes(lzma.compress(CSV)),
    "x.csv.zst": lambda path: path.write_bytes(pa.compress(CSV, "zstd", asbytes=True)),
    "x.zip": lambda path: write_zip(path, {"data/x.csv": CSV, "__MACOSX/._x.csv": "", "README.txt": "Hello"}),
    "x.parquet.gz": lambda path: (
        FRAME.write_parquet(path),
        path.write_bytes(gzip.compress(path.read_bytes())),
    ),
    "x.feather": FRAME.write_ipc,
    "x.dta": lambda path: pyreadstat.write_dta(FRAME, path),
    "x.sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "x.xpt": lambda path: pyreadstat.write_xport(FRAME, path),
    "x.sqlite": write_sqlite,
    "x.duckdb": write_duckdb,
    "array.json": lambda path: path.write_text(json.dumps(FRAME.to_dicts(), indent=2)),
    "wrapped.json": lambda path: path.write_text(json.dumps({"n": 3, "data": FRAME.to_dicts()})),
    "columns.json": lambda path: path.write_text(json.dumps(TABLE)),
    "rows.json": lambda path: path.write_text(json.dumps([list(TABLE), *FRAME.rows()])),
    "split.json": lambda path: FRAME.to_pandas().to_json(path, orient="split"),
    "pandas.json": lambda path: FRAME.to_pandas().to_json(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_table_by_its_name_or_on_standard_input(tmp_path, monkeypatch, name):
    WRITERS[name](path := tmp_path / name)
    copy_to_parquet(path, tmp_path / "copy.parquet")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert columns(tmp_path / "copy.parquet") == columns("-") == TABLE


@pytest.mark.parametrize("name", ["x.csv.bz2", "x.csv.xz", "x.csv.zst", "x.zip", "x.feather", "array.json"])
def test_a_file_that_was_cut_short_is_refused(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match="cut short"):
        ebpipe.read(path)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    WRITERS["x.dta"](tmp_path / "x.dta")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"ebpipe\[stats\]"):
        ebpipe.read(tmp_path / "x.dta")


def test_value_labels_stand_for_codes_but_in_a_numeric_role(tmp_path):
    labels = {"arm": {1: "drug", 2: "placebo"}, "n": {9: "many"}}
    pyreadstat.write_sav(
        pl.DataFrame({"arm": [2, 1], "n": [3, 9]}), tmp_path / "x.sav", variable_value_labels=labels
    )
    assert columns(tmp_path / "x.sav") == {"arm": ["placebo", "drug"], "n": [3, 9]}
    assert read_table(tmp_path / "x.sav", numbers=["arm"])["arm"].to_list() == [2, 1]


def test_one_of_several_files_in_a_zip(tmp_path):
    write_zip(tmp_path / "x.zip", {"old.csv": "a,b\n1,2\n", "new.csv": CSV})
    with pytest.raises(InputError, match=r"`sheet`, from: 'old.csv', 'new.csv'"):
        ebpipe.read(tmp_path / "x.zip")
    assert columns(tmp_path / "x.zip", sheet="new.csv") == TABLE


def test_partitions_keep_their_columns(tmp_path):
    table = pa.table({"n": [1, 2, 3], "year": [2023, 2024, 2024], "code": ["007", "a/b", None]})
    pq.write_to_dataset(table, tmp_path / "sales", ["year", "code"])
    (tmp_path / "sales" / "_SUCCESS").touch()
    assert ebpipe.read(tmp_path / "sales").sort("n").to_dict(as_series=False) == table.to_pydict()


def test_arrow_types_that_polars_lacks(tmp_path):
    noon, zoned, long = datetime(2024, 1, 2, 12, tzinfo=UTC), pa.timestamp("us", "+05:30"), "1" * 45
    table = pa.table(
        {
            "at": pa.array([noon], zoned),
            "all": pa.array([[noon]], pa.list_(zoned)),
            "id": pa.array([Decimal(long)], pa.decimal256(50, 0)),
            "n": pa.array([Decimal("1.5")], pa.decimal256(50, 1)),
        }
    )
    pq.write_table(table, tmp_path / "x.parquet")
    copy_to_parquet(tmp_path / "x.parquet", tmp_path / "copy.parquet", numbers=["n"])
    assert pl.read_parquet(tmp_path / "copy.parquet").rows() == [(noon, [noon], long, 1.5)]
    assert ebpipe.read(table).rows() == [(noon, [noon], long, "1.5")]
    assert columns(table.select(["at"]).to_pandas()) == {"at": [noon]}


def test_sheets_are_told_apart_by_the_roles_or_by_the_user(tmp_path, caplog):
    path = tmp_path / "book.xlsx"
    write_sheets(path, Summary=[["town", "sales"], ["Ely", 15]], **{"2024": [list(TABLE), *FRAME.rows()]})
    for roles in ([], ["sales"]):
        with pytest.raises(InputError, match="`sheet`, from: 'Summary', '2024'"):
            read_table(path, numbers=roles)
    assert read_table(path, numbers=["sales", "area"]).to_dict(as_series=False) == TABLE
    assert "sheet '2024'" in caplog.text
    assert columns(path, sheet="2024") == columns(path, sheet=2) == columns(path, sheet="2") == TABLE
    assert columns(path, sheet=2024) == TABLE
    with pytest.raises(InputError, match="no sheet 'Data'"):
        ebpipe.read(path, sheet="Data")


def test_a_sheet_that_explains_the_columns_is_not_the_table(tmp_path):
    path = tmp_path / "book.xlsx"
    key = [["column", "meaning"], ["sales", "tills rung"], ["area", "floor space"]]
    write_sheets(path, Key=key, Data=[list(TABLE), *FRAME.rows()])
    assert read_table(path, numbers=["sales"]).to_dict(as_series=False) == TABLE


def test_a_json_array_of_numbers_and_a_portable_spss_file(tmp_path):
    (tmp_path / "p.json").write_text("[0.5, 0.25]")
    assert columns(tmp_path / "p.json") == {"column_1": [0.5, 0.25]}
    pyreadstat.write_por(FRAME.drop("shop"), tmp_path / "x.por")
    assert columns(tmp_path / "x.por") == {"SALES": TABLE["sales"], "AREA": TABLE["area"]}


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.merge_range("B1:C1", "Sales by town")
        sheet.write_column("B2", ["town", None, None, "Rye", None, None, "Source: tills"])
        sheet.write_column("C2", ["n", 1, 5, 2, 7])
        sheet.merge_range("B3:B4", "Ely")
    assert columns(tmp_path / "book.xlsx") == {"town": ["Ely", "Ely", "Rye", None], "n": [1, 5, 2, 7]}


@pytest.mark.parametrize("cell", ["XFD1048576", "CA1000000"])
def test_a_stray_cell_is_refused_before_it_costs_memory(tmp_path, cell):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["n", 1, 2])
        sheet.write(cell, "x")
    with pytest.raises(InputError, match=f"reaches to {cell}"):
        ebpipe.read(tmp_path / "book.xlsx")


def write_ods(path, below=""):
    text = '<table:table-cell {} office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = [
        text("", "town") + text("", "n"),
        text('table:number-rows-spanned="2"', "Ely") + text("", 1),
        "<table:covered-table-cell/>" + text("", 5),
    ]
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows) + below.format(text("", "x"))
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = f'<office:document-content {spaces}><table:table table:name="A">{body}</table:table>'
    parts = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet", "META-INF/manifest.xml": "<a/>"}
    write_zip(path, parts | {"content.xml": content + "</office:document-content>"})


def test_merged_and_stray_cells_in_ods(tmp_path):
    gap = '<table:table-row table:number-rows-repeated="999996"><table:table-cell/></table:table-row>'
    write_ods(path := tmp_path / "book.ods", gap)
    assert columns(path) == {"town": ["Ely", "Ely"], "n": [1, 5]}
    stray = '<table:table-row><table:table-cell table:number-columns-repeated="26"/>{}</table:table-row>'
    write_ods(path, gap + stray)
    with pytest.raises(InputError, match="reaches to AA1000000"):
        ebpipe.read(path)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R writes the files")
def test_what_r_saves(tmp_path):
    code = """
        d <- data.frame(day = structure(c(19724L, NA), class = c("IDate", "Date")), f = addNA(c("a", NA)))
        d$m <- cbind(lo = 1:2, hi = 3:4); d$s <- as.character(c(1L, NA)); d$x <- as.character(c(2, NA))
        d$at <- as.POSIXct(c("2024-01-02 12:00", NA), tz = "UTC")
        saveRDS(d, "d.rds", compress = "xz"); saveRDS(list(k = 1, data = d), "list.rds")
        saveRDS(table(arm = c("a", "b", "b"), c("x", "y", "y")), "table.rds")
        saveRDS(matrix(c("a", "b"), 1, dimnames = list("r", NULL)), "words.rds"); saveRDS(sum, "function.rds")
    """
    subprocess.run(["Rscript", "-e", code], cwd=tmp_path, check=True)
    expected = {"day": [date(2024, 1, 2), None], "f": ["a", None], "m.lo": [1, 2], "m.hi": [3, 4]}
    expected |= {"s": ["1", None], "x": ["2", None], "at": [datetime(2024, 1, 2, 12, tzinfo=UTC), None]}
    assert columns(tmp_path / "d.rds") == columns(tmp_path / "list.rds") == expected
    assert columns(tmp_path / "table.rds") == {"arm": [*"abab"], "Var2": [*"xxyy"], "Freq": [1, 0, 0, 2]}
    assert columns(tmp_path / "words.rds") == {"column_1": ["r"], "V1": ["a"], "V2": ["b"]}
    with pytest.raises(InputError, match="other than a data frame"):
        ebpipe.read(tmp_path / "function.rds")


def test_long_decimals_go_to_a_workbook_as_text(tmp_path):
    ids = ["12345678901234567890", "12345678901234567891"]
    write_table(pl.LazyFrame({"id": map(Decimal, ids), "x": [Decimal("1.25")] * 2}), tmp_path / "out.xlsx")
    assert columns(tmp_path / "out.xlsx") == {"id": ids, "x": [1.25, 1.25]}


def test_a_replaced_file_keeps_its_mode_and_a_link_stays_a_link(tmp_path):
    (path := tmp_path / "out.csv").touch(0o600)
    (link := tmp_path / "latest.csv").symlink_to(path)
    write_table(FRAME.lazy(), link)
    assert path.stat().st_mode & 0o777 == 0o600 and link.is_symlink() and path.read_bytes() == CSV


def test_the_next_writer_clears_a_killed_ones_draft_but_not_a_live_ones(tmp_path):
    code = "from ebpipe.files.replace import *\nwith replacing(Path('a')): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False)
    assert len(list(tmp_path.iterdir())) == 1
    with replacing(tmp_path / "b") as draft:
        draft.write_text("live")
        write_table(FRAME.lazy(), tmp_path / "c.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["b", "c.csv"]
