import numpy as np
import polars as pl
import pytest
from support import assert_r_agrees

import ebpipe
from ebpipe.methods.robbins import robbins

DRIVERS = [7840, 1317, 239, 42, 14, 4, 4, 1]


def test_insurance_claims():
    table = pl.DataFrame({"claims": range(8), "drivers": DRIVERS})
    result = ebpipe.fit(table, "robbins", count="claims", frequency="drivers")
    assert result.rows["post_mean"][:7].to_list() == pytest.approx(
        [0.16798, 0.36295, 0.52720, 1.33333, 1.42857, 6, 1.75], abs=5e-6
    )
    assert result.rows["post_mean"][7] is None
    assert result.rows["post_mean_monotone"][5:].to_list() == pytest.approx([3.875] * 3)
    assert_r_agrees(result)


def test_before_a_gap_and_at_the_largest_count_there_is_a_reason_and_no_estimate():
    columns = robbins([0, 0, 1, 5, 6]).columns
    assert np.isnan(columns["post_mean"]).tolist() == [False, False, True, False, True]
    assert set(columns["row_status"][[2, 4]]) == {"no estimate: no unit has the next count"}


def test_unequal_exposure_is_refused_naming_the_methods_that_take_it():
    with pytest.raises(ebpipe.InputError, match="gamma_poisson, hierarchical, g_model or npmle"):
        robbins([0, 1], [1, 2])


def test_one_row_is_not_identified():
    assert robbins([3]).status == "not_identified"


def test_standard_error_matches_the_spread_over_samples():
    rng = np.random.default_rng(1)
    tables = rng.multinomial(sum(DRIVERS), np.divide(DRIVERS, sum(DRIVERS)), 500)
    spread = np.std([robbins(range(8), frequency=y).columns["post_mean"][:3] for y in tables], axis=0)
    assert robbins(range(8), frequency=DRIVERS).columns["post_mean_se"][:3] == pytest.approx(spread, rel=0.1)


def test_shuffled_rows_with_exposure_equal_the_frequency_table():
    counts = np.random.default_rng(2).permutation(np.repeat(range(8), DRIVERS))
    by_count = robbins(range(8), frequency=DRIVERS).columns["post_mean"]
    np.testing.assert_allclose(robbins(counts, 4).columns["post_mean"], by_count[counts] / 4)


def test_r_agrees_with_gaps_exposure_and_empty_rows():
    table = pl.DataFrame({"x": [0, 1, 2, 3, 7, 8, 1], "years": 2.5, "y": [9, 8, 0, 2, 3, 1, 4]})
    assert_r_agrees(ebpipe.fit(table, "robbins", count="x", exposure="years", frequency="y"))
