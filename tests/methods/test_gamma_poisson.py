import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from support import assert_r_agrees, parameter

import ebpipe
from ebpipe.core.errors import InputError
from ebpipe.methods.gamma_poisson import gamma_poisson

DRIVERS = [7840, 1317, 239, 42, 14, 4, 4, 1]


def fit(by=None, covariates=None, **columns):
    roles = {name: name for name in columns if name not in (by, covariates)}
    options = {name: [column] for name, column in {"by": by, "covariates": covariates}.items() if column}
    return ebpipe.fit(pl.DataFrame(columns), "gamma_poisson", **roles, **options)


def test_insurance_claims():
    result = fit(count=range(8), frequency=DRIVERS)
    assert parameter(result, "shape") == pytest.approx(0.701512, abs=1e-6)
    assert parameter(result, "rate") == pytest.approx(3.272686, abs=1e-6)
    assert result.fits["log_likelihood"][0] == pytest.approx(-5348.040, abs=1e-3)
    means = [0.16419, 0.39823, 0.63228, 0.86632, 1.10037, 1.33441, 1.56845, 1.80250]
    assert result.rows["post_mean"].to_list() == pytest.approx(means, abs=1e-5)
    assert result.rows["credibility"].to_list() == pytest.approx([1 / 4.272686] * 8)
    curve = result.segment_fits[0].curves["frequencies"]
    assert curve["observed"].tolist() == DRIVERS
    assert curve["fitted"][0] == pytest.approx(9461 * (3.272686 / 4.272686) ** 0.701512)
    assert "MASS::glm.nb" in assert_r_agrees(result)["reference"]


def test_counts_no_more_variable_than_poisson_are_a_boundary():
    result = fit(count=[1, 2, 2, 2, 3, 2, 1, 3])
    assert result.fits["status"][0] == "boundary"
    assert result.fits["log_likelihood"][0] == pytest.approx(-11.265753, abs=1e-6)
    assert result.rows["post_mean"].to_list() == pytest.approx([2] * 8)
    assert (result.rows["post_upper"] - result.rows["post_lower"]).min() > 1
    assert_r_agrees(result)


def test_all_zeros():
    result = fit(count=[0] * 8)
    assert result.fits.select("status", "log_likelihood").row(0) == ("boundary", 0)
    assert result.rows["post_mean"].max() == 0 < result.rows["post_upper"].min()
    assert_r_agrees(result)
    assert fit(count=[0] * 4, s=[1, 1, 2, 2], by="s").fits["pooled_weight"].to_list() == [1, 1]


def test_one_huge_count():
    found = gamma_poisson([0] * 18 + [1, 500])
    assert found.parameters["shape"].value == pytest.approx(0.0139798, abs=1e-7)
    assert found.log_likelihood == pytest.approx(-17.034249, abs=1e-6)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_exposure_rescales(scale):
    count, exposure = [0, 9, 2, 30, 0], np.array([1, 2, 3, 4, 0])
    plain, scaled = fit(count=count, exposure=exposure), fit(count=count, exposure=exposure * scale)
    for name in ("post_mean", "post_upper"):
        assert (scaled.rows[name] * scale).to_list() == pytest.approx(plain.rows[name].to_list())
    assert scaled.rows["predicted_count"].to_list() == pytest.approx(plain.rows["predicted_count"].to_list())
    assert_r_agrees(scaled)


def test_a_category_with_no_events_keeps_a_usable_interval():
    result = fit(count=[0, 0, 0, 1, 7, 3, 12, 0], x=[1, 1, 1, 0, 0, 0, 0, 0], covariates="x")
    assert "no finite estimate" in result.fits["note"][0]
    assert result.rows["post_mean"][0] < 1e-6
    assert 0.3 < result.rows["post_upper"][0] < 4
    assert_r_agrees(result)


def test_huge_counts_fit_up_to_the_limit():
    shapes = [gamma_poisson(np.array([1, 2, 4, 10]) * size).parameters["shape"].value for size in (1e6, 1e11)]
    assert shapes[1] == pytest.approx(shapes[0], rel=0.01)
    with pytest.raises(InputError, match="rounding swamps"):
        gamma_poisson([1e15, 2e15])


def test_no_exposure_is_refused():
    with pytest.raises(InputError, match="nothing to learn"):
        gamma_poisson([0, 0], [0, 0])


def test_a_small_fit_does_not_load_numba():
    code = """
import sys
import ebpipe
ebpipe.fit({"x": [0, 1, 9, 4], "g": [1, 1, 2, 2]}, "gamma_poisson", count="x", by="g").rows
sys.exit("numba" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
