"""Totals are found by their sums, and ordinary rows are not taken for them."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from ebpipe import InputError
from ebpipe.files import totals
from ebpipe.files.options import ReadOptions
from ebpipe.files.read import read_table
from ebpipe.files.request import Request

ROLES = {"falls": "count", "beds": "exposure"}


def wards(n=60, seed=1):
    rng = np.random.default_rng(seed)
    beds = (rng.gamma(2, 8, n) + 1).round(1)
    names = ["".join(rng.choice(list("bcdfgh"), 9)) for _ in range(n)]
    towns = np.sort(rng.choice(["Ayr", "Ely", "Rye", "Wem"], n))
    return pl.DataFrame({"ward": names, "town": towns, "beds": beds, "falls": rng.poisson(beds / 5)})


def total(table, ward, town=None):
    labels = {"ward": pl.lit(ward, pl.String), "town": pl.lit(town, pl.String)}
    return table.select(**labels, beds=pl.sum("beds").round(1), falls=pl.sum("falls"))


def by_town(table, name):
    return [(part, total(part, name, part["town"][0])) for part in table.partition_by("town")]


LAYOUTS = {
    "last": lambda t, name: [t, total(t, name, name)],
    "first": lambda t, name: [total(t, name, name), t],
    "within": lambda t, name: [t[:30], total(t, name), t[30:]],
    "below each": lambda t, name: [*(x for pair in by_town(t, name) for x in pair), total(t, name, name)],
    "above each": lambda t, name: [
        total(t, name, name),
        *(x for pair in by_town(t, name) for x in pair[::-1]),
    ],
    "all at the end": lambda t, name: [t, *(subtotal for _, subtotal in by_town(t, name))],
}


@pytest.fixture
def read(tmp_path):
    def read(parts, numbers=ROLES, suffix="csv", labels=(), **options):
        getattr(pl.concat(parts), f"write_{suffix}")(path := tmp_path / f"table.{suffix}")
        return read_table(path, ReadOptions(**options), numbers=numbers, labels=labels)

    return read


@pytest.mark.parametrize("name", ["Overall", "合計", "Kokku", None])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_totals_in_any_place_and_language_are_left_out(read, caplog, layout, name):
    assert_frame_equal(read(LAYOUTS[layout](wards(), name)), wards())
    assert "as totals" in caplog.text


@pytest.mark.parametrize("suffix", ["parquet", "ndjson"])
@pytest.mark.parametrize("layout", ["last", "first", "within", "below each"])
def test_totals_in_a_long_table(read, monkeypatch, layout, suffix):
    monkeypatch.setattr(totals, "HEAD", 150)
    assert_frame_equal(read(LAYOUTS[layout](wards(200), "Total"), {}, suffix), wards(200))


def test_a_total_that_includes_suppressed_rows(read):
    table = wards().with_columns(falls=pl.when(pl.col("falls") > 1).then("falls"))
    assert_frame_equal(read([table, total(wards(), "Kokku")]), table)
    assert_frame_equal(read([table.drop("beds"), total(wards(), "Total").drop("beds")]), table.drop("beds"))


def test_a_total_leaves_no_trace_in_the_types_and_is_named(tmp_path, caplog):
    (tmp_path / "x.csv").write_text("claims,policies\n0,70\n1,20\n2,5\nTotale,95\n")
    table = read_table(tmp_path / "x.csv", numbers={"claims": "count", "policies": "frequency"})
    assert table.to_dict(as_series=False) == {"claims": [0, 1, 2], "policies": [70, 20, 5]}
    assert "line 5 ('Totale')" in caplog.text


@pytest.mark.parametrize(
    "parts",
    [
        [wards().drop("beds"), total(wards(), "Kokku", "Ayr").drop("beds")],
        [wards()[3:], total(wards(), "Total")],
        [wards(), total(wards()[3:], "Total")],
        [wards()[3:], total(wards(), "Kokku")],
    ],
    ids=["one column and no mark", "more than the sum", "less than the sum", "no label and no exact sum"],
)
def test_a_doubtful_total_is_refused_until_the_user_says(read, parts):
    with pytest.raises(InputError, match=rf"line {len(parts[0]) + 2} \('{parts[1][0, 0]}'\).*`totals`"):
        read(parts, labels=["ward"])
    assert_frame_equal(read(parts, totals=True), parts[0])
    assert_frame_equal(read(parts, totals=False), pl.concat(parts))


def test_a_named_total_is_not_hidden_by_the_rows_below_it(read):
    mean = total(wards(), "Mean").with_columns(pl.col("beds") / 60, pl.col("falls") // 60)
    for above, below in [(wards(), mean), (wards()[:10], wards()[10:])]:
        parts = [above, total(above, "Total"), below]
        assert_frame_equal(read(parts, totals=True), pl.concat([above, below]))


def test_a_pooled_estimate_is_refused_until_the_user_says(read):
    parts = [wards(), wards(1).with_columns(ward=pl.lit("Overall"))]
    roles = {"falls": "estimate", "beds": "se"}
    with pytest.raises(InputError, match=r"line 62 \('Overall'\).*`totals`"):
        read(parts, roles)
    assert_frame_equal(read(parts, roles, totals=True), wards())
    assert len(read([wards(), wards(1).with_columns(ward=pl.lit("All Saints"))], roles)) == 61


@pytest.mark.parametrize("name", ["All Saints", "We lost the total in all the fuss"])
def test_a_word_in_a_name_does_not_make_a_total(read, name):
    table = pl.DataFrame({"no": [1, 2, 3], "ward": ["Ash", "Elm", name], "falls": [5, 9, 2]})
    assert_frame_equal(read([table], {}), table)


def test_a_label_with_no_role_is_not_quoted(read, caplog):
    read([wards(), total(wards(), "Ann Lee")])
    assert "line 62," in caplog.text and "Ann" not in caplog.text


def test_a_table_in_memory_keeps_its_rows():
    table = pl.concat(LAYOUTS["last"](wards(), "Total"))
    assert len(read_table(table, numbers=ROLES)) == 61
    assert len(read_table(table, ReadOptions(totals=True))) == 60


def frequencies(
    rng, n
):  # each class is about half of what remains, so the zeros are about the sum of the rest
    counts, units = np.unique(rng.geometric(0.5, 20 * n) - 1, return_counts=True)
    return {"falls": counts, "units": units}


ORDINARY = {
    "small counts": lambda rng, n: {"id": [f"u{i}" for i in range(n)], "falls": rng.poisson(1.5, n)},
    "exposures": lambda rng, n: wards(n, rng),
    "frequencies": frequencies,
    "doses": lambda rng, n: {"dose": np.resize([10, 20, 30], n), "falls": rng.poisson(4, n)},
    "estimates": lambda rng, n: {"x": rng.normal(size=n).round(1), "se": rng.uniform(0.1, 2, n).round(1)},
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_ordinary_tables_lose_no_row_and_are_not_refused(kind):
    rng = np.random.default_rng(0)
    for n in [3, 4, 5, 6, 8, 12, 30, 200] * 5:
        table = pl.LazyFrame(ORDINARY[kind](rng, n))
        for roles in ({}, ROLES | {"units": "frequency"}):
            assert totals.find_totals(table, Request.of(ReadOptions(), roles, ()), np.array, "row") == []
