import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import ebpipe
from ebpipe.analysis.backtest import SCHEMA, backtest
from ebpipe.core.likelihoods import Binomial, Normal, Poisson

N = 3000
COUNTS = {"count": "x", "exposure": "years"}
SHARES = {"successes": "wins", "trials": "games"}
EFFECTS = {"estimate": "y", "se": "se"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    rate, share, effect = rng.gamma(3, 1, N), rng.beta(8, 16, N), rng.normal(0, 1.5, N)
    years, games, se = rng.uniform(0.5, 2, N), rng.integers(5, 60, N), rng.uniform(0.7, 2, N)
    columns = {"years": years, "games": games, "se": se, "df": np.full(N, 30), "group": rng.integers(0, 3, N)}
    for suffix in ("", "_later"):
        drawn = {"x": rng.poisson(rate * years), "k": rng.poisson(rate), "wins": rng.binomial(games, share)}
        drawn |= {"y": rng.normal(effect, se), "z": rng.normal(effect)}
        columns |= {name + suffix: values for name, values in drawn.items()}
    return pl.DataFrame(columns)


def scores(table, method, **arguments):
    """The rows for the method, the raw values and the pooled mean."""
    frame = backtest(ebpipe.fit(table, method, **arguments))
    assert frame.schema == SCHEMA
    assert frame["estimator"].to_list() == ["method", "raw", "pooled_mean"]
    return frame.to_dicts()


@pytest.mark.parametrize(
    ("data", "theta"),
    [
        (Poisson.of(np.random.default_rng(0).poisson(6, 50_000), 2), 3),
        (Binomial.of(np.random.default_rng(0).binomial(10, 0.3, 50_000), 10), 0.3),
        (Binomial.of(np.random.default_rng(0).binomial(10**10, 0.3, 50_000), 10**10), 0.3),
        (Normal.of(np.random.default_rng(0).normal(1, 2, 50_000), 2), 1),
    ],
)
def test_the_parts_are_unbiased_and_uncorrelated(data, theta):
    kept, held_out = data.split(0.75, np.random.default_rng(1))
    assert [kept.raw.mean(), held_out.raw.mean()] == pytest.approx([theta, theta], rel=0.05)
    assert abs(np.corrcoef(kept.raw, held_out.raw)[0, 1]) < 0.02


@pytest.mark.parametrize(
    ("method", "arguments", "design"),
    [
        ("gamma_poisson", COUNTS | {"covariates": "group"}, "binomial thinning"),
        ("hierarchical", COUNTS, "binomial thinning"),
        ("beta_binomial", SHARES | {"by": "group"}, "binomial thinning"),
        ("beta_binomial", SHARES | {"later_successes": "wins_later"}, "later period"),
        ("g_model", {"count": "k"}, "binomial thinning"),
        ("npmle", SHARES, "binomial thinning"),
        ("normal", {"z": "z"}, "added noise"),
        ("ash", EFFECTS | {"df": "df"}, "added noise"),
        ("ash", EFFECTS | {"later_estimate": "y_later", "by": "group"}, "later period"),
    ],
)
def test_a_right_model_wins_and_covers(table, method, arguments, design):
    ours, raw, pooled = scores(table, method, level=0.9, **arguments)
    assert (ours["design"], ours["n"]) == (design, N)
    assert ours["error"] < min(raw["error"], pooled["error"])
    assert ours["log_likelihood"] > max(raw["log_likelihood"], pooled["log_likelihood"])
    assert ours["coverage"] == pytest.approx(0.9, abs=0.025)
    assert pooled["coverage"] < ours["coverage"]


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("robbins", {"count": "k"}),
        ("robbins", {"count": "k", "later_count": "k_later"}),
        ("james_stein", {"z": "z", "by": "group"}),
        ("james_stein", {"z": "z", "later_estimate": "z_later"}),
        ("james_stein", SHARES),
        ("tweedie", {"z": "z"}),
        ("tweedie", {"count": "k"}),
    ],
)
def test_methods_with_no_prior(table, method, arguments):
    ours, raw, pooled = scores(table, method, **arguments)
    assert ours["error"] < min(raw["error"], pooled["error"])


