"""What the gamma, beta and normal methods share: the optimiser, covariates, intervals and segments."""

import numpy as np
import polars as pl
import pytest
from scipy import special
from support import assert_r_agrees

import ebpipe
from ebpipe.catalog import METHODS
from ebpipe.core.errors import InputError
from ebpipe.core.likelihoods import likelihood_of
from ebpipe.core.mixture import log_marginal

pytestmark = pytest.mark.parametrize("method", ["gamma_poisson", "beta_binomial", "normal"])


def draw(method, rng, n, level=0.0, spread=1.0):
    """True values and their observations. At a spread of 1, rows are shrunk about half way."""
    if method == "normal":
        theta, se = rng.normal(level, spread, n), rng.uniform(0.5, 1.5, n)
        return theta, {"estimate": rng.normal(theta, se), "se": se}
    if method == "gamma_poisson":
        shape, exposure = 4 / spread**2, rng.uniform(1, 7, n)
        theta = rng.gamma(shape, np.exp(level) / shape, n)
        return theta, {"count": rng.poisson(theta * exposure), "exposure": exposure}
    mean, strength, trials = special.expit(level - 1), 15 / spread**2, rng.integers(3, 31, n)
    theta = rng.beta(mean * strength, (1 - mean) * strength, n)
    return theta, {"successes": rng.binomial(trials, theta), "trials": trials}


def fit_table(method, roles, extra=None, **options):
    return ebpipe.fit(
        pl.DataFrame(roles | (extra or {})), method, **{role: role for role in roles}, **options
    )


def numbers(fit):
    return [*np.ravel(list(fit.parameters.values())), fit.log_likelihood]


@pytest.mark.parametrize("n", [40, 3000])
def test_row_order_and_frequencies_change_nothing(method, n):
    rng = np.random.default_rng(1)
    roles, frequency = draw(method, rng, n)[1], rng.integers(0, 4, n)
    rows = rng.permutation(np.repeat(np.arange(n), frequency))
    estimator = METHODS[method].estimator
    expanded = estimator(**{role: values[rows] for role, values in roles.items()})
    assert numbers(estimator(**roles, frequency=frequency)) == pytest.approx(numbers(expanded), rel=1e-7)


def test_a_long_table_reports_the_likelihood_of_its_prior(method):
    roles = draw(method, np.random.default_rng(2), 120_000)[1]
    fit = METHODS[method].estimator(**roles)
    assert fit.log_likelihood == pytest.approx(
        log_marginal(fit.model.prior, likelihood_of(roles)).sum(), abs=1e-6
    )


def test_intervals_cover_with_covariates(method):
    rng = np.random.default_rng(4)
    covered = []
    for _ in range(60):
        covariates = dict(zip("abc", rng.normal(size=(3, 25)), strict=True))
        theta, roles = draw(method, rng, 25, 0.4 * covariates["a"])
        rows = fit_table(method, roles, covariates, covariates=list(covariates)).rows
        covered.append((rows["post_lower"].to_numpy() < theta) & (theta < rows["post_upper"].to_numpy()))
    assert 0.92 < np.mean(covered) < 0.98


def test_covariates_agree_with_r_and_collinear_ones_are_left_out(method):
    rng = np.random.default_rng(5)
    x, group = rng.normal(size=300), rng.choice(["a", "b", "c"], 300)
    roles = draw(method, rng, 300, 0.5 * x + 0.4 * (group == "b"))[1]
    extra = {
        "x": 1e6 + 100 * x,
        "group": pl.Series(group, dtype=pl.Categorical),
        "twice": 2 * x,
        "same": np.ones(300),
    }
    result = fit_table(method, roles, extra, covariates=list(extra))
    assert "twice, same" in result.fits["note"][0]
    slope = result.segment_fits[0].parameters["coef:x"]
    assert abs(slope.value - 0.005) < 3 * slope.se
    checks = assert_r_agrees(result)
    assert {"level and coefficients", "log dispersion", "standard errors"} <= set(checks["quantity"])


def test_bad_covariates_are_refused(method):
    roles = draw(method, np.random.default_rng(6), 3)[1]
    with pytest.raises(InputError, match="covariate x has 2 values for 3 rows"):
        METHODS[method].estimator(**roles, covariates={"x": [1, 2]})
    with pytest.raises(InputError, match="covariate x is missing"):
        METHODS[method].estimator(**roles, covariates={"x": [1, np.nan, 2]})


@pytest.mark.parametrize("n", [1, 2])
def test_tiny_tables_have_intervals_and_agree_with_r(method, n):
    result = fit_table(method, draw(method, np.random.default_rng(7), n)[1])
    assert (result.rows["post_lower"] < result.rows["post_upper"]).all()
    assert_r_agrees(result)


@pytest.mark.parametrize(
    ("levels", "spreads", "slopes"),
    [(0, 0, None), (0.8, 0, None), (0, 0.7, None), (0, 0, 0), (0.5, 0.3, 0)],
)
def test_segments_do_as_well_as_the_better_of_pooled_and_separate(method, levels, spreads, slopes):
    rng = np.random.default_rng(8)
    segment = np.repeat(np.arange(15), [8, 30, 150] * 5)
    x = rng.normal(size=len(segment))
    level = rng.normal(0, levels, 15)[segment]
    if slopes is not None:
        level += x * rng.normal(0.4, slopes, 15)[segment]
    theta, roles = draw(method, rng, len(x), level, rng.lognormal(0, spreads, 15)[segment])

    def error(**options):
        covariates = {} if slopes is None else {"covariates": ["x"]}
        result = fit_table(method, roles, {"s": segment, "x": x}, intervals="plugin", **covariates, **options)
        return np.mean((result.rows["post_mean"].to_numpy() - theta) ** 2)

    assert error(by="s") < 1.05 * min(error(), error(by="s", pooling="none"))


def test_small_segments_lean_more_and_their_intervals_cover(method):
    rng = np.random.default_rng(9)
    segment = np.repeat(np.arange(200), [3, 60] * 100)
    theta, roles = draw(method, rng, len(segment), rng.normal(0, 0.4, 200)[segment])
    result = fit_table(method, roles, {"s": segment}, by="s")
    weight = dict(result.fits.group_by("n").agg(pl.col("pooled_weight").mean()).rows())
    assert weight[3] > 0.4 > weight[60]
    covered = (result.rows["post_lower"].to_numpy() < theta) & (theta < result.rows["post_upper"].to_numpy())
    assert 0.92 < covered[segment % 2 == 0].mean() < 0.98


def test_one_odd_segment_is_not_dragged_in_by_many_like_ones(method):
    rng = np.random.default_rng(10)
    segment = np.repeat(np.arange(500), 20)
    theta, roles = draw(method, rng, len(segment), 2.5 * (segment == 0))
    mean = fit_table(method, roles, {"s": segment}, by="s").rows["post_mean"].to_numpy()
    assert mean[:20].mean() == pytest.approx(theta[:20].mean(), rel=0.2)
