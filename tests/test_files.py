"""Delimited text in the forms that people save: each gives the clean file's table, or names its fault."""

import gzip
import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ebpipe import InputError
from ebpipe.files import text
from ebpipe.files.read import copy_to_parquet, read_table

CLEAN = "region,claims,years\nZürich,1200,0.5\nCrète,3,1234.25\nNA,0,-2.125\n"
TABLE = {"region": ["Zürich", "Crète", "NA"], "claims": [1200, 3, 0], "years": [0.5, 1234.25, -2.125]}


@pytest.fixture
def read(tmp_path):
    """Read by both routes, which must agree."""

    def read(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        table = read_table(path)
        copy_to_parquet(path, tmp_path / "copy.parquet")
        assert_frame_equal(pl.read_parquet(tmp_path / "copy.parquet"), table)
        return table.to_dict(as_series=False)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 2000)


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "aligned": "  region  claims    years \n  Zürich    1200      0.5 \n   Crète\t3  1234.25\n NA 0 -2.125\n",
    "thousands": CLEAN.replace("1200", '"1,200"').replace("1234.25", '"1,234.25"'),
    "thousands points": "region;claims;years\nZürich;1.200;0,5\nCrète;3;1.234,25\nNA;0;-2,125\n",
    "thousands spaces": "region;claims;years\nZürich;1\u202f200;0,5\nCrète;3;1 234,25\nNA;0;−2,125\n",
    "whole with a point": CLEAN.replace("1200", "1200.0"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode("cp1252")),
    "title": "Claims by region, 2024\n\n" + CLEAN,
    "title of three words": ("Claims by region,,\n,,\n" + CLEAN).replace(",", "\t"),
    "padded title": "Claims by region,,\nYear,2024,\n,,\n" + CLEAN,
    "comments": '# Program:v2; Command:"a" "-b"\n#more\n' + CLEAN.replace("NA,", "# a, b, c\n#x\nNA,"),
    "many comments": "## a=1,b=2\n" * 300 + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\nNA", "\n\n,,\n  \nNA") + "\n\n",
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "padded cells": CLEAN.replace(",", " , ").replace("0.5", '"0.5"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators under the header": CLEAN.replace("5\n", "5,\n"),
    "no final newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(read, form):
    assert read(FORMS[form]) == TABLE


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"","x"\n"a",5\n"b",6\n', {"column_1": ["a", "b"], "x": [5, 6]}),
        ('"x"\n"a" 5\n"b" 6\n', {"column_1": ["a", "b"], "x": [5, 6]}),
        ('"x" "y z"\n"1" 5 "a b"\n"2" 6 NA\n', {"column_1": [1, 2], "x": [5, 6], "y z": ["a b", "NA"]}),
        ("x\ty\ng1\tA\tB\ng2\tC\tD\n", {"column_1": ["g1", "g2"], "x": ["A", "C"], "y": ["B", "D"]}),
        ("##v2\n#CHROM\tP\n1\t0.5\n", {"#CHROM": [1], "P": [0.5]}),
        ("# of claims,n\n0,70\n1,20\n", {"# of claims": [0, 1], "n": [70, 20]}),
        ("Sales\nshop,2023,2024\na,1,2\n", {"shop": ["a"], "2023": [1], "2024": [2]}),
        ("# Source: a, b\nid,n\n#12,1\n#N/A,2\n#ab,\n", {"id": ["#12", "#N/A", "#ab"], "n": [1, 2, None]}),
        (" A ,a,,a_2,*\n1,2,3,4,5\n", {"A": [1], "a_3": [2], "column_3": [3], "a_2": [4], "*_": [5]}),
        ('"say ""hi""",select\n1,2\n', {'say "hi"': [1], "select": [2]}),
        (
            'a,b\n"x\n\ny",1\n5" disk,2\n3" disk,\n',
            {"a": ["x\n\ny", '5" disk', '3" disk'], "b": [1, 2, None]},
        ),
        ("id,tags\na,x;y\nb,z;w\nc,u;v\n", {"id": ["a", "b", "c"], "tags": ["x;y", "z;w", "u;v"]}),
        ("Claims, 2024\n\nx,y\n1,2\n", {"x": [1], "y": [2]}),
        ("a,b\nÃ,½\n", {"a": ["Ã"], "b": ["½"]}),
        ('n\n"1,234"\n5\n', {"n": [1234, 5]}),
        ("first name\nAnn Lee\nBo\n", {"first name": ["Ann Lee", "Bo"]}),
        ("p\n0.01\n\n0.04\n\n\n", {"p": [0.01, None, 0.04]}),
        ("p\n0,01\nNA\n1\n", {"p": [0.01, None, 1.0]}),
        ("p value\n0,01\n0,5\n", {"p value": [0.01, 0.5]}),
        ("Results\n\np\n0.01\n", {"p": [0.01]}),
        ("species\nPica pica\nBufo bufo\n", {"species": ["Pica pica", "Bufo bufo"]}),
        ("a;b\n1,234;2\n2,500;3\n", {"a": [1.234, 2.5], "b": [2, 3]}),
        ("a;b\n7.840;2\n239;3\n", {"a": [7840, 239], "b": [2, 3]}),
        ("a\tb\n7,840\t2\n239\t3\n", {"a": [7840, 239], "b": [2, 3]}),
        ("a\tb\n1,234\t0.5\n", {"a": [1234], "b": [0.5]}),
        ("a;b\n0,5;1\nlost;2\n1.234,5;3\n", {"a": ["0.5", "lost", "1234.5"], "b": [1, 2, 3]}),
        ("firm,n\nShell,3\nBP,4\nTotal,5\n", {"firm": ["Shell", "BP", "Total"], "n": [3, 4, 5]}),
    ],
)
def test_layouts(read, content, expected):
    assert read(content) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["1E3", "12"],
        ["+44", "12"],
        ["SEPT2", "12"],
        ["T", "F"],
        ["NA", "NA"],
        ["12345678901234567890", "1"],
        ["9007199254740993", "0.5"],
        ["1.1", "1.10"],
        ["1e-400", "0.5"],
        ["192.168.100.200", "192.168.100.201"],
    ],
)
@pytest.mark.parametrize("rows_above", [0, 1500])
def test_what_a_number_would_lose_stays_text(read, small_blocks, cells, rows_above):
    cells = cells[1:] * rows_above + cells
    assert read("id,n\n" + "".join(f"{cell},1\n" for cell in cells))["id"] == cells


