import numpy as np
import polars as pl
import pytest

import ebpipe
from ebpipe.core.errors import InputError
from ebpipe.methods.species import species
from tests.support import assert_r_agrees, r_eval

BUTTERFLIES = [118, 74, 44, 24, 29, 22, 20, 19, 20, 15, 12, 14, 6, 12, 6, 9, 9, 6, 10, 10, 11, 5, 3, 3]
SIZE = 3000
COMMUNITIES = {
    "even": np.ones(SIZE),
    "gamma": np.random.default_rng(0).gamma(0.5, 4, SIZE),
    "lognormal": np.random.default_rng(0).lognormal(0, 1.5, SIZE),
    "zipf": SIZE / 5 / np.arange(1, SIZE + 1),
    "two classes": np.where(np.arange(SIZE) % 4, 0.2, 5),
}


def of_table(y, **options):
    return species(np.arange(len(y)) + 1, frequency=y, **options)


def curve(fit, estimator, column="new_species"):
    columns = fit.curves["new_species"]
    return columns[column][columns["estimator"] == estimator]


def value(fit, name):
    return fit.parameters[name].value


@pytest.mark.parametrize("max_count", [24, None])
def test_butterflies(max_count):
    fit = of_table(BUTTERFLIES, t=[0.5, 1, 2], max_count=max_count)
    assert curve(fit, "good_toulmin")[:2] == pytest.approx([45.171, 75], abs=5e-4)
    assert curve(fit, "good_toulmin", "se")[:2] == pytest.approx([5.911, 22.383], abs=5e-4)
    assert curve(fit, "good_toulmin", "trusted").tolist() == [True, True, False]
    assert curve(fit, "fisher_gamma") == pytest.approx([47.07, 79.53, 123.95], abs=5e-3)
    assert [value(fit, "shape"), value(fit, "scale")] == pytest.approx([0.0896, 105.2], rel=6e-4)
    assert fit.log_likelihood == pytest.approx(-1362.547, abs=5e-4)
    assert fit.parameters["chao1"] == pytest.approx((595.053, 22.659), abs=5e-4)
    assert ("cut off" in (fit.note or "")) == (max_count is None)


def test_shakespeare():
    words = r_eval("as.double(deconvolveR::bardWordCount)")
    fit = of_table(words, t=1, species_beyond=846, sightings=884_647)
    assert value(fit, "missing_mass") == pytest.approx(14_376 / 884_647)
    assert curve(fit, "good_toulmin") == pytest.approx(11_486)
    assert curve(fit, "good_toulmin", "se") == pytest.approx(np.sqrt(31_534))
    assert 11_420 < curve(fit, "efron_thisted").item() < 11_443
    assert curve(fit, "recommended") == pytest.approx(11_430, abs=178)
    assert value(of_table(words, max_count=40), "shape") == pytest.approx(-0.3954, abs=0.002)


def test_the_recommended_curve_is_sane_where_the_series_is_not():
    assert curve(of_table([5, 20, 10, 3], t=1), "good_toulmin") == [-8]
    rng = np.random.default_rng(1)
    for y in (
        [5, 20, 10, 3],
        *(rng.integers(1, 40, 6) * rng.permutation([1, 1, 1, 0, 0, 50]) for _ in range(20)),
    ):
        found = curve(of_table(y, t=np.linspace(0, 20, 41)), "recommended")
        assert found[0] == 0
        assert np.diff(found).min() >= -1e-9
        assert np.diff(found, 2).max() <= 1e-9


@pytest.mark.parametrize("community", COMMUNITIES)
def test_the_recommended_interval_covers_where_it_is_trusted(community):
    rates, t, rng = COMMUNITIES[community], np.array([0.5, 1, 2]), np.random.default_rng(2)
    truth = -np.expm1(-np.outer(t, rates)) @ np.exp(-rates)
    covered = []
    for _ in range(40):
        fit = species(rng.poisson(rates), t=t)
        inside = (curve(fit, "recommended", "lower") <= truth) & (truth <= curve(fit, "recommended", "upper"))
        covered += list(inside[curve(fit, "recommended", "trusted")])
    assert len(covered) >= 80
    assert np.mean(covered) > 0.85


def test_standard_errors_match_the_spread_over_samples():
    rng = np.random.default_rng(3)
    fits = [species(rng.poisson(rng.gamma(2, 1, 3000)), t=1) for _ in range(100)]
    for name in ("shape", "scale", "chao1", "ace"):
        values, errors = np.transpose([fit.parameters[name] for fit in fits])
        assert values.std() == pytest.approx(errors.mean(), rel=0.2), name
    assert not any("max_count" in fit.parameters for fit in fits)


def test_missing_singletons_are_noticed():
    fit = of_table([0, 30, 10])
    assert "singletons look filtered out" in fit.note
    assert not fit.curves["new_species"]["trusted"].any()


@pytest.mark.parametrize(
    "count", [[2] * 30 + [3] * 10, [1], [5], [1, 1], [1, 2], [7] * 50, [1, 1e15], [1, 3, 4]]
)
def test_every_interval_holds_its_estimate(count):
    fit = species(count, t=[0, 0.5, 1, 1e6])
    for name in {"missing_mass", "coverage", "chao1", "ace"} & fit.parameters.keys():
        assert 0 <= value(fit, f"{name}_lower") <= value(fit, name) <= value(fit, f"{name}_upper")
    lower, found, upper = (curve(fit, "recommended", name) for name in ("lower", "new_species", "upper"))
    assert ((lower <= found) & (found <= upper)).all()


def test_good_turing_probabilities_and_the_missing_mass_sum_to_one():
    fit = species(np.random.default_rng(4).poisson(COMMUNITIES["zipf"]))
    smoothed = fit.curves["good_turing"]
    assert smoothed["probability"] @ smoothed["species"] + value(fit, "missing_mass") == pytest.approx(1)
    assert (smoothed["adjusted_count"] < smoothed["count"]).all()


def test_sightings_counts_and_a_frequency_table_agree():
    rng = np.random.default_rng(5)
    counts = rng.poisson(COMMUNITIES["gamma"][:300])
    sightings = pl.DataFrame({"word": rng.permutation(np.repeat(np.arange(300), counts)).astype(str)})
    by_species = pl.DataFrame({"n": counts})
    expected = ebpipe.fit(by_species, "species", count="n").rows
    assert ebpipe.fit(sightings, "species", species="word").rows.equals(expected)
    assert ebpipe.fit(by_species.group_by("n").len(), "species", count="n", frequency="len").rows.equals(
        expected
    )


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        ([0, 0], {}, "no species"),
        ([1, 2], {"t": [-1]}, "t must"),
        ([1, 2], {"max_count": 10**9}, "max_count"),
        ([1, 2, 3], {"sightings": 5}, "at least 6"),
    ],
)
def test_refuses(count, options, message):
    with pytest.raises(InputError, match=message):
        species(count, **options)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (BUTTERFLIES, {}),
        (BUTTERFLIES, {"max_count": 12, "species_beyond": 119, "sightings": 9000}),
        ([300, 170, 90, 50, 25, 12, 7, 3, 1, 0, 1], {"level": 0.9}),
        ([5, 20, 10, 3], {}),
        ([0, 30, 10], {}),
    ],
)
def test_r_agrees(y, options):
    table = pl.DataFrame({"x": np.arange(len(y)) + 1, "y": y})
    assert_r_agrees(ebpipe.fit(table, "species", count="x", frequency="y", **options))
