"""Workbooks, JSON Lines, R data, tables in memory, globs, numbers from any type, and writing."""

import gzip
import shutil
import subprocess
import sys
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from ebpipe import InputError
from ebpipe.files import read, write
from ebpipe.files.numbers import as_number, read_number
from ebpipe.files.read import combine, copy_to_parquet, find_files, read_table
from ebpipe.files.write import check_output, csv_text, write_table

TABLE = pl.DataFrame({"id": ["007", "NA", "é"], "n": [3, None, -5], "p": [1e-20, 0.123456789012345, None]})


def columns(source):
    return read_table(source).to_dict(as_series=False)


@pytest.mark.parametrize("suffix", write.SUFFIXES)
def test_what_is_written_is_read_back(tmp_path, suffix):
    path = tmp_path / f"out[1]{suffix}"
    write_table(TABLE.lazy(), path)
    assert list(tmp_path.iterdir()) == [path]
    assert_frame_equal(read_table(path), TABLE, check_exact=True)
    copy_to_parquet(path, tmp_path / "copy[1].parquet")


def test_workbook_with_a_notes_sheet_and_a_title(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["Notes", "Exported on Monday"])
        sheet = book.add_worksheet()
        for i, row in enumerate([["Claims"], [], [" id ", "n", "day"], ["007", 1], [], [8, "#N/A"]], 1):
            sheet.write_row(i, 1, row)
        sheet.write(4, 3, date(2024, 1, 2), book.add_format({"num_format": "dd/mm/yy"}))
    assert columns(tmp_path / "book.xlsx") == {
        "id": ["007", "8"],
        "n": [1, None],
        "day": ["2024-01-02", None],
    }


def test_numbers_typed_as_text_do_not_change_true_ones(tmp_path):
    write_table(pl.LazyFrame({"x": [2.125], "y": ["0,5"]}), tmp_path / "book.xlsx")
    assert columns(tmp_path / "book.xlsx") == {"x": [2.125], "y": [0.5]}


def test_json_lines(tmp_path):
    path = tmp_path / "rows.jsonl.gz"
    path.write_bytes(gzip.compress(b'{"a":1}\n' * 200 + b'\n{"b":"007","a":2.5}\n'))
    assert read_table(path).tail(2).rows() == [(1, None), (2.5, "007")]
    path.write_text('{"a":Infinity}\n{"a":1}\n')
    assert columns(path) == {"a": [np.inf, 1]}
    path.write_text('{"a":1}\n{"a":')
    with pytest.raises(InputError, match="line 2"):
        read_table(path)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R writes the files")
def test_files_saved_by_r(tmp_path):
    code = """
        d <- data.frame(f = factor(c("a", NA)), n = c(NA, 3L), day = as.Date(c("2024-01-02", NA)))
        rownames(d) <- c("x", "y"); other <- d[1, ]; k <- 3
        saveRDS(d, "d.rds"); save(d, k, file = "one.rda"); save(d, other, file = "two.rda")
        saveRDS(matrix(1:4, 2), "matrix.rds"); saveRDS(c(a = 0.5), "vector.rds")
        write.table(d, "d.txt"); write.csv2(d, "d.csv")
    """
    subprocess.run(["Rscript", "-e", code], cwd=tmp_path, check=True)
    expected = {"column_1": ["x", "y"], "f": ["a", None], "n": [None, 3], "day": [date(2024, 1, 2), None]}
    assert columns(tmp_path / "d.rds") == columns(tmp_path / "one.rda") == expected
    as_text = expected | {"f": ["a", "NA"], "day": ["2024-01-02", "NA"]}
    assert columns(tmp_path / "d.txt") == columns(tmp_path / "d.csv") == as_text
    assert columns(tmp_path / "matrix.rds") == {"V1": [1, 2], "V2": [3, 4]}
    assert columns(tmp_path / "vector.rds") == {"column_1": ["a"], "value": [0.5]}
    with pytest.raises(InputError, match="`sheet`, from: 'd', 'other'"):
        read_table(tmp_path / "two.rda")


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    write_table(TABLE.lazy(), path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="cut short"):
        read_table(path)


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with (tmp_path / "big.rds").open("wb") as file:
        file.truncate(read.MAX_WHOLE_FILE + 1)
    with pytest.raises(InputError, match="limited to 512 MB"):
        read_table(tmp_path / "big.rds")


def test_a_full_disk_is_not_blamed_on_the_input(tmp_path):
    (tmp_path / "in.csv").write_text("a,b\n" + "".join(f"{i},1\n" for i in range(5000)))
    code = """if True:
        import resource, pathlib, polars as pl
        from ebpipe.files.read import copy_to_parquet
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        try:
            copy_to_parquet(pathlib.Path("in.csv"), pathlib.Path("out.parquet"))
        except OSError:
            print("OSError")
    """
    assert subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path, text=True) == "OSError\n"
    assert not (tmp_path / "out.parquet").exists()


