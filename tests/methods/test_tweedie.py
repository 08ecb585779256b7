import numpy as np
import polars as pl
import pytest
from scipy import special, stats
from support import assert_r_agrees

import ebpipe
from ebpipe.methods.tweedie import tweedie

QUANTILES = special.ndtri(np.arange(0.5, 1000) / 1000)


def sparse(n):
    rng = np.random.default_rng(1)
    theta = rng.normal(0, 3, n) * (rng.random(n) < 0.1)
    return theta, rng.normal(theta)


def test_a_normal_prior_gives_linear_shrinkage():
    columns = tweedie(5 + 2 * QUANTILES).columns
    assert columns["post_mean"] == pytest.approx(5 + 1.5 * QUANTILES, abs=0.02)
    assert columns["post_sd"] == pytest.approx(np.sqrt(0.75), abs=0.005)


def test_a_sparse_prior_gives_nearly_the_bayes_rule():
    theta, z = sparse(20_000)
    wide = 0.1 * stats.norm.pdf(z, scale=np.sqrt(10))
    bayes = 0.9 * z * wide / (wide + 0.9 * stats.norm.pdf(z))
    columns = tweedie(z).columns
    error = np.mean((columns["post_mean"] - theta) ** 2)
    assert error < 1.05 * np.mean((bayes - theta) ** 2)
    # Smoothing flattens the peak of nulls, which errs toward too large a variance.
    assert error < np.mean(columns["post_sd"] ** 2) < 1.3 * error


def test_counts_from_a_gamma_prior():
    x = np.arange(60)
    units = np.rint(1e7 * stats.nbinom.pmf(x, 3, 0.5))
    columns = tweedie(count=x, exposure=2, frequency=units).columns
    assert columns["post_mean"][:15] == pytest.approx((x[:15] + 3) / 4, rel=0.01)
    assert columns["post_sd"][:15] == pytest.approx(np.sqrt(x[:15] + 3) / 4, rel=0.03)


@pytest.mark.parametrize("outlier", [10, 1e6])
def test_an_outlier_keeps_its_value_and_moves_nothing_else(outlier):
    fit = tweedie(np.append(QUANTILES, outlier))
    assert fit.columns["post_mean"] == pytest.approx([*tweedie(QUANTILES).columns["post_mean"], outlier])
    assert fit.columns["post_sd"][-1] == 1
    assert "far from the rest" in fit.note


@pytest.mark.parametrize("n", [12, 100, 5000])
def test_heavy_tails_stay_sane(n):
    rng = np.random.default_rng(n)
    z = np.sort(rng.normal(rng.standard_cauchy(n)))
    columns = tweedie(z).columns
    assert np.diff(columns["post_mean"]).min() > -1e-9
    assert np.abs(columns["post_mean"] - z).max() < 4
    assert columns["post_sd"].min() > 0


@pytest.mark.parametrize("scale", [1e-9, -1, 1e9])
def test_a_rescaled_frequency_table_equals_its_rows(scale):
    z = sparse(3000)[1].round(1)
    values, row, units = np.unique(z, return_inverse=True, return_counts=True)
    table = tweedie(estimate=values * scale, se=abs(scale), frequency=units).columns
    assert table["post_mean"][row] / scale == pytest.approx(tweedie(z).columns["post_mean"], abs=1e-6)


def test_the_density_integrates_to_one():
    curve = tweedie(estimate=20 * QUANTILES, se=10).curves["shrinkage"]
    assert np.trapezoid(curve["density"], curve["x"]) == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("z", [[1.0], [1.0, 2.0], [3.0] * 50])
def test_too_little_to_fit_leaves_the_rows_as_they_are(z):
    fit = tweedie(z)
    assert (fit.status, fit.columns["post_mean"].tolist()) == ("not_identified", z)


def test_unequal_noise_is_refused():
    with pytest.raises(ebpipe.InputError, match="Use normal"):
        tweedie(estimate=[1, 2], se=[1, 2])
    with pytest.raises(ebpipe.InputError, match="Use gamma_poisson"):
        tweedie(count=[1, 2], exposure=[1, 2])


def test_r_agrees():
    z = np.concatenate([sparse(3000)[1], 50 + QUANTILES, [1e4]])
    table = pl.DataFrame({"x": 3 * z, "se": 3.0})
    assert_r_agrees(ebpipe.fit(table, "tweedie", estimate="x", se="se"))
    claims = pl.DataFrame({"x": range(8), "y": [7840, 1317, 239, 42, 14, 4, 4, 1]})
    assert_r_agrees(ebpipe.fit(claims, "tweedie", count="x", frequency="y", degree=2))
