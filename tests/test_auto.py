import numpy as np
import polars as pl
import pytest

import ebpipe
from ebpipe.analysis.auto import auto

N = 2000
FLEXIBLE = ("g_model", "npmle")


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def chosen(fit):
    return fit.note.removeprefix("Chose ").split(",")[0]


def sparse(rng):
    return (rng.random(N) < 0.15) * rng.normal(0, 4, N)


def test_counts_from_a_gamma_keep_the_gamma(rng):
    assert chosen(auto(rng.poisson(rng.gamma(2, 2, N)))) == "gamma_poisson"


def test_two_kinds_of_unit_need_a_flexible_prior(rng):
    assert chosen(auto(rng.poisson(rng.choice([2, 15], N)))) in FLEXIBLE


def test_proportions(rng):
    assert chosen(auto(successes=rng.binomial(40, rng.beta(4, 9, N)), trials=40)) == "beta_binomial"
    assert chosen(auto(successes=rng.binomial(40, rng.choice([0.2, 0.6], N)), trials=40)) in FLEXIBLE


def test_normal_sparse_and_two_humped_effects(rng):
    assert chosen(auto(z=rng.normal(rng.normal(3, 2, N)))) == "normal"
    assert chosen(auto(z=rng.normal(sparse(rng)))) == "ash"
    assert chosen(auto(z=rng.normal(rng.choice([-2, 3], N)))) in FLEXIBLE


@pytest.mark.parametrize("power", [0, 1])
def test_whether_effects_scale_with_their_standard_errors(rng, power):
    se = rng.lognormal(0, 0.8, N)
    fit = auto(estimate=rng.normal(sparse(rng) * se**power, se), se=se)
    assert chosen(fit).startswith("ash")
    assert fit.model.se_power == power


def test_t_errors_leave_out_the_families_that_cannot_take_them(rng):
    fit = auto(estimate=(sparse(rng) + rng.standard_t(5, N))[:400], se=1, df=5)
    assert chosen(fit) == "ash"
    assert "normal " not in fit.note


def test_segments_are_judged_as_they_are_fitted(rng):
    group = rng.integers(0, 2, 600)
    table = pl.DataFrame({"z": rng.normal(rng.normal(10 * group, 1)), "group": group})
    assert ebpipe.fit(table, "auto", z="z").spec.method.name in FLEXIBLE
    result = ebpipe.fit(table, "auto", z="z", by="group", level=0.8)
    assert result.fits["method"].to_list() == ["normal", "normal"]
    assert all(word in result.fits["note"][0] for word in ("Chose normal", "ash -", "npmle -"))
    assert result.rows.equals(ebpipe.fit(table, "normal", z="z", by="group", level=0.8).rows)


def test_row_order_and_aggregation_change_nothing(rng):
    counts = rng.poisson(rng.gamma(1, 2, 20_000))
    values, frequency = np.unique(counts, return_counts=True)
    assert auto(counts).note == auto(counts[::-1]).note == auto(values, frequency=frequency).note


@pytest.mark.parametrize("counts", [[3], [0, 7], [0] * 50, [4] * 50])
def test_tiny_and_constant_tables_get_the_simplest(counts):
    assert chosen(auto(counts)) == "gamma_poisson"


def test_roles_that_do_not_go_together_are_refused():
    with pytest.raises(ebpipe.InputError, match="auto needs columns"):
        auto(successes=[1, 2])
