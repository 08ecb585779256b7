import numpy as np
import polars as pl
import pytest
from scipy import special

import ebpipe
from ebpipe.core.decisions.ranking import rank_columns
from ebpipe.core.families import Atoms, Gammas, Normals
from ebpipe.core.likelihoods import Normal, Poisson
from ebpipe.core.mixture import Mixture, update

STANDARD = Mixture.of(Normals, mean=0, sd=1)
X, SE = np.random.default_rng(1).normal(0, 1.5, 15), np.linspace(0.5, 2, 15)


def rank(prior, data, frequency=None, top=3):
    return rank_columns(lambda rows: update(prior, data.take(rows)), len(data), frequency, top=top, level=0.9)


def simulated_ranks(posterior, n, draws=20_000):
    rng = np.random.default_rng(2)
    through = np.cumsum(np.broadcast_to(posterior.weights, (posterior.size, n)), axis=0)
    chosen = (rng.random((draws, 1, n)) > through[:-1]).sum(axis=1)
    family = posterior.components.map(lambda values: np.take_along_axis(values, chosen, axis=0))
    theta = family.quantile(rng.random((draws, n)))
    return np.lexsort((rng.random((draws, n)), -theta)).argsort(axis=1) + 1


@pytest.mark.parametrize(
    ("prior", "data"),
    [
        (STANDARD, Normal.of(X, SE)),
        (STANDARD, Normal.of(X[:2], SE[:2])),
        (STANDARD, Normal.of(X / 2, np.geomspace(1e-4, 10, 15))),
        (Mixture.of(Gammas, shape=0.1, rate=0.1), Poisson.of([0] * 10 + [1, 1, 2, 5, 40], SE)),
        (Mixture.of(Normals, [8, 1, 1], mean=0, sd=[0, 1, 4]), Normal.of(X, SE)),
        (Mixture.of(Atoms, at=[-2, 0, 2]), Normal.of(X, SE / 3)),
        (Mixture.of(Atoms, at=1), Normal.of(X, SE)),
    ],
    ids=["normal", "two", "unequal", "skewed", "spike", "atoms", "all tied"],
)
@pytest.mark.parametrize("top", [1, 3])
def test_against_simulation(prior, data, top):
    columns, _ = rank(prior, data, top=top)
    ranks = simulated_ranks(update(prior, data), len(data))
    np.testing.assert_allclose(columns["expected_rank"], ranks.mean(axis=0), atol=0.1)
    np.testing.assert_allclose(columns["prob_top"], (ranks <= top).mean(axis=0), atol=0.03)
    for name, q in [("rank_lower", 0.05), ("rank_upper", 0.95)]:
        assert ((ranks <= columns[name]).mean(axis=0) > q - 0.02).all()
        assert ((ranks < columns[name]).mean(axis=0) < q + 0.02).all()


@pytest.mark.parametrize("noise", [1, 1e-3])
def test_many_units(noise):
    rng = np.random.default_rng(3)
    n = 20_000
    theta, se = rng.normal(size=n), noise * rng.uniform(0.5, 2, n)
    data = Normal.of(rng.normal(theta, se), se)
    columns, parameters = rank(STANDARD, data, top=500)
    posterior = update(STANDARD, data)
    mean, sd = posterior.mean, posterior.sd
    exact = 0.5 + special.ndtr((mean - mean[:50, None]) / np.hypot(sd, sd[:50, None])).sum(axis=1)
    width = (columns["rank_upper"] - columns["rank_lower"])[:50]
    assert (np.abs(columns["expected_rank"][:50] - exact) < 0.02 * width + 0.5).all()

    true = (-theta).argsort().argsort() + 1
    lower, upper = columns["rank_lower"], columns["rank_upper"]
    assert np.mean((lower <= true) & (true <= upper)) > 0.89
    assert np.mean((lower < true) & (true < upper)) < 0.91  # ranks are whole, so the ends hold mass
    chosen, total = np.argsort(-mean)[:500], parameters["top_total"]
    assert columns["prob_top"][chosen].sum() == pytest.approx((true[chosen] <= 500).sum(), rel=0.15)
    assert abs(total.value - theta[chosen].sum()) < 3 * total.se


def test_a_frequency_table_equals_its_rows_in_any_order():
    prior, count, frequency = Mixture.of(Gammas, shape=1, rate=2), np.arange(4), np.array([30, 9, 0, 2])
    table, totals = rank(prior, Poisson.of(count), frequency)
    shuffled = np.random.default_rng(1).permutation(count.repeat(frequency))
    rows, row_totals = rank(prior, Poisson.of(shuffled))
    for name, values in table.items():
        np.testing.assert_allclose(rows[name], values[shuffled], rtol=1e-7)
        assert np.isnan(values[2])
    assert totals["top_total"] == pytest.approx(row_totals["top_total"]) == (10 / 3, 10**0.5 / 3)


@pytest.mark.parametrize("components", ["uniform", "point_laplace"])
def test_any_family_can_be_ranked(components):
    table = pl.DataFrame({"z": [-6.0, -3, -0.5, 0, 0.5, 3, 6]})
    ranks = ebpipe.fit(table, "ash", z="z", components=components, top=2).rows["expected_rank"].to_numpy()
    assert (np.diff(ranks) < 0).all()
    np.testing.assert_allclose(ranks + ranks[::-1], 8, atol=0.01)


def test_one_unit_comes_first():
    columns, _ = rank(STANDARD, Normal.of([1.0]), top=5)
    assert [values.item() for values in columns.values()] == pytest.approx([1, 1, 1, 1])
