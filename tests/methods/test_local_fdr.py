import numpy as np
import polars as pl
import pytest
from scipy import stats

import ebpipe
from ebpipe.core.errors import InputError
from ebpipe.methods.local_fdr import local_fdr
from ebpipe.methods.p_adjust import adjust_tests
from tests.support import assert_r_agrees, r_eval

NULLS = ("theoretical", "maximum_likelihood", "central_matching")


def normal_quantiles(n):
    return stats.norm.ppf((np.arange(n) + 0.5) / n)


def mixture(n, seed=0):
    return np.random.default_rng(seed).normal(np.where(np.arange(n) % 20, 0, 4))


def null_of(fit):
    return [fit.parameters[name].value for name in ("null_mean", "null_sd", "pi0")]


@pytest.fixture(scope="module")
def prostate():
    return r_eval("""
        data(singh2002, package = "sda", envir = environment())
        groups <- lapply(c("cancer", "healthy"), function(group) singh2002$x[singh2002$y == group, ])
        squares <- colSums(scale(groups[[1]], scale = FALSE)^2) + colSums(scale(groups[[2]], scale = FALSE)^2)
        t <- (colMeans(groups[[1]]) - colMeans(groups[[2]])) / sqrt(squares / 100 * (1 / 52 + 1 / 50))
        unname(qnorm(pt(t, 100)))
    """)


def test_prostate_published_values(prostate):
    def found(**options):
        return adjust_tests(z=prostate, **options).parameters["discoveries"].value

    assert null_of(local_fdr(prostate)) == pytest.approx([0.0035, 1.0858, 0.9974], abs=5e-5)
    assert found(fdr=0.1, alternative="greater") == 27
    assert found(adjust="bonferroni", alternative="greater") == 4
    assert found(fdr=0.1) == 59
    columns = local_fdr(prostate).columns
    np.testing.assert_array_equal(columns["discovery"], columns["lfdr"] <= 0.2)


@pytest.mark.parametrize("nulltype", [0, 1, 2])
def test_prostate_matches_locfdr(prostate, nulltype):
    r = r_eval(
        """fit <- locfdr::locfdr(z, nulltype = k, plot = 0)
        list(fdr = fit$fdr, null = fit$fp0[2 * k + 1, ], se = fit$fp0[2 * k + 2, 3], power = fit$Efdr)""",
        z=prostate,
        k=nulltype,
    )
    fit = local_fdr(prostate, null=NULLS[nulltype])
    capped = max(r["null"][2] - 1, 0)  # locfdr lets pi0 exceed 1
    assert null_of(fit) == pytest.approx(r["null"] - [0, 0, capped], abs=2e-5)
    assert fit.parameters["pi0"].se == pytest.approx(r["se"][0], rel=0.03)
    np.testing.assert_allclose(fit.columns["lfdr"], r["fdr"], atol=1e-4 + capped)
    power = r["power"][3 if nulltype == 0 else 0]
    assert fit.parameters["expected_fdr"].value == pytest.approx(power, abs=1e-4 + capped)


def test_two_peaks_identify_no_empirical_null():
    u = normal_quantiles(500)
    fit = local_fdr(np.concatenate([u - 2, u + 2]))
    assert fit.status == "not_identified"
    assert "empirical null is not identified" in fit.note
    assert fit.parameters["pi0"].value <= 1


@pytest.mark.parametrize("outlier", [6, 10, -1e100])
def test_an_outlier_is_found_and_moves_nothing(outlier):
    fit = local_fdr(np.append(normal_quantiles(1000), outlier))
    assert null_of(fit) == pytest.approx([0, 1, 1], abs=0.005)
    assert fit.columns["lfdr"][-1] < 1e-4
    assert np.flatnonzero(fit.columns["discovery"]).tolist() == [1000]


def test_rates_are_near_the_truth():
    z = mixture(200_000)
    fit = local_fdr(z)
    null, signal = 0.95 * stats.norm.pdf(z), 0.05 * stats.norm.pdf(z, 4)
    assert np.abs(fit.columns["lfdr"] - null / (null + signal))[z > 2].mean() < 0.01
    chosen = np.flatnonzero((fit.columns["tail_fdr"] <= 0.1) & (z > 0))
    assert np.mean(chosen % 20 > 0) == pytest.approx(0.1, abs=0.015)
    assert fit.parameters["power"].value == pytest.approx(fit.columns["discovery"][::20].mean(), abs=0.05)


@pytest.mark.parametrize("scale", [1e-9, -1, 1e9])
def test_an_empirical_null_ignores_scale_sign_and_order(scale):
    z = mixture(3000)
    moved = local_fdr(scale * z[::-1])
    assert moved.status == "ok"
    np.testing.assert_allclose(moved.columns["lfdr"][::-1], local_fdr(z).columns["lfdr"], atol=1e-6)


def test_pure_noise_seldom_gives_a_discovery():
    noise = np.random.default_rng(1).normal(size=(400, 1000))
    assert np.mean([local_fdr(z).columns["discovery"].any() for z in noise]) < 0.2 + 2 * np.sqrt(
        0.2 * 0.8 / 400
    )


def test_one_side_finds_nothing_on_the_other():
    z = np.append(mixture(3000), -20)
    assert local_fdr(z, alternative="greater").columns["lfdr"][-1] == 1
    assert np.flatnonzero(local_fdr(z, alternative="less").columns["discovery"]).tolist() == [3000]


def test_two_sided_p_values_give_a_symmetric_null_and_stay_finite():
    fit = local_fdr(p=np.append(2 * stats.norm.sf(np.abs(mixture(5000))), [0, 1, 1e-20]))
    assert null_of(fit) == pytest.approx([0, 1, 0.95], abs=0.04)
    assert all(np.isfinite(column).all() for column in fit.columns.values())
    assert fit.columns["z"][-1] == pytest.approx(9.336045)
    assert fit.columns["discovery"][-3:].tolist() == [True, False, True]


def test_says_when_the_tests_are_filtered_or_heaped():
    assert "looks filtered" in local_fdr(p=np.arange(1, 51) / 1000).note
    assert "heaped" in local_fdr(mixture(3000).round()).note


@pytest.mark.parametrize(
    ("z", "options", "message"),
    [
        ([1.0, 2.0], {}, "at least 50"),
        (np.ones(100), {}, "same value"),
        (mixture(100), {"bins": 10**9}, "bins"),
        (mixture(100), {"spline_df": 1}, "spline_df"),
    ],
)
def test_refuses(z, options, message):
    with pytest.raises(InputError, match=message):
        local_fdr(z, **options)


@pytest.mark.parametrize("null", NULLS)
def test_r_agrees(null):
    table = pl.DataFrame({"z": np.append(mixture(4000), 50)})
    assert_r_agrees(ebpipe.fit(table, "local_fdr", z="z", null=null))
    tails = table.select(p=2 * stats.norm.sf(np.abs(table["z"].to_numpy())))
    assert_r_agrees(ebpipe.fit(tails, "local_fdr", p="p", null=null))
