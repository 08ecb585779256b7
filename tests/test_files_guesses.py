"""What the reader makes of lines and cells, what it says about them, and the options that overrule it."""

import polars as pl
import pytest

import ebpipe
from ebpipe import InputError
from ebpipe.files import text
from ebpipe.files.options import ReadOptions
from ebpipe.files.read import copy_to_parquet, read_table

ROWS = "".join(f"shop{i},{i % 4},{i + 0.5}\n" for i in range(8))
CLEAN = "shop,sales,area\n" + ROWS
TABLE = pl.read_csv(CLEAN.encode()).to_dict(as_series=False)


@pytest.fixture
def read(tmp_path):
    """The columns. The notes are left in `read.notes`."""

    def read(content, numbers=(), labels=(), **options):
        path, copy = tmp_path / "table.csv", tmp_path / "copy.parquet"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        notes = copy_to_parquet(path, copy, ReadOptions.parse(options), numbers=numbers, labels=labels)
        read.notes = " ".join(notes)
        return pl.read_parquet(copy).to_dict(as_series=False)

    return read


def column(cells, separator=";"):
    return f"id{separator}x\n" + "".join(f'r{i}{separator}"{cell}"\n' for i, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("Sales\nYear,2024\n\n" + CLEAN, "lines 1 to 2, as titles"),
        (",This year,\n" + CLEAN, "line 1, as titles"),
        (CLEAN + "\nSource: tills\n", "line 11, as footnotes"),
        (CLEAN + "* provisional,,\nSee overleaf,,\n", "lines 10 to 11, as footnotes"),
        (CLEAN + "\nSource: tills, 2024\n", "line 11, as footnotes"),
        (CLEAN + "\nSource: tills, audit, 2024\n", "line 11, as footnotes"),
        (CLEAN + "\n1. Provisional, 2024\n", "line 11, as footnotes"),
        (CLEAN.replace("shop4", "\ufeffShop,Sales,Area\nshop4"), "line 6, as the header again"),
        (CLEAN + "(8 rows)\n", "line 10, as footnotes"),
        (CLEAN + "Notes\n1. Sales are net\n", "lines 10 to 11, as footnotes"),
        (CLEAN.replace("shop0", ",(units),(m²)\nshop0"), "line 2, as units"),
        (CLEAN.replace("shop4", "shop,sales,area\nshop4"), "line 6, as the header again"),
        (CLEAN.replace("4.5\n", "4.5,,\n"), ""),
    ],
)
def test_lines_that_are_not_rows_are_noted(read, content, note):
    assert read(content) == TABLE
    assert note in read.notes


@pytest.mark.parametrize(
    ("content", "last"),
    [
        (CLEAN + "Corner Shop,,\n", "Corner Shop"),
        (CLEAN + "\nshop9,,2\n", "shop9"),
        (CLEAN + "Annex: the old post office,1,2\n", "Annex: the old post office"),
        ("bird\nPica pica\nCorvus corax\n\nGull of no known kind\n", "Gull of no known kind"),
        ('shop,n\na,1\n"1 High St, Rear\nLeeds",2\n', "1 High St, Rear\nLeeds"),
        ("bird\nPica pica\nNA\nGull of no known kind\nCrex\n", "Crex"),
        ("bird,note\nPica,seen\nGull of no known kind,\nTern of no known kind,\n", "Tern of no known kind"),
        ("shop,n\na,1\nb,5\n\nThe Old Forge,2\n", "The Old Forge"),
        (CLEAN + "Annex,closed,closed\n", "Annex"),
    ],
)
def test_an_odd_last_row_is_still_a_row(read, content, last):
    assert next(iter(read(content).values()))[-1] == last
    assert not read.notes


@pytest.mark.parametrize(
    "row", ["The Old Forge,3\r\r\n", "Great grey shrike,moor\n\n", '"Unit: the old forge\nLeeds",3\n']
)
def test_rows_of_prose_that_stand_apart_are_not_footnotes(read, row):
    assert len(read("name,x\n" + row * 6)["x"]) == 6
    assert not read.notes


def test_a_numeric_mark_is_missing_however_it_is_spelt(read):
    content = column(["-999.00", "-999,0", "−999", "2.5"])
    assert read(content, {"x": "estimate"}, missing=-999)["x"] == [None, None, None, 2.5]


def test_codes_that_differ_in_their_last_zeros_stay_apart(read):
    codes = ["250.00", "250.0", "401.9"]
    assert read(column(codes))["x"] == codes


def test_exponents_in_percentages_and_unseen_marks(read):
    assert read(column(["1e-3%", "\u200e-3", "p=0.5"]), {"x": "p"})["x"] == [1e-5, -3, 0.5]


