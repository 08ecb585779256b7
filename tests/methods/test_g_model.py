import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import assert_r_agrees, parameter, r_eval, r_table

import ebpipe
from ebpipe.core.fitting.splines import natural_spline
from ebpipe.core.likelihoods import likelihood_of
from ebpipe.core.mixture import update
from ebpipe.core.priors import spline
from ebpipe.methods.g_model import g_model

PERCENTS = (np.arange(1, 100) / 100).tolist()


def simulate(kind, n, rng):
    if kind == "normal":
        theta, se = rng.normal(size=n), rng.uniform(0.5, 2, n)
        return theta, {"estimate": rng.normal(theta, se), "se": se}
    if kind == "poisson":
        theta, exposure = rng.gamma(3, size=n), rng.uniform(0.5, 2, n)
        return theta, {"count": rng.poisson(theta * exposure), "exposure": exposure}
    theta, trials = rng.beta(4, 40_000, n), rng.integers(1000, 100_000, n)
    return theta, {"successes": rng.binomial(trials, theta), "trials": trials}


def post_mean(roles, **options):
    return update(g_model(**roles, **options).model.prior, likelihood_of(roles)).mean


def lymph_nodes(**options):
    table = r_table("deconvolveR::surg")
    result = ebpipe.fit(table, "g_model", successes="s", trials="n", grid=PERCENTS, **options)
    assert_r_agrees(result)
    return result, result.segment_fits[0].curves["prior"]


def test_lymph_nodes_with_a_spline():
    result, prior = lymph_nodes()
    assert parameter(result, "objective") == pytest.approx(1984.460, abs=5e-4)
    assert [prior["g"][0], prior["g_se"][0]] == pytest.approx([0.1232578, 0.0087033], abs=5e-7)
    assert [prior["cdf"][19], prior["cdf_se"][19]] == pytest.approx([0.5910638, 0.0182757], abs=5e-7)


def test_lymph_nodes_with_a_polynomial():
    result, prior = lymph_nodes(basis="polynomial", degree=4, penalty=0)
    assert [prior["cdf"][19], prior["g"][79:].sum()] == pytest.approx([0.5912, 0.0594], abs=5e-5)
    assert result.fits["log_likelihood"].item() == pytest.approx(-1959.67, abs=5e-3)


def test_shakespeare():
    table = r_table("data.frame(x = 1:100, y = deconvolveR::bardWordCount)")
    grid = np.exp(np.linspace(-4, 4.5, 341)).tolist()
    result = ebpipe.fit(table, "g_model", count="x", frequency="y", grid=grid, penalty=2, zero_truncated=True)
    curves = result.segment_fits[0].curves
    first = [curves["prior"][name][0] for name in ("g", "g_se", "g_bias", "g_corrected")]
    assert first == pytest.approx([0.00177802, 0.00015101, 0.00014207, 0.01842631], rel=5e-5)
    assert parameter(result, "S") == pytest.approx(0.0055350, abs=1e-7)
    once = table["y"].sum() * curves["prior"]["g"] @ (grid / np.expm1(grid))
    assert curves["frequencies"]["fitted"][0] == pytest.approx(once)
    assert_r_agrees(result)


def test_an_atom_matches_deconvolver_on_fine_bins():
    rng = np.random.default_rng(1)
    z, grid = rng.normal(rng.normal(0, 2, 2000) * (rng.random(2000) < 0.2)), np.linspace(-6, 6, 49)
    code = 'deconvolveR::deconv(tau = grid, X = z, family = "Normal", deltaAt = 0, n = 400)$stats[, "g"]'
    fit = g_model(z=z, grid=grid.tolist(), atom=0)
    assert fit.curves["prior"]["g"] == pytest.approx(r_eval(code, grid=grid, z=z), abs=0.005)
    assert g_model(z=z, atom=0).parameters["atom_mass"].value == pytest.approx(0.8, abs=0.08)


def test_the_spline_is_rs_inside_and_outside_its_knots():
    x, at = np.exp(np.arange(12) / 3), np.array([-5, 1, 3.3, 20, 90])
    spline = natural_spline(x, 4)
    assert spline(at).T.ravel() == pytest.approx(r_eval("c(predict(splines::ns(x, 4), at))", x=x, at=at))
    assert spline(at, 1) == pytest.approx((spline(at + 1e-5) - spline(at - 1e-5)) / 2e-5, abs=1e-8)


def test_a_basis_of_ones_own_recovers_the_mixing_weight():
    fit = g_model(z=[-50, 50], frequency=[30, 10], grid=[-50, 50], basis=[[0], [1]], penalty=0)
    assert fit.curves["prior"]["g"] == pytest.approx([0.75, 0.25])
    assert fit.curves["prior"]["g_se"] == pytest.approx(np.sqrt(0.75 * 0.25 / 40))


