import numpy as np
import polars as pl
import pytest
from support import assert_r_agrees, parameter, r_table

import ebpipe


def fit(successes, trials, s=None):
    table = pl.DataFrame({"x": successes, "n": trials, "s": s})
    return ebpipe.fit(table, "beta_binomial", successes="x", trials="n", **({} if s is None else {"by": "s"}))


def test_lymph_nodes():
    result = ebpipe.fit(r_table("deconvolveR::surg"), "beta_binomial", successes="s", trials="n")
    assert parameter(result, "alpha") == pytest.approx(0.317887, abs=1e-6)
    assert parameter(result, "beta") == pytest.approx(0.995417, abs=1e-6)
    assert result.fits["log_likelihood"][0] == pytest.approx(-1951.1688, abs=1e-4)
    curve = result.segment_fits[0].curves["frequencies"]
    assert curve["observed"].sum() == 844
    assert curve["fitted"].sum() == pytest.approx(844, abs=0.5)
    assert "VGAM::vglm" in assert_r_agrees(result).filter(status="pass")["reference"]


def test_counts_no_more_variable_than_binomial_are_a_boundary():
    result = fit([9, 10, 11, 10, 10], [100] * 5)
    assert result.fits["status"][0] == "boundary"
    assert result.fits["log_likelihood"][0] == pytest.approx(-10.236230, abs=1e-6)
    assert result.rows["predicted_count"].to_list() == pytest.approx([10] * 5)
    assert (result.rows["post_upper"] - result.rows["post_lower"]).min() > 0.03
    assert_r_agrees(result)


def test_a_row_with_no_trials_gets_the_prior():
    result = fit([0, 2, 9, 0, 5], [0, 10, 10, 9, 8])
    assert result.rows["post_mean"][0] == pytest.approx(parameter(result, "prior_mean"))
    assert result.rows["credibility"][0] == 0
    assert parameter(result, "alpha") == pytest.approx(parameter(fit([2, 9, 0, 5], [10, 10, 9, 8]), "alpha"))
    assert_r_agrees(result)


def test_single_trials_do_not_identify_the_strength():
    result = fit([0, 1, 1, 0, 0], [1] * 5)
    assert result.fits["status"][0] == "not_identified"
    assert result.rows["post_mean"].to_list() == pytest.approx([0.4] * 5)
    assert (result.rows["post_upper"] - result.rows["post_lower"]).min() > 0.5
    assert_r_agrees(result)


def test_single_trials_still_tell_segments_apart():
    result = fit([1] * 10 + [0] * 100 + [1] * 90, [1] * 200, np.repeat([1, 2], 100))
    assert set(result.fits["status"]) == {"not_identified"}
    assert result.rows["post_mean"].gather([0, 199]).to_list() == pytest.approx([0.1, 0.9], abs=0.02)
    assert (result.rows["post_upper"] - result.rows["post_lower"]).min() > 0.3


@pytest.mark.parametrize("successes", [[0, 0, 0], [4, 5, 3], [0, 5, 0]])
def test_rows_that_are_all_or_nothing_keep_their_values(successes):
    result = fit(successes, [4, 5, 3])
    assert result.fits["status"][0] == "boundary"
    assert result.rows["predicted_count"].to_list() == pytest.approx(successes)
    assert (result.rows["post_upper"] - result.rows["post_lower"]).min() > 0.05
    assert_r_agrees(result)


def test_an_all_or_nothing_prior_scores_a_mixed_row():
    scored = fit([0, 5, 0], [4, 5, 3]).score(pl.DataFrame({"x": [1], "n": [4]}))
    assert scored["post_mean"][0] == pytest.approx(0.25)


def test_rare_events_in_billions_of_trials_match_the_poisson_fit():
    counts, trials = [3, 40, 11, 0, 25], [10**9] * 5
    poisson = ebpipe.fit(pl.DataFrame({"x": counts}), "gamma_poisson", count="x")
    result = fit(counts, trials)
    assert parameter(result, "alpha") == pytest.approx(parameter(poisson, "shape"), rel=1e-5)
    assert_r_agrees(result)