@pytest.mark.parametrize("block", [60, text.BLOCK])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "shop,sales,area,town\n" + ROWS.replace("\n", ",x\n"), "line 10 .*`header`"),
        (CLEAN + "\nshop,town\nsecret,3\nb,4\n", "line 11 "),
        (CLEAN + "shop,area,sales\n" + ROWS, "line 10 looks like the header of another table"),
        (CLEAN.replace("\n", ",\n").replace("area,", "area,notes") + "secret,1,200,3.5,\n", "line 10 has 5"),
        (CLEAN.replace("\n", ",\n") + "secret,1,200,3.5,\n", "line 10 has 5"),
        (CLEAN.replace("shop2", '"').replace("shop3", '"'), "line 4 opens a quote .* line 5"),
        (CLEAN.replace("shop1", '"secret').replace("shop6", '"Al'), "line 3 opens a quote .* line 8"),
        ('bird,site\nPica,moor\nCrex,"\nBubo,"\nPica,fen\n', "line 3 opens a quote"),
        (CLEAN.replace("shop1", '"secret'), "line 3 opens a quote that never closes"),
        ('a,b\n"x\ny",1\nsecret,2,3\nz,4\nw,5\n', "line 4 has 3"),
        (CLEAN + "\nstall,takings,yards\n" + ROWS, "line 11 looks like the header of another table"),
        (CLEAN + "stall,yards,takings\n" + ROWS, "line 10 looks like the header of another table"),
        (CLEAN + "SHOP,AREA,SALES\n" + ROWS, "line 10 looks like the header of another table"),
        (CLEAN + "secret,1,200,\n", "line 10 has 4"),
        ("site,bird\nfen,Pica\nsite,bird,n\nmoor,Crex,2\n", "lines 1 to 2 look like a table"),
        (CLEAN + "secret", "line 10 has 1 field"),
        ("gene,5,10,50\nabc,1,7,3\nxyz,4,2,9\n", "line 1 could be the header or a row. Set `header`"),
    ],
)
def test_refusals_give_the_line_but_not_its_text(read, monkeypatch, tmp_path, content, message, block):
    monkeypatch.setattr(text, "BLOCK", block)
    with pytest.raises(InputError, match=message) as caught:
        read(content)
    assert "secret" not in str(caught.value) and str(tmp_path) not in str(caught.value)
    assert caught.value.excerpt


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1 980\n2 60\n", {}, {"column_1": [1, 2], "column_2": [980, 60]}),
        ("1\t980\n2\t60\n", {}, {"column_1": [1, 2], "column_2": [980, 60]}),
        ("0.5\n0.25\n", {}, {"column_1": [0.5, 0.25]}),
        ("a b\n1,5 2,5\n3,5 4,25\n", {}, {"a": [1.5, 3.5], "b": [2.5, 4.25]}),
        ("the,50\nof,31\n", {}, {"column_1": ["the", "of"], "column_2": [50, 31]}),
        ("a,b\nc,d\n", {"header": 0}, {"column_1": ["a", "c"], "column_2": ["b", "d"]}),
        ("1,2\n3,4\n", {"header": "1"}, {"1": [3], "2": [4]}),
        ("7,9\n3,4\n", {"numbers": ["9"]}, {"7": [3], "9": [4]}),
        (",0,1\na,3,4\n", {}, {"column_1": ["a"], "0": [3], "1": [4]}),
        ("x,y\n" + "1,2\n" * 200 + CLEAN, {"header": 202}, TABLE),
        (CLEAN.replace(",", ":"), {"separator": ":"}, TABLE),
        ("a,b\tc\n1,5\t2\n", {"separator": "tab"}, {"a,b": [1.5], "c": [2]}),
        ("a;b\n1;1.234\n", {"decimal": ","}, {"a": [1], "b": [1234]}),
        ("a;b\n1;1.234\n", {"decimal": "."}, {"a": [1], "b": [1.234]}),
        ('a,b\n1,"0,5"\n', {"decimal": ","}, {"a": [1], "b": [0.5]}),
        ("size,n\ns,s\nm,-9\nl,3\n", {"missing": ["s", -9]}, {"size": ["s", "m", "l"], "n": [None, None, 3]}),
    ],
)
def test_guesses_and_the_options_that_overrule_them(read, content, options, expected):
    assert read(content, **options) == expected


def test_an_encoding_other_than_utf_8_is_named_and_can_be_overruled(read):
    content = "city,n\nŁódź,1\n"
    read(content.encode("cp1250"))
    assert "Windows-1252" in read.notes and "`encoding`" in read.notes
    assert read(content.encode("cp1250"), encoding="windows-1250")["city"] == ["Łódź"]
    assert read(content)["city"] == ["Łódź"] and not read.notes
    with pytest.raises(InputError, match="`encoding`"):
        read(content.encode("cp1250"), encoding="utf-8")


@pytest.mark.parametrize(
    "given",
    [
        {"sheet": 0},
        {"header": "top"},
        {"encoding": "rot13"},
        {"separator": ";;"},
        {"decimal": ";"},
        {"tab": 1},
    ],
)
def test_a_bad_option_is_named(given):
    with pytest.raises(InputError, match=next(iter(given))):
        ReadOptions.parse(given)


