import numpy as np
import polars as pl
import pytest
from scipy import special

import ebpipe
from ebpipe.core.errors import InputError
from ebpipe.core.fitting.bins import binned
from ebpipe.core.fitting.grids import LARGEST_SIZE, adaptive_grid
from ebpipe.core.likelihoods import likelihood_of
from ebpipe.methods.npmle import npmle
from tests.support import assert_r_agrees, parameter

KINDS = ["normal", "t", "poisson", "binomial"]


def draw(kind, n, random, spread=1.0):
    """True values from a smooth prior, and their observations by role."""
    size = random.uniform(0.5, 2, n)
    if kind == "poisson":
        theta = random.gamma(3, spread, n)
        return theta, {"count": random.poisson(theta * size), "exposure": size}
    if kind == "binomial":
        theta, trials = random.beta(2, 5, n), random.integers(5, 60, n)
        return theta, {"successes": random.binomial(trials, theta), "trials": trials}
    theta = spread * random.normal(size=n)
    if kind == "t":
        return theta, {"estimate": theta + size * random.standard_t(5, n), "se": size, "df": np.full(n, 5)}
    size = 10 ** random.uniform(-2, 2, n) if kind == "unequal" else size
    return theta, {"estimate": theta + size * random.normal(size=n), "se": size}


def fit(roles, **options):
    return ebpipe.fit(pl.DataFrame(roles, strict=False), "npmle", **{role: role for role in roles}, **options)


def summaries(result):
    return result.rows.select("post_mean", "post_sd", "post_lower", "post_upper").to_numpy()


@pytest.mark.parametrize("kind", KINDS)
def test_r_agrees(kind):
    checks = assert_r_agrees(fit(draw(kind, 300, np.random.default_rng(1))[1], grid=60))
    assert checks.filter(reference="mixsqp::mixsqp")["status"].item() in ("pass", "python_better")


def test_r_agrees_on_a_frequency_table_with_the_default_grid():
    assert_r_agrees(fit({"count": range(9), "frequency": [7840, 1317, 239, 42, 14, 4, 4, 1, 0]}))


def test_two_rows_have_a_closed_form():
    # Within two standard errors of each other they share an atom; at ±2 the atoms solve a = 2 tanh(2a).
    near = npmle([-0.9, 0.9], 1)
    assert near.status == "boundary"
    assert near.parameters["prior_mean"].value == pytest.approx(0, abs=1e-12)
    far = npmle([-2, 2], 1, grid=[-2, -1.99865, 0, 1.99865, 2]).model.prior
    assert far.components.at.ravel() == pytest.approx([-1.99865, 1.99865])
    assert far.weights.ravel() == pytest.approx([0.5, 0.5])


def test_a_grid_size_means_even_points_over_the_data():
    result = npmle([1, 2, 7, 99], 1, frequency=[1, 1, 1, 0], grid=4)
    assert result.curves["grid"]["theta"] == pytest.approx([1, 3, 5, 7])
    assert result.model.prior.weights.min() > 0


def test_given_points_hold_the_intervals_too():
    rows = fit({"z": [0.1, -0.3, 4.0, 5.2, 2.5]}, grid=[0, 5]).rows
    assert {*rows["post_lower"], *rows["post_upper"]} - {*rows["post_mean"]} <= {0, 5}


@pytest.mark.parametrize(
    ("roles", "grid", "message"),
    [
        ({"z": [1, 2]}, 10**9, "grid must be from 2 to"),
        ({"z": [1, 2]}, [], "grid must have from 1 to"),
        ({"z": [1, 2]}, [0, np.nan], "points of grid"),
        ({"count": [1, 2]}, [-1, 1], "points of grid"),
        ({"successes": 1, "trials": 2}, [0.5, 2], "points of grid"),
        ({"count": [1, 2]}, [0], "grid misses the data"),
        ({"successes": 0, "trials": 0}, None, "nothing to learn"),
    ],
)
def test_bad_input_is_refused(roles, grid, message):
    with pytest.raises(InputError, match=message):
        npmle(**roles, grid=grid)


def test_exact_and_infinite_rows_are_set_aside():
    rows = fit({"estimate": [5, -3, 0.5, 2, -1, 9], "se": [0, 0, 1, 1, 1, np.inf]}, grid=50).rows
    assert (rows["row_status"] == "ok").to_list() == [False, False, True, True, True, False]
    rest = fit({"estimate": [0.5, 2, -1], "se": [1, 1, 1]}, grid=50).rows
    assert rows["post_mean"][2:5].to_list() == pytest.approx(rest["post_mean"].to_list())