def test_a_later_period_by_hand(table):
    arguments = COUNTS | {"later_count": "x_later", "later_exposure": "years", "intervals": "plugin"}
    ours, raw, pooled = scores(table, "gamma_poisson", **arguments)
    rows = ebpipe.fit(table, "gamma_poisson", **arguments).rows
    x, later, years, mean, sd = rows.select("x", "x_later", "years", "post_mean", "post_sd").to_numpy().T
    for row, estimate in ((ours, mean), (raw, x / years), (pooled, x.sum() / years.sum())):
        assert row["error"] == pytest.approx(np.average((estimate - later / years) ** 2, weights=years))
    shape, rate = (mean / sd) ** 2, mean / sd**2
    expected = stats.nbinom.logpmf(later, shape, rate / (rate + years)).mean()
    assert ours["log_likelihood"] == pytest.approx(expected)


def test_unusable_later_cells_are_left_out_and_counted(table):
    cells = pl.Series("x_later", ["n/a", None, "-1", "0.5", *map(str, table["x_later"][4:])])
    ours, *_ = scores(table.with_columns(cells), "gamma_poisson", **COUNTS, later_count="x_later")
    assert ours["n"] == N - 4
    assert "usable later value: 4." in ours["note"]
    ours, *_ = scores(table.with_columns(x_later=-1), "gamma_poisson", **COUNTS, later_count="x_later")
    assert ours["design"] == "binomial thinning"
    assert "No row has a usable later value" in ours["note"]


def test_it_shows_when_shrinkage_does_not_help(table):
    unrelated = table.with_columns(pl.col("y_later").reverse())
    ours, _, pooled = scores(unrelated, "normal", **EFFECTS, later_estimate="y_later")
    assert ours["error"] > pooled["error"]
    assert ours["coverage"] < 0.9

    # A prior that is sure and wrong.
    ours, raw, _ = scores(table, "bayes", z="z", prior={"mean": 4.5, "sd": 0.3})
    assert ours["error"] > raw["error"]
    assert ours["log_likelihood"] < raw["log_likelihood"]


def test_counts_with_the_zeros_missing(table):
    ours, raw, pooled = scores(table.filter(pl.col("k") > 0), "g_model", count="k", zero_truncated=True)
    assert ours["error"] < min(raw["error"], pooled["error"])
    assert ours["coverage"] == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("copies", [1, 20])
def test_row_order_changes_nothing_and_the_seed_does(table, copies):
    table = pl.concat([table] * copies)
    first = backtest(ebpipe.fit(table, "normal", **EFFECTS, by="group"))
    assert first["n"][0] == min(len(table), 10_000)
    assert_frame_equal(first, backtest(ebpipe.fit(table.reverse(), "normal", **EFFECTS, by="group")))
    assert first["error"][0] != scores(table, "normal", **EFFECTS, by="group", seed=1)[0]["error"]


def test_a_frequency_table_equals_its_rows(table):
    grouped = ebpipe.fit(table.group_by("k").len(), "gamma_poisson", count="k", frequency="len")
    assert_frame_equal(backtest(grouped), backtest(ebpipe.fit(table, "gamma_poisson", count="k")))


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_rescaling(table, factor):
    plain, *_ = scores(table, "normal", **EFFECTS)
    scaled, *_ = scores(table.with_columns(pl.col("y", "se") * factor), "normal", **EFFECTS)
    assert scaled["error"] / factor**2 == pytest.approx(plain["error"])
    assert scaled["log_likelihood"] + np.log(factor) == pytest.approx(plain["log_likelihood"])


def test_many_segments_are_sampled_whole(table):
    ours, *_ = scores(table.with_columns(shop=pl.int_range(N) // 5), "gamma_poisson", **COUNTS, by="shop")
    assert ours["n"] == 2000


@pytest.mark.parametrize("counts", [[3], [0, 9], [0] * 8, [2] * 8])
def test_tiny_and_constant_tables(counts):
    assert all(
        np.isfinite(row["error"]) for row in scores(pl.DataFrame({"k": counts}), "gamma_poisson", count="k")
    )


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("p_adjust", {"z": "z"}),
        ("local_fdr", {"z": "z"}),
        ("species", {"count": "games"}),
        ("beta_binomial", {"successes": "won", "trials": "one"}),
    ],
)
def test_nothing_to_test(table, method, arguments):
    frame = backtest(ebpipe.fit(table.with_columns(one=1, won=pl.col("k") % 2), method, **arguments))
    assert frame.is_empty()
    assert frame.schema == SCHEMA
