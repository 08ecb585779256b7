import numpy as np
import polars as pl
import pytest

import ebpipe
from ebpipe.core.errors import InputError
from ebpipe.methods.p_adjust import p_adjust
from ebpipe.methods.q_value import q_value
from tests.support import assert_r_agrees


def mixture(seed, n=5000):
    p = np.random.default_rng(seed).random(n)
    p[: int(0.3 * n)] *= 0.01
    return p


def test_few_tests_use_a_pi0_of_one_and_say_so():
    fit = q_value([0.001, 0.008, 0.04, 0.2, 0.5, 0.9])
    assert fit.parameters["pi0"].value == 1
    assert "too few" in fit.note
    np.testing.assert_allclose(fit.columns["q_value"], [0.006, 0.024, 0.08, 0.3, 0.6, 0.9])


@pytest.mark.parametrize("n", [50, 200])
def test_a_filtered_table_is_not_taken_for_all_signal(n):
    survivors = np.arange(1, n + 1) / 1000
    fit = q_value(survivors)
    assert "looks filtered" in fit.note
    assert fit.parameters["pi0"].value == 1
    np.testing.assert_allclose(q_value(survivors, n_tests=1000).columns["q_value"], 1)


def test_pi0_is_unbiased_and_its_error_is_right():
    value, se = np.transpose([q_value(mixture(seed)).parameters["pi0"] for seed in range(1000)])
    assert value.mean() == pytest.approx(0.7, abs=0.01)
    assert value.std() == pytest.approx(se.mean(), rel=0.1)


def test_a_fixed_cutoff_and_a_known_pi0():
    p = mixture(0)
    assert q_value(p, cutoff=0.5).parameters["pi0"].value == pytest.approx(2 * np.mean(p >= 0.5))
    np.testing.assert_allclose(q_value(p, pi0=0.6).columns["q_value"], 0.6 * p_adjust(p))


def test_pi0_is_at_most_one():
    assert q_value(np.ones(500)).parameters["pi0"].value == 1


@pytest.mark.parametrize("options", [{"cutoff": 1}, {"pi0": 0}, {"pi0": 0.5, "cutoff": 0.5}])
def test_refuses(options):
    with pytest.raises(InputError, match=next(iter(options))):
        q_value([0.5], **options)


@pytest.mark.parametrize("options", [{}, {"cutoff": 0.5}, {"n_tests": 9000}])
def test_r_agrees(options):
    assert_r_agrees(ebpipe.fit(pl.DataFrame({"p": mixture(1)}), "q_value", p="p", **options))
