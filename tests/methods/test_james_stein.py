import numpy as np
import polars as pl
import pytest
from support import assert_r_agrees

import ebpipe
from ebpipe.methods.james_stein import james_stein

HITS = np.array([18, 17, 16, 15, 14, 14, 13, 12, 11, 11, 10, 10, 10, 10, 10, 9, 8, 7])
LATER = np.divide(
    [127, 127, 144, 61, 114, 126, 155, 29, 137, 46, 142, 42, 132, 73, 195, 159, 129, 14],
    [367, 426, 521, 275, 418, 466, 586, 138, 510, 200, 538, 186, 435, 277, 591, 558, 408, 70],
)


def shrunk(**arguments):
    return james_stein(**arguments).columns["post_mean"]


def test_baseball():
    estimates = shrunk(successes=HITS, trials=45)
    assert estimates[0] == pytest.approx(0.29391, abs=5e-6)
    assert np.sum((HITS / 45 - LATER) ** 2) == pytest.approx(0.0857, abs=5e-5)
    assert np.sum((estimates - LATER) ** 2) == pytest.approx(0.0268, abs=5e-5)
    assert shrunk(successes=HITS, trials=45, arcsine=True)[0] == pytest.approx(0.29013, abs=5e-6)


def test_variants_in_closed_form():
    z = np.array([3.0, -3, 1, -1])  # the squares sum to 20
    assert shrunk(z=z) == pytest.approx(z * (1 - 1 / 20))
    assert shrunk(z=z + 5, target=5) == pytest.approx(5 + z * (1 - 2 / 20))
    assert shrunk(z=z, variant="maximum_likelihood") == pytest.approx(z * (1 - 4 / 20))
    assert shrunk(z=z / 10, target=0) == pytest.approx(0 * z)
    assert shrunk(z=z / 10, target=0, variant="plain") == pytest.approx(z / 10 * (1 - 10))
    assert shrunk(z=z, target=0, limit=0.2) == pytest.approx([2.8, -2.8, 0.9, -0.9])


@pytest.mark.parametrize("n", [3, 5, 20])
@pytest.mark.parametrize("spread", [0, 1])
def test_beats_the_raw_estimate_from_three_units(n, spread):
    theta = spread * np.linspace(-1, 1, n)
    samples = np.random.default_rng(n).normal(theta, size=(500, n))
    gain = [np.sum((z - theta) ** 2 - (shrunk(z=z, target=0) - theta) ** 2) for z in samples]
    assert np.mean(gain) > 3 * np.std(gain) / np.sqrt(len(gain))


def test_plain_risk_at_zero_is_two():
    samples = np.random.default_rng(1).normal(size=(2000, 10))
    losses = [np.sum(shrunk(z=z, target=0, variant="plain") ** 2) for z in samples]
    assert np.mean(losses) == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize("options", [{}, {"target": 9.0}, {"limit": 0.3}, {"variant": "maximum_likelihood"}])
@pytest.mark.parametrize("spread", [0.3, 2])
def test_risk_is_steins_formula_with_a_numerical_divergence(options, spread):
    rng = np.random.default_rng(3)
    se = rng.uniform(0.5, 2, 12)
    x = rng.normal(0, spread * se)
    fit = james_stein(x, se, **options)
    estimates = fit.columns["post_mean"]
    nudged = np.diag([shrunk(estimate=x + step, se=se, **options) for step in 1e-6 * np.eye(12)])
    risk = np.sum(((estimates - x) / se) ** 2) + 2 * np.sum(nudged - estimates) / 1e-6 - 12
    assert fit.parameters["risk"].value == pytest.approx(risk, abs=1e-3)


@pytest.mark.parametrize("scale", [1e-9, -1e9])
def test_rescaled_frequency_table_equals_its_rows(scale):
    x, units = np.array([-3.0, 0.5, 4, 9]), [2, 5, 3, 0]
    table = shrunk(estimate=x * scale, se=abs(scale), frequency=units)
    assert np.repeat(table / scale, units) == pytest.approx(shrunk(z=np.repeat(x, units)))


def test_degenerate_tables():
    assert james_stein(z=[1, 5]).status == "not_identified"
    assert shrunk(z=[1, 5]).tolist() == [1, 5]
    assert shrunk(z=[0.1] * 7, variant="plain").tolist() == [0.1] * 7
    assert shrunk(successes=[0] * 5, trials=9).tolist() == [0] * 5
    assert shrunk(successes=[1, 5, 9, 5, 0], trials=[10, 10, 10, 10, 0])[-1] == pytest.approx(0.5)


def test_unequal_standard_errors_point_to_normal():
    assert "normal" in james_stein([9, -9, 4, 0, 1], [1, 2, 1, 2, 1]).note


@pytest.mark.parametrize(
    "options", [{}, {"arcsine": True, "target": 0.3}, {"variant": "plain", "limit": 0.5, "target": 0.25}]
)
def test_r_agrees(options):
    table = pl.DataFrame({"hits": [*HITS, 0], "at_bats": [*[45] * 17, 30, 0]})
    assert_r_agrees(ebpipe.fit(table, "james_stein", successes="hits", trials="at_bats", **options))