def test_no_count_is_dropped_unless_asked():
    counts = {"count": [3, 5, 7, 60, 70], "frequency": [40] * 5}
    assert g_model(**counts).parameters["prior_mean"].value == pytest.approx(29, abs=0.5)
    assert g_model(**counts, max_count=40).parameters["prior_mean"].value == pytest.approx(5, abs=0.2)


def test_an_outlier_and_very_unequal_errors_cost_no_accuracy():
    rng = np.random.default_rng(2)
    theta, se = np.append(rng.normal(size=2000), 1e6), np.append(10 ** rng.uniform(-2, 2, 2000), 1)
    x = rng.normal(theta, se)
    means = post_mean({"estimate": x, "se": se})
    assert np.mean((means - x / (1 + se**2))[:-1] ** 2) < 0.01
    assert means[-1] == pytest.approx(1e6, abs=2)


@pytest.mark.parametrize("scale", [1e-9, -1, 1e9])
def test_rescaled_shuffled_rows_equal_the_frequency_table(scale):
    rng = np.random.default_rng(3)
    x, units = rng.standard_t(2, 40) * 2, rng.integers(0, 5, 40)
    rows = rng.permutation(np.repeat(np.arange(40), units))
    expected = post_mean({"z": x}, frequency=units)[rows]
    assert post_mean({"estimate": x[rows] * scale, "se": abs(scale)}) / scale == pytest.approx(
        expected, abs=1e-5
    )


def test_rows_in_blocks_give_the_exact_likelihood(monkeypatch):
    roles = simulate("normal", 12_000, np.random.default_rng(4))[1]
    monkeypatch.setattr(spline, "KEPT_CELLS", 0)
    fit = g_model(**roles)
    prior = fit.curves["prior"]
    density = prior["g"] @ stats.norm.pdf(roles["estimate"], prior["theta"][:, None], roles["se"])
    assert fit.log_likelihood == pytest.approx(np.log(density).sum(), rel=1e-12)


@pytest.mark.parametrize("spread", [0, 1, 10])
def test_segments_do_about_as_well_as_the_better_of_pooled_and_separate(spread):
    rng = np.random.default_rng(5)
    segment = np.repeat(np.arange(40), np.geomspace(3, 300, 40).astype(int))
    theta = rng.normal(rng.normal(0, spread, 40)[segment], 0.8)
    table = pl.DataFrame({"z": rng.normal(theta), "segment": segment})
    leaning, *others = (
        np.mean((ebpipe.fit(table, "g_model", z="z", **how).rows["post_mean"].to_numpy() - theta) ** 2)
        for how in ({"by": "segment"}, {}, {"by": "segment", "pooling": "none"})
    )
    assert leaning < 1.05 * min(others)


def test_a_segment_with_no_trials_gets_the_pooled_prior():
    table = pl.DataFrame({"s": [1, 5, 2, 8, 0], "n": [9, 9, 9, 9, 0], "shop": list("aabbc")})
    result = ebpipe.fit(table, "g_model", successes="s", trials="n", by="shop")
    assert result.fits.filter(segment="c")["pooled_weight"].item() == 1
    assert_r_agrees(result)


@pytest.mark.parametrize(
    ("roles", "options"),
    [
        (simulate("poisson", 200, np.random.default_rng(6))[1], {}),
        (simulate("normal", 200, np.random.default_rng(7))[1], {"atom": 0, "grid": 60}),
        ({"z": [2.0]}, {}),
        ({"count": [0] * 12}, {"atom": 0, "grid": np.linspace(0, 1, 21).tolist()}),
        ({"count": [0, 1, 1, 4, 9]}, {"grid": [1, 4, 8], "basis": [[1, 0], [0, 1], [0, 0]], "max_count": 8}),
    ],
)
def test_r_agrees(roles, options):
    assert_r_agrees(ebpipe.fit(pl.DataFrame(roles), "g_model", **{role: role for role in roles}, **options))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"z": [1, 2], "grid": 10**9}, "grid must be from"),
        ({"z": [1, 2], "grid": [2, 1]}, "increasing"),
        ({"z": [1, 2], "grid": [1, 2]}, "distinct points"),
        ({"z": [1, 2], "basis": [[1], [2]]}, "needs `grid`"),
        ({"z": [1, 2], "grid": [1, 2, 3], "basis": [[1], [2]]}, "2 rows for 3"),
        ({"z": [1, 2], "zero_truncated": True}, "for counts"),
        ({"z": [1, 2], "penalty": -1}, "penalty"),
        ({"z": np.arange(0, 1e5, 5)}, "cannot tell them apart"),
        ({"z": [0, 1, 2, 1e140]}, "lost in the rounding"),
        ({"count": [0, 2], "zero_truncated": True}, "some count is 0"),
        ({"successes": [1], "trials": [2], "grid": [0, 1], "basis": [[0], [1]]}, "grid misses the data"),
        ({"successes": [1], "trials": [2], "atom": 2}, r"\[0, 1\]"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ebpipe.InputError, match=message):
        g_model(**arguments)
