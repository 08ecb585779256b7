import numpy as np
import pytest
from scipy import stats

from ebpipe.core.families import Atoms, Betas, Gammas, Normals
from ebpipe.core.likelihoods import Normal, StudentT
from ebpipe.core.mixture import Mixture, update
from ebpipe.core.quantiles import quantile, quantiles
from ebpipe.core.slabs import Laplaces, Uniforms

LEVELS = [1e-6, 0.025, 0.5, 0.975, 0.9999]
SHAPE = (5, 500)


def spread(rng, low, high):
    return 10 ** rng.uniform(low, high, SHAPE)


def posterior(rng, prior, *df):
    data = (StudentT if df else Normal).of(5 * rng.standard_t(2, 500), spread(rng, -1, 1)[0], *df)
    return update(prior, data).components


SCALES = np.array([0, 0.01, 1, 3, 1000])
FAMILIES = {
    "normals": lambda rng: Normals(rng.normal(0, 10, SHAPE), spread(rng, -3, 3)),
    "normals and points": lambda rng: Normals(
        rng.normal(0, 2, SHAPE).round(), spread(rng, -1, 1) * (rng.random(SHAPE) < 0.6)
    ),
    "gammas": lambda rng: Gammas(spread(rng, -3, 3), spread(rng, -3, 3)),
    "sharp gammas": lambda rng: Gammas(*[spread(rng, 4, 5)] * 2),
    "betas": lambda rng: Betas(spread(rng, -2, 3), spread(rng, -2, 3)),
    "uniforms": lambda rng: Uniforms(-spread(rng, -2, 2), spread(rng, -2, 2)),
    "cut normals": lambda rng: posterior(rng, Mixture.of(Uniforms, lower=-SCALES, upper=SCALES)),
    "cut ts": lambda rng: posterior(rng, Mixture.of(Uniforms, lower=0, upper=SCALES), 3),
    "cut in order": lambda rng: posterior(
        rng, Mixture.of(Uniforms, lower=[-9, -1, 0, 0, 2], upper=[-1, 0, 0, 2, 99])
    ),
    "spliced": lambda rng: posterior(rng, Mixture.of(Laplaces, mean=1, scale=SCALES)),
    "atoms": lambda rng: Atoms(np.sort(rng.normal(size=SHAPE), axis=0)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_cdf_crosses_the_level_at_the_quantile(family):
    rng = np.random.default_rng(1)
    mixture = Mixture(rng.dirichlet([0.3] * 5, 500).T, FAMILIES[family](rng))
    for q, x in zip(LEVELS, quantiles(mixture, LEVELS), strict=True):
        rounding, slack = 1e-13 * np.abs(x) + 1e-300, 1e-6 * min(q, 1 - q)
        assert (mixture.cdf(x + rounding) >= q - slack).all()
        assert (mixture.cdf(x - rounding) <= q + slack).all()


@pytest.mark.parametrize(
    ("mixture", "exact"),
    [
        (Mixture.of(Normals, [1, 2], mean=3e9, sd=2e9), stats.norm(3e9, 2e9)),
        (Mixture.of(Gammas, [1, 2], shape=0.014, rate=2), stats.gamma(0.014, scale=0.5)),
        (Mixture.of(Betas, [1, 2], alpha=0.02, beta=40), stats.beta(0.02, 40)),
    ],
)
def test_equal_components_have_their_own_quantiles(mixture, exact):
    for q in (0.025, 0.5, 0.975):
        assert quantile(mixture, q)[0] == pytest.approx(exact.ppf(q), rel=1e-7, abs=0)


@pytest.mark.parametrize(
    "components", [Atoms(np.array([[0.0], [1.0]])), Normals(np.zeros((2, 1)), np.array([[0.0], [1.0]]))]
)
def test_a_row_with_no_posterior_has_no_quantile(components):
    found = quantile(Mixture(np.array([[np.nan, 0.9], [np.nan, 0.1]]), components), 0.5)
    np.testing.assert_array_equal(found, [np.nan, 0])
