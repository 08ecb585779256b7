import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import assert_r_agrees, parameter, r_eval

import ebpipe
from ebpipe.methods.hierarchical import hierarchical, unit_draws

FLAT = {"shape": {"uniform": [0, 10]}, "rate": {"uniform": [0, 10]}}


def fit(count, exposure=1.0, **options):
    table = pl.DataFrame({"y": count, "e": exposure})
    return ebpipe.fit(table, "hierarchical", count="y", exposure="e", **options)


def test_a_rate_for_each_day_recovers_the_truth():
    result = fit(r_eval("set.seed(1); rpois(5000, rgamma(5000, 5, 1))"), hyperprior=FLAT)
    for name, mean, sd in [("shape", 4.990, 0.213), ("rate", 0.996, 0.043)]:  # Stan's, from 357 draws
        assert parameter(result, name) == pytest.approx(mean, abs=3 * sd / 357**0.5)
        assert parameter(result, name, "se") == pytest.approx(sd, rel=0.1)
    assert_r_agrees(result)


def test_one_shared_rate_gives_the_exact_values():
    result = fit([25250], 5000.0, hyperprior=FLAT)
    assert result.rows.select("post_mean", "post_sd").row(0) == pytest.approx((5.0498, 0.0318), abs=5e-5)
    found = [parameter(result, name, column) for name in ("shape", "rate") for column in ("value", "se")]
    assert found == pytest.approx([6.667, 2.357, 1.518, 0.720], abs=5e-4)
    assert "cannot identify" in result.fits["note"].item()


@pytest.mark.parametrize(
    ("count", "exposure", "hyperprior"),
    [
        ([0] * 8, 1.0, None),
        ([0] * 18 + [1, 500], 1e-9, None),
        ([0, 1, 5], [0, 1, 2], {"shape": {"gamma": [1, 1]}, "rate": {"gamma": [0.1, 1]}}),
        ([0, 1], [1, 2], {"mean": {"uniform": [0, 5]}}),
        (np.arange(40) % 7, np.linspace(1, 2, 40), None),
    ],
    ids=["zeros", "outlier", "gamma", "mean", "many exposures"],
)
def test_r_agrees(count, exposure, hyperprior):
    assert_r_agrees(fit(count, exposure, hyperprior=hyperprior))


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_default_hyperprior_has_no_scale(factor):
    count, exposure = [0, 3, 9, 1], np.array([1, 2, 3, 0.5])
    one, other = hierarchical(count, exposure), hierarchical(count, exposure * factor)
    assert other.parameters["shape"] == pytest.approx(one.parameters["shape"])
    rows = [fit(count, e).rows.select("^post_.*$").to_numpy() for e in (exposure, exposure * factor)]
    np.testing.assert_allclose(rows[1] * factor, rows[0], rtol=1e-6)


def test_draws_follow_the_posterior_and_count_no_unit_twice():
    count = [0, 2, 14]
    result = hierarchical(count, hyperprior=FLAT, draws=200_000)
    summary = result.curves["summary"]
    for row, name in enumerate(["shape", "rate"]):
        assert abs(summary["mean"][row] - result.parameters[name].value) < 4 * summary["se_mean"][row]
        assert summary["sd"][row] == pytest.approx(result.parameters[name].se, rel=0.02)
        assert summary["Rhat"][row] == pytest.approx(1, abs=1e-3)

    theta, rows = unit_draws(result, count), fit(count, hyperprior=FLAT, loss="absolute", threshold=7).rows
    np.testing.assert_allclose(rows["post_mean"], theta.mean(axis=0), rtol=0.01)
    np.testing.assert_allclose(rows["action"], np.median(theta, axis=0), rtol=0.02)
    np.testing.assert_allclose(rows["prob_above"], (theta > 7).mean(axis=0), atol=0.005)


def test_a_row_with_frequency_0_is_a_new_unit():
    table = {"y": [0, 2, 14, 6], "units": [1, 1, 1, 0]}
    new = ebpipe.fit(table, "hierarchical", count="y", frequency="units", hyperprior=FLAT).rows["post_mean"][
        3
    ]
    assert new == pytest.approx(fit(table["y"], hyperprior=FLAT).rows["post_mean"][3], rel=1e-3)


def test_intervals_cover_with_15_units():
    rng = np.random.default_rng(1)
    covered = []
    for _ in range(40):
        theta, exposure = rng.gamma(4, 0.5, 15), rng.integers(1, 4, 15)
        columns = {
            column.name: column.to_numpy() for column in fit(rng.poisson(theta * exposure), exposure).rows
        }
        covered += [(columns["post_lower"] < theta) & (theta < columns["post_upper"])]
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.parametrize("spread", [0, 1.5])
def test_segments_lean_on_each_other_as_far_as_they_are_alike(spread):
    group = np.arange(12).repeat(6)
    choices = [{"by": "group"}, {"by": "group", "pooling": "none"}, {}]
    errors = []
    for rng in map(np.random.default_rng, range(1, 5)):
        theta = rng.gamma(8, 0.4, 72) * rng.lognormal(0, spread, 12)[group]
        table = pl.DataFrame({"y": rng.poisson(theta), "group": group})
        results = [ebpipe.fit(table, "hierarchical", count="y", **choice) for choice in choices]
        errors.append([np.mean((r.rows["post_mean"].to_numpy() - theta) ** 2 / theta) for r in results])
    leaning, *others = np.mean(errors, axis=0)
    assert leaning < 1.05 * min(others)
    assert (results[0].fits["pooled_weight"].mean() > 0.5) == (spread == 0)


def test_surface_is_the_posterior_density():
    result = hierarchical([1, 4, 9], hyperprior=FLAT)
    shape, rate, density = result.curves["hyper_posterior"].values()
    likelihood = stats.nbinom.pmf(np.array([[1], [4], [9]]), shape, rate / (rate + 1)).prod(axis=0)
    np.testing.assert_allclose(density, likelihood / 100 / np.exp(result.log_likelihood))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hyperprior": {"shap": {"gamma": [1, 1]}}}, "Did you mean 'shape'"),
        ({"hyperprior": {"shape": {"uniform": [3, 1]}}}, "low < high"),
        ({"hyperprior": FLAT | {"mean": {"gamma": [1, 1]}}}, "not to both"),
        ({"draws": 10**9}, "draws must lie"),
        ({"exposure": 0}, "any exposure"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ebpipe.InputError, match=message):
        hierarchical([0, 0], **options)