@pytest.mark.parametrize(
    ("roles", "value"),
    [
        ({"z": [3.0]}, 3),
        ({"z": [3.0] * 9}, 3),
        ({"count": [0] * 8}, 0),
        ({"successes": [4], "trials": [4]}, 1),
    ],
)
def test_constant_data_give_one_atom_and_an_interval_with_width(roles, value):
    mean, sd, lower, upper = summaries(fit(roles)).T
    assert mean == pytest.approx(value)
    assert (sd > 0).all()
    assert (lower < upper).all()


def test_a_row_with_no_trials_gets_the_prior():
    result = fit({"successes": [0, 1, 9, 5], "trials": [0, 10, 10, 10]})
    assert result.rows["post_mean"][0] == pytest.approx(parameter(result, "prior_mean"))


def test_a_far_outlier_costs_no_accuracy():
    _, roles = draw("normal", 2000, np.random.default_rng(2))
    alone = summaries(fit(roles))[:, 0]
    both = summaries(fit({"estimate": np.append(roles["estimate"], 1e6), "se": np.append(roles["se"], 1)}))
    assert both[:-1, 0] == pytest.approx(alone, abs=0.01)
    assert both[-1] == pytest.approx([1e6, 1, 1e6 - 1.96, 1e6 + 1.96], abs=0.2)


def test_very_unequal_errors_cost_no_accuracy():
    _, roles = draw("unequal", 500, np.random.default_rng(3))
    assert npmle(**roles).log_likelihood > npmle(**roles, grid=np.linspace(-4, 4, 2000)).log_likelihood - 0.5


def test_rare_events_are_resolved():
    result = npmle(count=[0, 1], frequency=[10**6, 10])
    rate = 10 / (10**6 + 10)
    assert result.log_likelihood == pytest.approx(special.xlogy(10, rate) - 10, abs=1e-6)


def test_more_precise_rows_than_points_keep_their_crowd():
    random = np.random.default_rng(4)
    x = np.append(np.zeros(2000), random.uniform(-1, 1, 20_000))
    grid = adaptive_grid(binned(likelihood_of({"estimate": x, "se": 1e-9}), np.ones(len(x))))
    assert LARGEST_SIZE / 2 < len(grid) < 1.1 * LARGEST_SIZE
    assert 0 in grid


@pytest.mark.parametrize("kind", KINDS)
def test_order_and_aggregation_change_nothing(kind):
    random = np.random.default_rng(5)
    roles, frequency = draw(kind, 200, random)[1], random.integers(1, 4, 200)
    rows = random.permutation(np.repeat(np.arange(200), frequency))
    expanded = fit({role: values[rows] for role, values in roles.items()})
    assert summaries(expanded) == pytest.approx(
        summaries(fit(roles | {"frequency": frequency}))[rows], abs=1e-5
    )


@pytest.mark.parametrize("factor", [1e-9, 1e9, -1])
def test_rescaling_rescales(factor):
    _, roles = draw("normal", 300, np.random.default_rng(6))
    scaled = summaries(fit({"estimate": roles["estimate"] * factor, "se": roles["se"] * abs(factor)}))
    scaled = scaled / abs(factor) if factor > 0 else scaled[:, [0, 1, 3, 2]] * [-1, 1, -1, -1]
    assert scaled == pytest.approx(summaries(fit(roles)), abs=1e-6)


@pytest.mark.parametrize("between", [0, 0.5, 4])
def test_leaning_is_as_good_as_the_better_of_pooled_and_separate(between):
    random, segment = np.random.default_rng(8), np.repeat(np.arange(40), 30)
    theta, roles = draw("normal", len(segment), random, 0.7)
    shift = between * random.normal(size=40)[segment]
    roles["estimate"] += shift
    leaning = fit(roles | {"by": segment})
    others = fit(roles, intervals="plugin"), fit(roles | {"by": segment}, pooling="none", intervals="plugin")
    error, *errors = (
        np.mean((summaries(result)[:, 0] - theta - shift) ** 2) for result in (leaning, *others)
    )
    assert error <= 1.05 * min(errors)
    assert (leaning.fits["pooled_weight"].mean() > 0.8) == (between == 0)
    _, _, lower, upper = summaries(leaning).T
    assert np.mean((lower <= theta + shift) & (theta + shift <= upper)) > 0.92


def test_row_order_does_not_change_the_leaning():
    random = np.random.default_rng(9)
    roles = draw("poisson", 300, random)[1] | {"by": np.arange(300) % 5}
    roles["count"] += roles["by"]
    order = random.permutation(300)
    shuffled = fit({role: values[order] for role, values in roles.items()})
    assert summaries(shuffled) == pytest.approx(summaries(fit(roles))[order], abs=1e-5)