@pytest.mark.parametrize(
    ("role", "cells", "expected"),
    [
        ("estimate", ["0.3%", "-1.1 %", "(2%)", "0"], [0.003, -0.011, -0.02, 0]),
        ("estimate", ["12,5%", "1%"], [0.125, 0.01]),
        ("estimate", ["$1,234.50", "-$2", "($3.25)", "US$ 4"], [1234.5, -2, -3.25, 4]),
        ("estimate", ["1.234,5 €", "2 EUR"], [1234.5, 2]),
        ("estimate", ["–0.5", "5.29e−01", "3-", "１２", "2×10^-3"], [-0.5, 0.529, -3, 12, 0.002]),
        ("estimate", ["1.10", "1.1", "1.9", "007", "1E3"], [1.1, 1.1, 1.9, 7, 1000]),
        ("count", ["12*", "3†", "4 (a)", "5[1]", "6²", "1 200"], [12, 3, 4, 5, 6, 1200]),
        ("se", ["(0.25)", "(1.5)"], [0.25, 1.5]),
        ("p", ["<0.001", "< .05", "≤1e-16", ">0.05", "0.2**"], [0.001, 0.05, 1e-16, 1, 0.2]),
        ("count", ["<5", "7*", "12k", "10³"], ["<5", "7", "12k", "10³"]),
    ],
)
def test_role_columns_are_read_as_people_type_numbers(read, role, cells, expected):
    assert read(column(cells), numbers={"X": role})["x"] == expected
    assert ("bound" in read.notes) == (role == "p")
    assert read_table({"x": cells}, numbers={"x": role})["x"].to_list() == expected


@pytest.mark.parametrize(
    "cells",
    [["1.9", "1.10", "1.11"], ["2024.09", "2024.10"], ["1,2", "3", "4,5"], ["5%", "$3", "(2)"], ["<5", "7"]],
)
def test_other_columns_come_back_as_they_went_in(read, cells):
    assert read(column(cells, ","))["x"] == cells


@pytest.mark.parametrize(
    "cells", [["1.50", "2.25"], ["1.50", "12.3"], ["0.05", "1.50", "2.5"], ["0,50", "1,25"]]
)
def test_plain_measurements_are_numbers_without_a_role(read, cells):
    assert read(column(cells))["x"] == [float(cell.replace(",", ".")) for cell in cells]


@pytest.mark.parametrize("cell", ["007", "-07", "+7", "0x1F"])
def test_a_code_far_down_among_integers_keeps_its_spelling(read, monkeypatch, cell):
    monkeypatch.setattr(text, "BLOCK", 100)
    assert read("a;b\n" + "1;2\n" * 300 + f"1;{cell}\n" + "1;2\n" * 90)["b"][300] == cell


def test_labels_keep_their_spelling_across_files(tmp_path):
    for name, rows in {"a": "1.10,1\n", "b": "1.1,2\n", "c": "2,3\n", "d": '"1,200",4\n'}.items():
        (tmp_path / f"{name}.csv").write_text(f"code,plot\n{rows}")
    table = read_table(tmp_path / "*.csv", labels=["Code", "plot"])
    assert table.to_dict(as_series=False) == {"code": ["1.10", "1.1", "2", "1,200"], "plot": [1, 2, 3, 4]}


def test_read_then_fit_gives_the_fit_of_the_file(tmp_path, caplog):
    path = tmp_path / "tests.csv"
    path.write_text("Trial\nid;p\na;<0,001\nb;withheld\nc;0,04\nd;0,5\n")
    rows = ebpipe.fit(ebpipe.read(path, missing="withheld"), "p_adjust", p="p").rows
    assert rows["p"].to_list() == [0.001, None, 0.04, 0.5]
    assert "line 1, as titles" in caplog.text


def test_a_wide_table_is_stacked(read):
    content = "site,year,Pica,Bubo,Total\nfen,2024,3,,3\nmoor,2024,0,2,2\nwood,2024,4,5,9\n"
    assert read(content, wide=["site", "year"]) == {
        "site": ["fen", "fen", "moor", "moor", "wood", "wood"],
        "year": [2024] * 6,
        "species": ["Pica", "Bubo"] * 3,
        "count": [3, None, 0, 2, 4, 5],
    }
    assert "column 5 ('Total')" in read.notes
    assert read("plot,a,b\n1,5,0.5\n2,0,1\n", wide=True, numbers={"count": "count"}, labels=["species"]) == {
        "plot": [1, 1, 2, 2],
        "species": ["a", "b"] * 2,
        "count": [5, 0.5, 0, 1],
    }
    assert read(content, wide=["true"]) == read(content, wide=["site", "year"])
    assert read("Plot ID,a\n12,5\n3,0\n", wide=True)["count"] == [5, 0]
    assert read("a,b\n1,0\n5,9\n", wide=True)["count"] == [1, 0, 5, 9]
    with pytest.raises(InputError, match="Did you mean 'site'"):
        read(content, wide="sites")