def test_missing_marks_in_a_number_column(read):
    cells = ["NA", "NaN", "#N/A", ".", "", "1e-20", "-Inf"]
    assert read("x,n\n" + "".join(f"{cell},1\n" for cell in cells))["x"] == [None] * 5 + [
        1e-20,
        -float("inf"),
    ]


@pytest.mark.parametrize(("cell", "value"), [("2.7", 2.7), ("NA", None), ("1e-5", 1e-5), ('"1,234"', 1234)])
def test_a_first_odd_cell_far_down_is_read_as_written(read, small_blocks, cell, value):
    assert (
        read("a,b\n" + "1,2\n" * 2000 + f"1,{cell}\n" + "1,2\n" * 600)["b"]
        == [2] * 2000 + [value] + [2] * 600
    )


def test_a_first_accent_far_down_sets_the_encoding(read):
    assert read(("a,b\n" + "plain,2\n" * 150_000 + "Crète,3\n").encode("cp1252"))["a"][-1] == "Crète"


@pytest.mark.parametrize("separator", ",;\t")
def test_random_tables_survive_any_cut_into_blocks(read, small_blocks, separator):
    draw = random.Random(separator)
    words = ["a", "b c", 'say "hi"', "x,y;z", "two\nlines", "é", "007", "#1", None]
    table = {
        "word": [draw.choice(words) for _ in range(600)],
        "x": [draw.gauss(0, 10 ** draw.randint(-9, 9)) for _ in range(600)],
        "n": [draw.choice([None, draw.randint(-5, 10**6)]) for _ in range(600)],
    }
    assert read(pl.DataFrame(table).write_csv(separator=separator, decimal_comma=separator == ";")) == table


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 fields where the header has 3"),
        ("a,b\n1,2,3\n4,5\n", "line 2 has 3 fields"),
        ('a,b,c\n1,2,3\n"4,5",6\n', "line 3 has 2 fields"),
        ("a b c\n1 2 3\n4  5\n6 7 8\n", "line 3 has 2 fields"),
        ("Title\n\na,b\n" + "1,2\n" * 3000 + "3", "line 3004 has 1 field "),
        ("a,b\n" + "1,2\n" * 3000 + "3,4,5\n", "line 3002 has 3 fields"),
        ('a,b\n1,"x"\n2,"cut sh', "line 3 opens a quote"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        ("a,b\n1,2\n\0\0\0", "zero bytes"),
        ("a\tb\n1\t5\n2\t1,234\n", "line 3 .* column 'b', which could be 1234 or 1.234. Set `decimal`"),
        ("a;b\n1;1.234\n", "line 2 has a number like 1.234"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_faults_are_named_and_leave_nothing(tmp_path, small_blocks, content, message):
    path, target = tmp_path / "bad.csv", tmp_path / "copy.parquet"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    for attempt in (lambda: read_table(path), lambda: copy_to_parquet(path, target)):
        with pytest.raises(InputError, match=f"bad.csv.*{message}"):
            attempt()
    assert not target.exists()
