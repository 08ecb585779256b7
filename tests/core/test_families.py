import numpy as np
import pytest
from scipy import integrate

from ebpipe.core.families import Normals
from ebpipe.core.likelihoods import Normal, StudentT
from ebpipe.core.mixture import Mixture, log_marginal, update
from ebpipe.core.quantiles import quantile
from ebpipe.core.slabs import Laplaces, Uniforms

UNIFORMS = [
    Mixture.of(Uniforms, lower=lower, upper=upper)
    for lower, upper in [(-1, 1), (0, 1e-7), (-0.004, 0), (-0.02, 0.02), (2, 300), (-1e4, 1e4)]
]
OTHERS = [Mixture.of(Laplaces, mean=0.5, scale=scale) for scale in (1e-5, 0.02, 1, 100)]
OTHERS += [Mixture.of(Normals, mean=0.5, sd=2)]
CASES = [(prior, None) for prior in UNIFORMS + OTHERS]
CASES += [(prior, df) for prior in UNIFORMS for df in (1, 2, 4.5, 1e4)]


@pytest.mark.parametrize("estimate", [0.3, -4, 15, 60])
@pytest.mark.parametrize(("prior", "df"), CASES)
def test_the_update_is_bayes_rule_by_quadrature(prior, df, estimate):
    data = Normal.of(estimate, 1) if df is None else StudentT.of(estimate, 1, df)
    posterior = update(prior, data)
    (mean,), (sd,), (middle,) = posterior.mean, posterior.sd, posterior.mean + 0.1 * posterior.sd
    ends = getattr(prior.components, "lower", -np.inf), getattr(prior.components, "upper", np.inf)
    edges = np.r_[mean + sd * np.outer([-1, 1], 2.0 ** np.arange(-3, 24, 0.5)).ravel(), middle, 0.5]
    edges = np.r_[edges, estimate + np.array([-16, -4, -1, 1, 4, 16])]
    edges = np.unique(np.clip(edges, *(np.ravel(end)[0] for end in ends)))

    def integral(function, top=np.inf):
        def joint(theta):
            row = theta.reshape(1, -1)
            with np.errstate(divide="ignore"):
                log_joint = data.log_density(row) + np.log(prior.pdf(row[0])) - log_marginal(prior, data)
            return function(theta) * np.exp(log_joint).reshape(theta.shape)

        below = edges[edges <= top]
        start, width = below[:-1, None], np.diff(below)[:, None]
        return integrate.fixed_quad(lambda u: width * joint(start + width * u), 0, 1, n=40)[0].sum()

    assert integral(np.ones_like) == pytest.approx(1, rel=1e-7)
    assert integral(lambda theta: (theta - mean) / sd) == pytest.approx(0, abs=1e-6)
    assert integral(lambda theta: (theta - mean) ** 2) == pytest.approx(sd**2, rel=1e-5, abs=0)
    below = integral(np.ones_like, middle)
    assert posterior.cdf(middle)[0] == pytest.approx(below, rel=1e-5)
    assert posterior.sf(middle)[0] == pytest.approx(1 - below, rel=1e-5)
    shortfall = mean * posterior.cdf(middle) - posterior.mean_below(middle)
    assert shortfall[0] == pytest.approx(integral(lambda theta: mean - theta, middle), abs=1e-5 * sd)
    assert quantile(posterior, below)[0] == pytest.approx(middle, abs=1e-4 * sd)


@pytest.mark.parametrize("prior", [UNIFORMS[0], UNIFORMS[4], OTHERS[2]])
@pytest.mark.parametrize("q", [0.1, 0.8])
def test_a_prior_agrees_with_its_own_quantiles(prior, q):
    x = quantile(prior, q)
    assert (prior.cdf(x)[0], prior.sf(x)[0]) == pytest.approx((q, 1 - q))
    assert prior.mean_below(x)[0] == pytest.approx(integrate.quad(lambda p: quantile(prior, p)[0], 0, q)[0])


@pytest.mark.parametrize(
    "prior", [Mixture.of(Uniforms, lower=2, upper=2), Mixture.of(Laplaces, mean=2, scale=0)]
)
def test_a_component_of_no_width_is_a_point_mass(prior):
    data = Normal.of([2, 5, -1e6], 1)
    posterior = update(prior, data)
    np.testing.assert_allclose(log_marginal(prior, data), data.log_density(np.array(2.0)))
    for found, right in [
        (posterior.mean, 2),
        (posterior.sd, 0),
        (posterior.mass_at(2), 1),
        (posterior.sf(2), 0),
    ]:
        np.testing.assert_allclose(found, right, atol=1e-15)


def test_a_far_estimate_piles_the_posterior_against_the_edge():
    posterior = update(UNIFORMS[0], Normal.of([1e6 + 1, -1e6 - 1], 1))
    np.testing.assert_allclose(posterior.mean, [1 - 1e-6, 1e-6 - 1], rtol=1e-9)
    np.testing.assert_allclose(posterior.sd, 1e-6, rtol=1e-3)
