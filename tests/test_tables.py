"""Roles, row status and segments."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ebpipe

COUNTS = np.random.default_rng(0).negative_binomial(2, 0.4, 60).tolist()


def fit(columns, method="gamma_poisson", **arguments):
    return ebpipe.fit(pl.DataFrame(columns), method, **({"count": "x"} | arguments))


def test_each_bad_row_stays_with_its_reason():
    result = fit({"x": ["-1", "2.5", "many", "NA", "12.0", *map(str, COUNTS)]})
    assert result.rows["row_status"][:5].to_list() == [
        "count is negative",
        "count is not a whole number",
        "count is not a number",
        "count is missing",
        "ok",
    ]
    assert result.rows["post_mean"].null_count() == 4
    assert_frame_equal(result.parameters, fit({"x": [12, *COUNTS]}).parameters)


def test_over_a_tenth_of_impossible_rows_fails_with_examples():
    fit({"x": [-7, *COUNTS[:9]]})
    with pytest.raises(ValueError, match=r"(?s)2 of 10 rows.*count is negative.*x = -7"):
        fit({"x": [-7, -7, *COUNTS[:8]]})


def test_exact_and_uninformative_rows_are_set_aside():
    table = {"b": [5.0, -3, 0.5, 2, -1, 9], "s": [0.0, 0, 1, 1, 1, np.inf]}
    result = fit(table, "normal", count=None, estimate="b", se="s")
    assert result.rows["post_mean"].is_null().to_list() == [True, True, False, False, False, True]
    assert result.fits["n"].item() == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": "clams"}, "Did you mean 'claims'"),
        ({"count": "claims", "levl": 0.9}, "Did you mean 'level'"),
        ({"count": "claims", "level": 95}, "between 0 and 1"),
        ({"count": "claims", "intervals": "wide"}, "Option intervals cannot be 'wide'"),
        ({"count": [1, 2]}, "a column's name"),
        ({"z": "claims"}, "needs columns for: count, optionally exposure"),
        ({"count": "claims", "method": "gama_poisson"}, "Did you mean 'gamma_poisson'"),
        ({"count": "claims", "method": "robbins", "covariates": "claims"}, "does not take covariates"),
        ({"count": "claims", "method": "npmle", "grid": {"from": 1}}, "Write grid as"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ebpipe.InputError, match=message):
        fit({"claims": COUNTS}, **arguments)


@pytest.mark.parametrize("name", ["select", 'a "b"', "é x", "x.*", "len"])
def test_any_column_name_will_do(name):
    rows = fit({name: COUNTS, "other": 1}, count=name).rows
    assert_frame_equal(rows[:, 2:], fit({"x": COUNTS}).rows[:, 1:])


def test_no_input_column_is_overwritten():
    rows = fit({"x": COUNTS, "Post_Mean": 7, "input_Post_Mean": 8, "row_status": "mine"}).rows
    assert rows.row(0)[1:4] == (7, 8, "mine")
    assert len({name.casefold() for name in rows.columns}) == rows.width


def test_pandas_arrow_and_paths_give_the_same(tmp_path):
    frame = pl.DataFrame({"x": COUNTS})
    frame.write_csv(tmp_path / "x.csv")
    for table in (pd.DataFrame({"x": COUNTS}), frame.to_arrow(), tmp_path / "x.csv"):
        assert_frame_equal(ebpipe.fit(table, "gamma_poisson", count=" X ").rows, fit(frame).rows)


def test_segments_keep_distinct_labels():
    result = fit({"x": COUNTS, "a": ["p / q", "p", None] * 20, "b": ["r", "q / r", "NA"] * 20}, by=["a", "b"])
    assert result.fits["segment"].to_list() == [r"p / q \/ r", r"p \/ q / r", "(missing) / NA"]


def test_one_bad_segment_does_not_stop_the_rest():
    result = fit({"x": COUNTS, "e": [1, 1, 2, 1] * 15, "g": ["a", "b"] * 30}, "robbins", exposure="e", by="g")
    assert result.fits["status"].to_list() == ["failed", "ok"]
    assert result.rows["row_status"][0].startswith("no fit: robbins needs the same")


def test_independent_segments_equal_separate_fits():
    together = fit({"x": COUNTS, "g": ["a", "b"] * 30}, by="g", pooling="none").rows
    assert_frame_equal(together.filter(g="b").drop("g"), fit({"x": COUNTS[1::2]}).rows)


def test_sightings_equal_counts_by_species():
    counts = [x for x in COUNTS if x]
    words = [f"word {i}" for i, x in enumerate(counts) for _ in range(x)]
    by_sighting = fit({"word": words}, "species", count=None, species="word")
    assert_frame_equal(by_sighting.rows, fit({"x": counts}, "species").rows)


def test_a_conjugate_fit_loads_nothing_heavy():
    script = """
