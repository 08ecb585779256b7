import numpy as np
import polars as pl
import pytest
from scipy import stats

import ebpipe
from ebpipe.core.errors import InputError
from ebpipe.core.families import Normals
from ebpipe.core.likelihoods import Normal
from ebpipe.core.mixture import Mixture, log_marginal, update
from ebpipe.methods.ash import ash
from ebpipe.methods.hooks import Scored, sign_columns
from tests.support import assert_r_agrees, parameter, r_eval

SHAPES = ["normal", "uniform", "half_uniform", "point_normal", "point_laplace"]
SCALED = ["post_mean", "post_sd", "post_lower", "post_upper"]
RATES = ["lfdr", "lfsr", "q_value", "s_value"]


def effects(n, seed=0):
    rng = np.random.default_rng(seed)
    theta, se = np.where(rng.random(n) < 0.7, 0, 3 * rng.standard_t(4, n)), rng.uniform(0.5, 2, n)
    return pl.DataFrame({"x": rng.normal(theta, se), "se": se})


def fit(table, **options):
    table = pl.DataFrame(table, strict=False)
    roles = {role: role for role in ("df", "frequency", "by") if role in table.columns}
    return ebpipe.fit(table, "ash", estimate="x", se="se", **roles, **options)


TABLES = {
    "sparse": effects(200),
    "t": effects(100).with_columns(df=5),
    "t, unequal df": effects(60).with_columns(df=pl.Series([1.0, 2.0, 7.0, 1e9] * 15)),
    "frequencies": effects(40).with_columns(frequency=pl.Series([0, 1, 5, 900] * 10)),
    "tiny": effects(50) * 1e-9,
    "outlier": pl.concat([effects(50), pl.DataFrame({"x": 1e6, "se": 1.0})]),
    "unequal errors": effects(80).with_columns(se=pl.Series(np.logspace(-2, 2, 80))),
    "null": {"x": np.linspace(-1, 1, 30), "se": 1.0},
    "one row": {"x": [9.0], "se": 1.0},
    "constant": {"x": [3.0] * 20, "se": 1.0},
}


@pytest.mark.parametrize(
    ("table", "components"),
    [(t, c) for t in TABLES for c in SHAPES if not ("df" in TABLES[t] and c.startswith("point"))],
)
def test_r_agrees(table, components):
    assert_r_agrees(fit(TABLES[table], components=components))


@pytest.mark.parametrize(
    "options",
    [
        {"mode": 1.5, "se_power": 0.5, "components": "uniform"},
        {"mode": "estimate", "components": "point_laplace", "null_weight": 4},
        {"se_power": 1, "null_weight": 1, "mode": "estimate"},
        {"grid": [0, 3, 1, 9]},
        {"grid": 5, "components": "half_uniform"},
    ],
)
def test_r_agrees_on_options(options):
    assert_r_agrees(fit(effects(100), **options))


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, "mixcompdist = 'normal'"),
        ({"components": "half_uniform"}, "mixcompdist = 'halfuniform'"),
        ({"se_power": 1}, "mixcompdist = 'normal', alpha = 1"),
        ({"mode": "estimate"}, "mixcompdist = 'normal', mode = 'estimate'"),
    ],
)
def test_defaults_give_what_ashr_gives(options, arguments):
    table = effects(300)
    code = f"a <- ashr::ash(x, se, {arguments}); c(a$result, loglik = a$loglik)"
    r = r_eval(code, x=table["x"].to_numpy(), se=table["se"].to_numpy())
    result = fit(table, intervals="plugin", **options)
    assert result.fits["log_likelihood"][0] == pytest.approx(r["loglik"][0], abs=0.01)
    for ours, theirs in {"post_mean": "PosteriorMean", "post_sd": "PosteriorSD", "s_value": "svalue"}.items():
        np.testing.assert_allclose(result.rows[ours], r[theirs], atol=5e-3)


def test_lfsr_keeps_its_digits_in_both_tails():
    prior, data = Mixture.of(Normals, mean=0, sd=2), Normal.of([-12, 12], 1)
    np.testing.assert_allclose(
        sign_columns(Scored(data, prior, update(prior, data), np.zeros((1, 1))))["lfsr"],
        3.55738e-27,
        rtol=1e-5,
    )


