"""Is the answer right? Error and coverage on tables drawn from known truths."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy import special
from support import parameter

import ebpipe
from benchmarks.truths import SCALES, TRUTHS, simulate
from ebpipe.analysis import rowwise

SHAPES = {
    "normal": ["auto", "normal", "ash", "npmle", "g_model"],
    "t": ["auto", "ash", "npmle"],
    "Poisson": ["auto", "gamma_poisson", "npmle", "g_model"],
    "binomial": ["auto", "beta_binomial", "npmle", "g_model"],
}
EVERY = [(likelihood, method) for likelihood, methods in SHAPES.items() for method in methods]
ROLES = ("count", "exposure", "successes", "trials", "estimate", "se", "df", "z")


def fit(table, method=None, **options):
    return ebpipe.fit(table, method, **{role: role for role in ROLES if role in table}, **options)


def column(result, name):
    return result.rows[name].to_numpy()


def covered(result, theta):
    return (column(result, "post_lower") <= theta) & (theta <= column(result, "post_upper"))


def error(result, theta, rows=slice(None)):
    return np.mean((column(result, "post_mean") - theta)[rows] ** 2)


def excess(result, theta, oracle):
    return error(result, oracle) / np.mean((oracle - theta) ** 2)


def drawn(likelihood, truth, n, seed=0):
    return simulate(likelihood, TRUTHS[truth], n, np.random.default_rng(seed))


@pytest.mark.parametrize("likelihood", SCALES)
@pytest.mark.parametrize("truth", ["mean falls with precision", "spread falls with precision"])
def test_the_default_follows_precision(likelihood, truth):
    table, theta, oracle = drawn(likelihood, truth, 1500)
    result = fit(table)
    least = np.argsort(-table["se"] if "se" in table else list(table.values())[1])[:300]
    assert result.fits.select("method", "status").row(0) == ("auto", "ok")
    assert excess(result, theta, oracle) < 0.05
    assert 0.92 < covered(result, theta).mean() < 0.98
    assert covered(result, theta)[least].mean() > 0.9


@pytest.mark.parametrize(
    ("likelihood", "truth"), [("normal", "sparse"), ("normal", "log-normal"), ("Poisson", "3% far out")]
)
def test_the_default_covers_the_top_where_a_conjugate_prior_is_a_misfit(likelihood, truth):
    table, theta, _ = drawn(likelihood, truth, 3000)
    result = fit(table)
    assert covered(result, theta)[np.argsort(-column(result, "post_mean"))[:150]].mean() > 0.88
    named = fit(table, SHAPES[likelihood][1])
    assert named.fits["status"].item() == "misfit"
    assert "auto" in named.diagnostics.filter(test="shape")["advice"].item()


@pytest.mark.parametrize(
    ("likelihood", "method"),
    [(kind, methods[1]) for kind, methods in SHAPES.items()] + [("normal", "npmle"), ("Poisson", "g_model")],
)
@pytest.mark.parametrize(("n", "tables"), [(15, 50), (100, 10), (6000, 1)])
def test_default_intervals_cover(likelihood, method, n, tables):
    found = [
        covered(fit(table, method), theta)
        for table, theta, _ in (drawn(likelihood, "normal", n, s) for s in range(tables))
    ]
    assert 0.92 < np.mean(found) < 0.98


@pytest.mark.parametrize(("likelihood", "method"), EVERY)
def test_every_shape_takes_covariates_a_trend_and_segments(likelihood, method):
    rng, n = np.random.default_rng(1), 900
    u, x, segment = rng.normal(size=n), rng.normal(size=n), rng.integers(0, 12, n)
    centre, unit, inverse = SCALES[likelihood]
    theta = inverse(
        centre + unit * (0.5 * u + 0.8 * x + rng.normal(0, 0.8, 12)[segment] + 0.6 * rng.normal(size=n))
    )
    size, se = np.ceil(30 * np.exp(u)), np.exp(-u / 2)
    table = {
        "normal": lambda: {"estimate": rng.normal(theta, se), "se": se},
        "t": lambda: {"estimate": theta + se * rng.standard_t(8, n), "se": se, "df": np.full(n, 8)},
        "Poisson": lambda: {"count": rng.poisson(theta * size / 2), "exposure": size / 2},
        "binomial": lambda: {"successes": rng.binomial(size.astype(int), theta), "trials": size},
    }[likelihood]() | {"x": x, "g": segment}
    result = fit(table, method, covariates="x", by="g", trend=True)
    assert error(result, theta) < 0.7 * error(fit(table, method, trend=False, intervals="none"), theta)
    assert 0.92 < covered(result, theta).mean() < 0.98
    slope, se = result.parameters.filter(name="coef:x").row(0)[2:]
    assert abs(slope - 0.8 * unit) < 3.5 * se < 0.25 * unit
    restored = pickle.loads(pickle.dumps(result.segment_fits[0]))
    assert restored.model.prior.mean == pytest.approx(result.segment_fits[0].parameters["prior_mean"].value)


@pytest.mark.parametrize("method", ["auto", "normal", "g_model"])
def test_an_odd_segment_neither_drags_nor_is_dragged(method):
    segment, hits, errors = np.repeat(np.arange(9), [100] * 8 + [10]), [], []
    for rng in map(np.random.default_rng, range(3)):
        tau, noise = rng.normal(0, 0.7, 810), rng.normal(size=810)
        near, far = (
            fit({"z": tau + noise + away * (segment == 8), "g": segment}, method, by="g") for away in (4, 50)
        )
        alone = fit({"z": (tau + noise)[:800], "g": segment[:800]}, method, by="g", intervals="none")
        hits.append(covered(near, tau + 4)[800:])
        errors.append([error(far, tau, slice(800)), error(alone, tau[:800])])
    assert np.mean(hits) >= 0.9
    assert np.divide(*np.mean(errors, axis=0)) < 1.05


@pytest.mark.parametrize("method", ["auto", "npmle"])
def test_a_large_segment_keeps_a_shape_of_its_own(method):
    rng = np.random.default_rng(2)
    theta, segment = (
        np.append(rng.choice([-3, 3], 600), rng.normal(0, 3, 1400)),
        np.repeat(np.arange(3), [600, 700, 700]),
    )
    z = rng.normal(theta)
    together, alone = fit({"z": z, "g": segment}, method, by="g"), fit({"z": z[:600]}, method)
    assert error(together, theta, slice(600)) < error(alone, theta[:600]) + 0.03
    assert together.fits["pooled_weight"][0] == 0


def test_segments_differ_in_their_share_of_nulls():
    rng, segment = np.random.default_rng(3), np.arange(3000) // 150
    theta = rng.normal(0, 4, 3000) * (rng.random(3000) < np.where(segment % 2, 0.6, 0.08))
    together, apart = (
        fit({"z": z, "g": segment}, "ash", by="g", pooling=how)
        for z in [rng.normal(theta)]
        for how in ("partial", "none")
    )
    pi0 = together.parameters.filter(name="pi0")["value"]
    assert pi0[::2].mean() > pi0[1::2].mean() + 0.4
    assert error(together, theta) < 1.03 * error(apart, theta)


@pytest.mark.parametrize("method", ["auto", "ash"])
def test_the_probabilities_in_a_row_are_of_one_posterior(method):
    rows = fit(drawn("normal", "sparse", 400)[0], method, threshold=0).rows
    assert (rows["lfdr"] + rows["prob_above"]).max() <= 1 + 1e-12
    wrong_sign = np.minimum(1 - rows["prob_above"], rows["prob_above"] + rows["lfdr"])
    np.testing.assert_allclose(rows["lfsr"], wrong_sign, atol=1e-9)
    assert rows.filter(pl.col("post_lower") > 0)["lfsr"].max() < 0.025


def test_the_top_total_is_unbiased_and_covers():
    found = []
    for rng in map(np.random.default_rng, range(40)):
        theta = rng.normal(0, 0.3, 200)
        z = rng.normal(theta)
        result, top = fit({"z": z}, "normal", top=20), np.argsort(-z)[:20]
        total, se = parameter(result, "top_total"), parameter(result, "top_total", "se")
        found.append([total, z[top].sum() * 0.09 / 1.09, abs(total - theta[top].sum()) < 1.96 * se])
    ours, oracle, coverage = np.mean(found, axis=0)
    assert ours == pytest.approx(oracle, rel=0.2)
    assert coverage >= 0.9


@pytest.mark.parametrize("method", ["auto", "normal"])
def test_a_large_total_keeps_the_error_that_its_rows_share(method):
    rng = np.random.default_rng(4)
    result = fit({"z": rng.normal(rng.normal(0, 0.3, 8000))}, method, top=800)
    apart = np.sqrt((result.rows.top_k(800, by="post_mean")["post_sd"] ** 2).sum())
    # The total is B Σ z, with Σ z near 1,460, and B known to √(2 / 8000) / 1.09.
    assert parameter(result, "top_total", "se") == pytest.approx(np.hypot(apart, 1460 * 0.0145), rel=0.25)


def test_effects_off_the_mode_are_a_misfit_for_ash():
    table, theta, oracle = drawn("normal", "off-centre", 1000)
    status, note = fit(table, "ash").fits.select("status", "note").row(0)
    assert status == "misfit"
    assert "mode" in note
    assert fit(table, "ash", mode="estimate").fits["status"].item() == "ok"
    assert excess(fit(table), theta, oracle) < 0.05


@pytest.mark.parametrize("method", SHAPES["normal"])
def test_placeholders_get_the_prior_and_move_nothing(method):
    x = np.random.default_rng(5).normal(0, 0.22, 60)
    real = fit({"estimate": x, "se": [0.1] * 60}, method)
    both = fit({"estimate": np.append(x, np.zeros(120)), "se": [0.1] * 60 + [1e6] * 120}, method)
    assert both.rows["post_sd"][-1] == pytest.approx(0.2, rel=0.3)
    np.testing.assert_allclose(both.rows.select("^post_.*$")[:60], real.rows.select("^post_.*$"), atol=0.005)
    assert both.fits["status"].item() == "ok"


def test_se_power_reports_the_prior_in_the_units_of_theta():
    rng = np.random.default_rng(6)
    se = rng.uniform(0.001, 0.005, 2000)
    theta = 2 * se * rng.normal(size=2000)
    result = fit({"estimate": rng.normal(theta, se), "se": se}, "ash", se_power=1)
    assert parameter(result, "prior_sd") == pytest.approx(theta.std(), rel=0.1)


@pytest.mark.parametrize("method", SHAPES["Poisson"])
def test_a_count_of_0_leaves_0_inside(method):
    rng = np.random.default_rng(7)
    theta, exposure = rng.gamma(3, 0.5, 1000) * (rng.random(1000) > 0.4), rng.uniform(1, 5, 1000)
    assert (
        covered(fit({"count": rng.poisson(theta * exposure), "exposure": exposure}, method), theta).mean()
        > 0.92
    )


@pytest.mark.parametrize("spread", [0.02, 0.3])
@pytest.mark.parametrize("sizes", [0, 0.3, 1])
@pytest.mark.parametrize("kind", ["Wald", "log rate"])
def test_an_se_that_was_computed_from_the_estimate_gets_no_trend(kind, sizes, spread):
    assert np.mean([leaking(kind, sizes, spread, np.random.default_rng(seed)) for seed in range(2)]) > 0.9


def leaking(kind, sizes, spread, rng):
    n, level = np.ceil(100 * rng.lognormal(0, sizes, 800)).astype(int) + 20, rng.normal(-1.5, spread, 800)
    if kind == "Wald":
        theta = special.expit(level)
        share = np.maximum(rng.binomial(n, theta), 1) / n
        table = {"estimate": share, "se": np.sqrt(share * (1 - share) / n)}
    else:
        theta, count = level, np.maximum(rng.poisson(n * np.exp(level)), 1)
        table = {"estimate": np.log(count / n), "se": count**-0.5}
    result = fit(table)
    assert "left out" in result.fits["note"].item()
    return covered(result, theta).mean()


def test_a_trend_that_a_named_method_leaves_out_is_a_misfit():
    table = drawn("binomial", "mean rises with precision", 1000)[0]
    assert "trend = true" in fit(table, "beta_binomial").diagnostics.filter(test="trend")["advice"].item()
    assert fit(table, "beta_binomial", trend=True).fits["status"].item() == "ok"


@pytest.mark.parametrize(("n", "tables", "allowed"), [(100, 100, 2), (300_000, 2, 0)])
def test_sound_fits_are_seldom_marked(n, tables, allowed):
    marked = 0
    for rng in map(np.random.default_rng, range(tables)):
        exposure = rng.lognormal(1, 1, n)
        table = {"count": rng.poisson(rng.gamma(2, 0.5, n) * exposure), "exposure": exposure}
        marked += fit(table, "gamma_poisson", intervals="none").fits["status"].item() == "misfit"
    assert marked <= allowed


def test_poor_coverage_of_a_later_period_is_a_misfit():
    rng = np.random.default_rng(9)
    theta = rng.gamma(4, 50, 300)
    steady, clustered = (
        {name: size * rng.poisson(theta / size) for name in ("count", "later")} for size in (1, 20)
    )
    assert fit(steady, "gamma_poisson", later_count="later").fits["status"].item() == "ok"
    result = fit(clustered, "gamma_poisson", later_count="later")
    assert result.fits["status"].item() == "misfit"
    assert result.diagnostics.filter(test="later coverage")["statistic"].item() < 0.6


@pytest.mark.parametrize("n", [100, 1500])
def test_another_seed_hardly_moves_a_mean(n):
    table = drawn("normal", "both, skewed", n)[0]
    one, other = fit(table), fit(table, seed=1)
    moved = np.abs(column(one, "post_mean") - column(other, "post_mean")) / column(one, "post_sd")
    assert 0 < np.quantile(moved, 0.95) < 0.03


@pytest.mark.parametrize(("likelihood", "method"), [("normal", "auto"), ("Poisson", "npmle"), ("t", "ash")])
def test_a_long_table_is_interpolated_closely(likelihood, method, monkeypatch):
    table = {
        role: np.tile(values, 20) for role, values in drawn(likelihood, "zero-inflated", 1500)[0].items()
    }
    size, rng = list(table)[1], np.random.default_rng(10)
    table[size] = table[size] * rng.uniform(0.9, 1.1, 30_000)
    result = fit(table, method, threshold=0.3)
    quick = result.rows
    monkeypatch.setattr(rowwise, "LONG", np.inf)
    direct = fit(table, method, threshold=0.3).rows
    assert not quick.equals(direct)
    for name in ("post_mean", "post_sd", "post_lower", "post_upper"):
        allowed = 1e-7 if name == "post_mean" and method != "auto" else 3e-3
        assert ((quick[name] - direct[name]).abs() <= allowed * direct["post_sd"] + 1e-9).all()
    np.testing.assert_allclose(quick["prob_above"], direct["prob_above"], rtol=5e-3, atol=1e-15)


def test_roles_that_do_not_go_together_are_refused():
    with pytest.raises(ebpipe.InputError, match="successes and trials"):
        ebpipe.auto(successes=[1, 2])
