import numpy as np
import pytest

from ebpipe.core.families import Betas, Gammas
from ebpipe.core.likelihoods import Binomial, Poisson
from ebpipe.core.special import rising_derivatives


@pytest.mark.parametrize("step", [0, 1e-15, 1e-7, 9e-4, 2e-3, 0.09, 0.11, 1, 70])
def test_rising_derivatives_equal_their_sums(step):
    x = np.array([0, 1, 2, 3, 9, 11, 200, 5000])
    j = np.arange(5000)
    terms = np.log1p(j * step), j / (1 + j * step), -((j / (1 + j * step)) ** 2)
    for found, term in zip(rising_derivatives(np.full(len(x), step), x * 1.0), terms, strict=True):
        assert found == pytest.approx(np.append(0, np.cumsum(term))[x], rel=1e-8, abs=1e-8)


def test_marginals_keep_their_digits_near_the_limit():
    shape = np.array([1e15])
    assert Gammas(shape, shape / 2).log_evidence(Poisson.of(3)) == pytest.approx(-1.712318, abs=1e-6)
    assert Betas(0.3 * shape, 0.7 * shape).log_evidence(Binomial.of(3, 10)) == pytest.approx(
        -1.321151, abs=1e-6
    )
