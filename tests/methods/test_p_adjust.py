import numpy as np
import polars as pl
import pytest
from scipy import stats

import ebpipe
from ebpipe.core.errors import InputError
from ebpipe.core.testing.significance import Significance
from ebpipe.core.testing.sorting import in_sorted_order
from ebpipe.methods.p_adjust import ADJUSTMENTS, adjust_tests, p_adjust
from tests.support import assert_r_agrees, r_eval


def awkward_families():
    rng = np.random.default_rng(0)
    yield from ([0.3], [0.0, 0.0], [1.0, 1.0, 1.0], [0.0, 5e-324, 1e-300, 1.0], np.arange(1, 51) / 1000)
    for n in (2, 3, 5, 17, 400):
        p = rng.random(n) ** 6
        yield from (p, p.round(2), np.append(p, np.nan))


@pytest.mark.parametrize("adjust", ADJUSTMENTS)
@pytest.mark.parametrize("unseen", [0, 7])
def test_equals_r(adjust, unseen):
    for p in map(np.array, awkward_families()):
        n = int(np.isfinite(p).sum()) + unseen
        expected = r_eval("p.adjust(p, adjust, n)", p=p, adjust=adjust, n=n)
        np.testing.assert_allclose(p_adjust(p, adjust, n_tests=n), expected, rtol=1e-12, atol=1e-300)


def test_a_missing_value_passes_through_and_is_no_test():
    p = [0.01, 0.02, np.nan, 0.04]
    np.testing.assert_allclose(p_adjust(p), [0.03, 0.03, np.nan, 0.04])
    np.testing.assert_allclose(p_adjust(p, n_tests=4), [0.04, 0.04, np.nan, 0.16 / 3])
    assert np.isnan(p_adjust([np.nan])).all()
    assert p_adjust([]).shape == (0,)


def test_keeps_the_shape_and_leaves_the_input_alone():
    p = np.array([[0.04, 0.01], [-0.0, 0.03]])
    np.testing.assert_allclose(p_adjust(p.T), [[0.04, 0], [0.02, 0.04]])
    assert p[0, 0] == 0.04


def test_sorting_is_exact_for_values_that_differ_in_their_last_bits():
    rng = np.random.default_rng(1)
    p = rng.choice([1e-200, 0.1, 0.5], 300_000) * (1 + rng.integers(0, 2**20, 300_000) * 2.0**-52)
    seen = []
    np.testing.assert_array_equal(
        in_sorted_order(lambda ascending: seen.append(ascending) or ascending, p), p
    )
    np.testing.assert_array_equal(seen[0], np.sort(p))
    np.testing.assert_allclose(p_adjust(p), stats.false_discovery_control(p), rtol=1e-14)


def test_says_when_a_table_looks_filtered():
    survivors = np.arange(1, 51) / 1000
    assert "looks filtered" in adjust_tests(survivors).note
    whole = adjust_tests(survivors, n_tests=1000)
    assert whole.note is None
    np.testing.assert_allclose(whole.columns["p_adjusted"], 1)


def test_a_huge_family_needs_no_memory():
    assert p_adjust([1e-15, 0.5], "hommel", n_tests=10**12) == pytest.approx([1e-3, 1])


def test_benjamini_hochberg_holds_its_level():
    rng = np.random.default_rng(2)
    effect = np.repeat([0, 3], [160, 40])
    found = np.array([p_adjust(stats.norm.sf(z)) <= 0.1 for z in rng.normal(effect, size=(2000, 200))])
    false_share = found[:, :160].sum(axis=1) / np.maximum(found.sum(axis=1), 1)
    assert false_share.mean() == pytest.approx(0.1 * 160 / 200, abs=3 * stats.sem(false_share))


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_every_form_of_a_test_gives_the_same_answer(alternative):
    from_t = Significance.of(alternative, estimate=[-5, 0.2, 7], se=2, df=9)
    np.testing.assert_allclose(from_t.z, stats.norm.ppf(stats.t.cdf([-2.5, 0.1, 3.5], 9)))
    np.testing.assert_allclose(Significance.of(alternative, z=from_t.z).p, from_t.p)
    expected = np.abs(from_t.z) if alternative == "two-sided" else from_t.z
    np.testing.assert_allclose(Significance.of(alternative, p=from_t.p).z, expected)


def test_extreme_tests_have_finite_z():
    assert Significance.of(p=[1e-20]).z == pytest.approx(9.336045)
    assert np.isfinite(Significance.of("greater", p=[0, 1]).z).all()
    assert np.isfinite(Significance.of(estimate=[1e100, 1], se=1e-100, df=[50, np.inf]).z).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: p_adjust([0.5, 1.5]), "outside"),
        (lambda: p_adjust([0.5], "bh"), "Did you mean 'BH'"),
        (lambda: p_adjust([0.5, 0.1], n_tests=1), "n_tests"),
        (lambda: adjust_tests([0.5], z=[1]), "one of the three"),
        (lambda: adjust_tests([0.5], fdr=5), "fdr"),
    ],
)
def test_refuses(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("options", [{}, {"adjust": "hommel", "alternative": "less", "n_tests": 20_000}])
def test_r_agrees(options):
    table = pl.DataFrame({"b": np.random.default_rng(3).normal(0, 4, 500), "s": 1.0, "n": 30})
    assert_r_agrees(ebpipe.fit(table, "p_adjust", estimate="b", se="s", df="n", **options))
