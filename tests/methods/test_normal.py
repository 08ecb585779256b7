import numpy as np
import polars as pl
import pytest
from support import assert_r_agrees, parameter

import ebpipe
from ebpipe.core.errors import InputError
from ebpipe.methods.normal import normal


def fit(estimate, se):
    return ebpipe.fit(pl.DataFrame({"x": estimate, "se": se}), "normal", estimate="x", se="se")


def test_equal_standard_errors_have_a_closed_form():
    found = normal(z=np.sqrt(1.04) * np.array([-1, 1] * 50)).parameters
    assert found["prior_sd"] == pytest.approx((0.2, 1.04 * np.sqrt(2 / 100) / 0.4))
    assert found["prior_mean"] == pytest.approx((0, np.sqrt(1.04 / 100)))


def test_exact_and_useless_rows_are_set_aside():
    result = fit([5.0, -3, 0.5, 2, -1, 40], [0.0, 0, 1, 1, 1, np.inf])
    assert (result.rows["row_status"] == "ok").to_list() == [False, False, True, True, True, False]
    assert parameter(result, "prior_sd") == pytest.approx(np.sqrt(0.5))


def test_a_constant_column_is_a_boundary_with_an_interval():
    result = fit([3.0] * 9, [1.0] * 9)
    assert result.fits["status"][0] == "boundary"
    assert result.rows.select("post_mean", "credibility").row(0) == pytest.approx((3, 0))
    assert result.rows["post_sd"].min() > 0.3
    assert_r_agrees(result)


@pytest.mark.parametrize("scale", [1e-9, -1e9])
def test_results_rescale(scale):
    x, se = np.array([5, -3, 0.5, 2, -1]), np.array([1, 2, 0.5, 1, 3])
    plain, scaled = fit(x, se), fit(x * scale, se * abs(scale))
    assert (scaled.rows["post_mean"] / scale).to_list() == pytest.approx(plain.rows["post_mean"].to_list())
    assert (scaled.rows["post_sd"] / abs(scale)).to_list() == pytest.approx(plain.rows["post_sd"].to_list())
    assert "metafor::rma" in assert_r_agrees(scaled).filter(status="pass")["reference"]


@pytest.mark.parametrize("precise", [2, 12])
def test_the_higher_of_two_peaks_is_found(precise):
    x, se = np.array([0] * precise + [-4, 4] * 3), np.array([0.001] * precise + [1] * 6)
    variance = np.append(0, np.geomspace(1e-8, 100, 5000))[:, None] + se**2
    by_grid = -0.5 * (x**2 / variance + np.log(2 * np.pi * variance)).sum(axis=1)
    assert normal(x, se).log_likelihood == pytest.approx(by_grid.max(), abs=1e-4)


def test_a_far_outlier_in_a_long_table():
    x = np.random.default_rng(1).normal(size=20_000)
    x[1] = 1e9
    assert normal(z=x).parameters["prior_sd"].value == pytest.approx(np.sqrt(x.var() - 1))


def test_bad_input_is_refused():
    with pytest.raises(InputError, match="estimate and se, or z"):
        normal([1, 2])
    with pytest.raises(InputError, match="orders of magnitude"):
        normal([1, 1e99], 1)