@pytest.mark.parametrize(
    "table", [TABLE, TABLE.lazy(), TABLE.to_pandas(), TABLE.to_arrow(), TABLE.to_dict(as_series=False)]
)
def test_tables_in_memory(table):
    assert columns(table) == TABLE.to_dict(as_series=False)


def test_awkward_tables_in_memory():
    frame = pd.DataFrame({0: [1, "x"], "band": pd.cut([1, 3], [0, 2, 4])}, pd.Index(["a", "b"], name="gene"))
    assert columns(frame) == {"gene": ["a", "b"], "0": ["1", "x"], "band": ["(0, 2]", "(2, 4]"]}
    assert columns({"x": [np.int64(1), 2.5]}) == {"x": [1, 2.5]}
    assert columns(pa.table([[1], [2]], names=["a", "A"])) == {"a": [1], "A_2": [2]}
    for bad, message in [([1], "a list"), ({}, "no columns"), ({"a": [1], "b": []}, "differ in length")]:
        with pytest.raises(InputError, match=message):
            read_table(bad)


def test_globs(tmp_path):
    folder = tmp_path / "run[1]"
    folder.mkdir()
    (folder / "b.csv").write_text("N,id,x\n2.5,A7,NA\n")
    (folder / "a.csv").write_text("id,n,x,y\n7,1,4,5\n")
    assert columns(folder / "*.csv") == {"id": ["7", "A7"], "n": [1, 2.5], "x": [4, None], "y": [5, None]}
    for pattern, message in [(folder, "is a folder"), (folder / "*.tsv", "No file matches")]:
        with pytest.raises(InputError, match=message):
            find_files(pattern)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([2**53 + 1], [0.5], ["9007199254740993", "0.5"]),
        (pl.Series([1], dtype=pl.Int8), [2**60], [1, 2**60]),
        (pl.Series([2**63], dtype=pl.UInt64), [-1], ["9223372036854775808", "-1"]),
        ([True], [None], [True, None]),
        ([True], [2], [1, 2]),
        (["NA"], pl.Series(["EU"], dtype=pl.Categorical), ["NA", "EU"]),
        ([date(2024, 1, 2)], ["soon"], ["2024-01-02", "soon"]),
    ],
)
def test_combining_loses_nothing(first, second, expected):
    stacked = combine([pl.LazyFrame({"x": first}), pl.LazyFrame({"x": second})])
    assert stacked.collect()["x"].to_list() == expected


@pytest.mark.parametrize(
    ("series", "numbers", "unreadable"),
    [
        (pl.Series([" 12.0", "NA", None, "few", "1e400"]), [12, None, None, None, None], [3, 4]),
        (pl.Series(["1e-400", "0e-400", "inf"]), [sys.float_info.min, 0, np.inf], []),
        (pl.Series(["30", "x"], dtype=pl.Categorical), [30, None], [1]),
        (pl.Series(["30", "."], dtype=pl.Enum([".", "30"])), [30, None], []),
        (pl.Series([True, None]), [1, None], []),
        (pl.Series([Decimal("1.25")]), [1.25], []),
        (pl.Series([np.nan, 2.0]), [None, 2], []),
        (pl.Series([None, None]), [None, None], []),
        (pl.Series([date(2024, 1, 2), None]), [None, None], [0]),
    ],
)
def test_numbers_from_any_type(series, numbers, unreadable):
    frame, column = series.to_frame("x"), pl.col("x")
    assert_frame_equal(
        frame.select(as_number(column, series.dtype)),
        pl.DataFrame({"x": numbers}, {"x": pl.Float64}),
        check_exact=True,
    )
    if not series.dtype.is_temporal():
        assert np.flatnonzero(read_number(series)[1]).tolist() == unreadable


def test_text_never_becomes_a_formula(tmp_path):
    cells = ["=1+1", "{=1+1}", "@x", "-2+3", "+x", "-5", "-"]
    frame = pl.DataFrame({"=name": pl.Series(cells, dtype=pl.Categorical), "n": [-1.5] * 7})
    first = [line.removesuffix(",-1.5") for line in csv_text(frame).splitlines()]
    assert first == ["'=name,n", "'=1+1", "{=1+1}", "'@x", "'-2+3", "'+x", "-5", "-"]
    write_table(frame.lazy(), tmp_path / "out.xlsx")
    assert columns(tmp_path / "out.xlsx") == {"=name": cells, "n": [-1.5] * 7}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_values_that_a_spreadsheet_has_no_type_for(tmp_path, suffix):
    frame = pl.LazyFrame({"id": [2**60 + 1], "x": [-np.inf], "list": [[1, 20]], "day": [date(2024, 1, 2)]})
    write_table(frame, tmp_path / f"out{suffix}")
    assert read_table(tmp_path / f"out{suffix}").rows() == [(2**60 + 1, -np.inf, "[1,20]", "2024-01-02")]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.xlsx"
    path.write_text("old")
    with pytest.raises(InputError, match="at most 1,048,575 rows"):
        write_table(pl.LazyFrame({"n": np.zeros(2**20)}), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize(("name", "message"), [("out.doc", "must end in"), ("none/out.csv", "no folder")])
def test_a_bad_output_path_fails_early(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name)