import sys, ebpipe
ebpipe.fit({"x": [0, 1, 5, 9]}, "gamma_poisson", count="x").rows
print(sorted({"numba", "prefect", "duckdb", "rpy2", "matplotlib", "pandas"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_labels_in_a_scored_file_are_read_as_the_fit_read_them(tmp_path, caplog):
    result = fit(
        {"x": COUNTS[:30] + [x + 20 for x in COUNTS[30:]], "v": ["1.1"] * 30 + ["1.10"] * 30}, by="v"
    )
    (tmp_path / "new.csv").write_text("x,v\n20,1.10\n20,2.0\n")
    assert_frame_equal(
        result.score(tmp_path / "new.csv"), result.score({"x": [20, 20], "v": ["1.10", "2.0"]})
    )
    assert "never saw: ['2.0']" in caplog.text


def test_scoring_counts_frequencies():
    table = {"z": [0.1, 1, 2, 3, 5], "f": [100, 50, 10, 3, 1]}
    result = ebpipe.fit(table, "ash", z="z", frequency="f", intervals="plugin")
    assert_frame_equal(result.score(table), result.rows)


def test_covariates_that_only_look_like_numbers_or_categories():
    table = pd.DataFrame(
        {"x": COUNTS, "k": pd.Categorical([1, 2, 10] * 20), "share": [f"{i}%" for i in range(60)]}
    )
    assert "coef:k=2" in ebpipe.fit(table, "gamma_poisson", count="x", covariates="k").parameters["name"]
    with pytest.raises(ebpipe.InputError, match="Take the signs off"):
        ebpipe.fit(table, "gamma_poisson", count="x", covariates="share")


def test_a_masked_value_is_missing():
    assert np.isnan(ebpipe.p_adjust(np.ma.array([0.01, 0.5], mask=[0, 1]))[1])
    with pytest.raises(ebpipe.InputError, match="count is missing"):
        ebpipe.gamma_poisson(np.ma.array([1, 999, 2], mask=[0, 1, 0]))


@pytest.mark.parametrize("method", ["beta_binomial", "npmle", "g_model"])
def test_one_trial_a_row_identifies_the_mean_alone(method):
    result = ebpipe.fit({"s": [0, 1, 0, 0, 1] * 9, "n": [1] * 45}, method, successes="s", trials="n")
    assert result.fits["status"].item() == "not_identified"
    assert result.rows["post_mean"].is_between(0.1, 0.9).all()


def test_segments_that_cannot_be_pooled_are_fitted_alone():
    table = {"x": [x + 1 for x in COUNTS], "e": [1] * 30 + [2] * 30}
    result = fit(table, "g_model", exposure="e", by="e", zero_truncated=True)
    assert result.rows["post_mean"].is_not_null().all()
    assert result.fits["note"].str.starts_with("Fitted alone").any()


@pytest.mark.parametrize("title", ["Claims report,2020\n", "Name,Bob\nDate,today\n\n"])
def test_a_title_as_wide_as_the_header(tmp_path, title):
    (tmp_path / "x.csv").write_text(f"{title}id,x\na,0\nb,4\nc,9\n")
    assert ebpipe.fit(tmp_path / "x.csv", "gamma_poisson", count="x").rows["id"].to_list() == ["a", "b", "c"]


def test_an_unnamed_row_of_totals_is_refused(tmp_path):
    (tmp_path / "x.csv").write_text("id,x,e\na,1,2\nb,4,3\n,5,5\n")
    with pytest.raises(ebpipe.InputError, match="may be totals"):
        ebpipe.fit(tmp_path / "x.csv", "gamma_poisson", count="x")


@pytest.mark.parametrize("method", ["species", "gamma_poisson"])
def test_zeros_do_not_dilute_the_share_of_bad_rows(method):
    cover = [0.0] * 900 + [0.5, 2.25, 7.5] * 10 + [1.0]
    with pytest.raises(ebpipe.InputError, match=r"(?s)30 of the 31 rows whose count is not 0.*whole number"):
        fit({"x": cover}, method)
    assert fit({"x": [0.0] * 900 + [1, 2, 1, 1, 0.5]}, method).observations.set_aside == {
        "count is not a whole number": 1
    }


@pytest.mark.parametrize("size", [50.0, 5e1, np.float32(50), np.int32(50), np.array(50.0), Decimal(50)])
@pytest.mark.parametrize("method", ["npmle", "g_model"])
def test_a_whole_number_is_one_whatever_its_type(method, size):
    wanted = fit({"x": COUNTS}, method, grid=50, top=5)
    assert_frame_equal(fit({"x": COUNTS}, method, grid=size, top=5.0, seed=0.0).rows, wanted.rows)
    assert getattr(ebpipe, method)(count=COUNTS, grid=size).log_likelihood == pytest.approx(
        wanted.fits["log_likelihood"].item()
    )


@pytest.mark.parametrize(
    "grid", [[100], [50, 100, 150], [0.01, 0.02], {"from": 20, "to": 90, "size": 1e1}, 50.5]
)
@pytest.mark.parametrize("method", ["npmle", "g_model"])
def test_a_grid_that_misses_the_data_is_refused(method, grid):
    with pytest.raises(ebpipe.InputError, match="grid"):
        fit({"x": COUNTS}, method, grid=grid)


def test_a_grid_must_reach_the_mean_of_rare_events_and_the_large_effects():
    with pytest.raises(ebpipe.InputError, match="grid misses the data"):
        ebpipe.npmle(count=[0, 1], frequency=[900, 100], grid=[1, 2, 3])
    with pytest.raises(ebpipe.InputError, match="grid misses the data"):
        ebpipe.ash(z=np.linspace(-20, 20, 50), grid=[0.01, 0.1])