@pytest.mark.parametrize("components", SHAPES)
@pytest.mark.parametrize("factor", [1e-9, -1e9])
def test_results_follow_the_sign_and_scale_of_the_data_in_any_order(components, factor):
    table = effects(60)
    changed = table.reverse().with_columns(pl.col("x") * factor, pl.col("se") * abs(factor))
    before, after = fit(table, components=components).rows, fit(changed, components=components).rows.reverse()
    mean, sd, *ends = after.select(SCALED).to_numpy().T / factor
    np.testing.assert_allclose(
        [mean, abs(sd), *np.sort(ends, axis=0)], before.select(SCALED).to_numpy().T, atol=1e-5
    )
    np.testing.assert_allclose(after.select(RATES), before.select(RATES), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"mode": "estimate"}, {"components": "point_normal"}])
def test_a_frequency_table_equals_its_rows(options):
    table, repeats = effects(60), np.tile([1, 3, 100], 20)
    index = np.repeat(np.arange(60), repeats)
    short, long = fit(table.with_columns(frequency=repeats), **options), fit(table[index], **options)
    np.testing.assert_allclose(
        short.rows[index].select(SCALED + RATES), long.rows.select(SCALED + RATES), atol=1e-5
    )


def test_exact_and_empty_rows_are_set_aside():
    result = fit({"x": [5, -3, 0.5, 2, -1, 7.0], "se": [0, 0, 1, 1, 1, np.inf]})
    assert (result.rows["row_status"] == "ok").to_list() == [False, False, True, True, True, False]
    assert result.fits["log_likelihood"][0] == pytest.approx(ash([0.5, 2, -1], 1).log_likelihood)


def test_equal_rows_get_equal_q_values_and_an_empty_row_none():
    rows = fit({"x": [2.0, 2.0, 2.0, 5.0, None], "se": 1.0}).rows
    assert rows["q_value"][:3].to_list() == [pytest.approx(rows["lfdr"].mean())] * 3
    assert rows["q_value"][:3].n_unique() == rows["s_value"][:3].n_unique() == 1
    assert rows["q_value"][3] == rows["lfdr"][3]
    assert rows["q_value"][4] is None


@pytest.mark.parametrize(
    ("components", "slab"), [("point_normal", stats.norm(1, 3)), ("point_laplace", stats.laplace(1, 3))]
)
def test_one_slab_recovers_its_parameters(components, slab):
    rng = np.random.default_rng(2)
    x = rng.normal(np.where(rng.random(10_000) < 0.6, 1, slab.rvs(10_000, random_state=rng)))
    result = ebpipe.fit(pl.DataFrame({"z": x}), "ash", z="z", components=components, mode="estimate")
    found = [parameter(result, name) for name in ("pi0", "mode", "slab_scale")]
    assert found == pytest.approx([0.6, 1, 3], rel=0.05)


@pytest.mark.parametrize("sizes", [[2], [0, 0.7, 2, 6]])
def test_leaning_segments_match_the_better_of_pooled_and_separate(sizes):
    rng = np.random.default_rng(3)
    by = np.repeat(np.arange(48), np.repeat([10, 30, 100], 16))
    theta = np.resize(sizes, 48)[by] * rng.normal(size=len(by)) * (rng.random(len(by)) < 0.5)
    table = pl.DataFrame({"x": rng.normal(theta), "se": 1.0, "by": by})
    results = fit(table), fit(table.drop("by")), fit(table, pooling="none")
    leaning, *others = (np.mean((result.rows["post_mean"].to_numpy() - theta) ** 2) for result in results)
    assert leaning <= 1.05 * min(others)
    assert results[0].fits["pooled_weight"].is_between(0, 1).all()


@pytest.mark.parametrize("components", SHAPES)
def test_each_segment_reports_its_own_likelihood(components):
    table = effects(200).with_columns(by=pl.int_range(200) // 100)
    table = table.with_columns(pl.col("x") * (1 + 9 * pl.col("by")))
    result = fit(table, components=components, se_power=0.5)
    for segment, part in zip(result.segment_fits, table.partition_by("by"), strict=True):
        data = Normal.of(part["x"], part["se"])
        assert segment.log_likelihood == pytest.approx(log_marginal(segment.model.for_rows(data), data).sum())
    assert result.rows["post_sd"].is_finite().all()
    small, large = result.parameters.filter(name="prior_sd")["value"]
    assert large > 3 * small


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"components": "cauchy"}, "components must be one of"),
        ({"components": "point_normal", "df": 4}, "needs normal errors"),
        ({"components": "point_normal", "grid": 4}, "takes no grid"),
        ({"null_weight": 0.5}, "null_weight"),
        ({"mode": np.nan}, "mode must be"),
        ({"mode": "guess"}, "mode must be"),
        ({"se_power": 2}, "se_power"),
        ({"grid": 10**9}, "from 1 to 1,000"),
        ({"grid": [-1, 1]}, "not negative"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        ash([1, 2, 3], 1, **options)
