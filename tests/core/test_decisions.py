import numpy as np
import pytest
from support import r_eval

from ebpipe.core.decisions.losses import check_loss, decide
from ebpipe.core.decisions.risk import (
    Experiment,
    bayes_risk,
    bayes_rule,
    dominates,
    james_stein_risk,
    minimax,
    risk,
)
from ebpipe.core.errors import InputError
from ebpipe.core.families import Atoms, Betas, Gammas, Normals
from ebpipe.core.mixture import Mixture

GAMMA = Mixture.of(Gammas, shape=2, rate=1)
SHIP = {"ship": {"up_to": 0, "slope": -1}, "hold": {"above": 0, "slope": 1}}


def test_linear_loss_takes_a_quantile():
    assert decide(GAMMA, {"under": 3, "over": 1})["action"] == pytest.approx([2.69263], abs=5e-6)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("squared", "(t - a)^2"),
        ("absolute", "abs(t - a)"),
        ({"under": 3, "over": 1}, "3 * pmax(t - a, 0) + pmax(a - t, 0)"),
    ],
)
def test_r_finds_the_same_action_by_search(loss, formula):
    best = r_eval(f"""
        cost <- function(a) {{
          f <- function(t) ({formula}) * (0.3 * dgamma(t, 2, 1) + 0.7 * dgamma(t, 9, 2))
          integrate(f, 0, a, rel.tol = 1e-11)$value + integrate(f, a, Inf, rel.tol = 1e-11)$value
        }}
        unlist(optimize(cost, c(0, 20), tol = 1e-8))
    """)
    found = decide(Mixture.of(Gammas, [0.3, 0.7], shape=[2, 9], rate=[1, 2]), loss)
    assert [found["action"].item(), found["expected_loss"].item()] == pytest.approx(best, rel=1e-5)


def test_pieces_add_up_as_r_integrates_them():
    pieces = [{"above": 1, "up_to": 3, "constant": 2, "slope": 4}, {"above": 3, "constant": 30}]
    in_r = r_eval(
        "integrate(\\(t) (2 + 4 * t) * dgamma(t, 2), 1, 3)$value + 30 * pgamma(3, 2, lower.tail = FALSE)"
    )
    found = decide(GAMMA, {"audit": 50, "pass": pieces})
    assert found["action"].tolist() == ["pass"]
    assert found["expected_loss"] == pytest.approx(in_r)


def test_a_point_mass_on_an_edge_counts_as_up_to_it():
    loss = {"audit": 9, "pass": {"above": 1, "constant": 10}}
    assert decide(Mixture.of(Atoms, [3, 1], at=[1, 2]), loss)["expected_loss"] == pytest.approx([2.5])


def test_a_row_with_no_posterior_gets_no_action():
    posterior = Mixture(np.array([[1, 0, np.nan], [0, 1, np.nan]]), Atoms(np.array([[-1.0], [1.0]])))
    assert decide(posterior, SHIP)["action"].tolist() == ["hold", "ship", None]
    np.testing.assert_array_equal(decide(posterior, "absolute")["action"], [-1, 1, np.nan])


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ("square", "Did you mean 'squared'"),
        ({"under": 0, "over": 1}, "must be positive"),
        ({"under": 3, "ovr": 1}, "A loss is"),
        ({"a": 1, "b": {"slop": 1}}, "Did you mean 'slope'"),
        ({"a": 1, "b": {"above": 2, "up_to": 1}}, "less than"),
    ],
)
def test_bad_losses_are_refused(loss, message):
    with pytest.raises(InputError, match=message):
        check_loss(loss)


@pytest.mark.parametrize("route", ["prior", "marginal"])
def test_bayes_risk_of_the_normal_model(route):
    prior = Mixture.of(Normals, mean=0, sd=3**0.5)
    assert bayes_risk(bayes_rule(prior), Experiment.normal(reach=20), prior, route=route) == pytest.approx(
        3 / 4
    )


@pytest.mark.parametrize(
    ("experiment", "prior", "loss"),
    [
        (Experiment.binomial(12), Mixture.of(Betas, alpha=2, beta=5), "absolute"),
        (Experiment.poisson(2), GAMMA, {"under": 3, "over": 1}),
        (Experiment.normal(reach=20), Mixture.of(Normals, [4, 1], mean=[0, 0.5], sd=[0, 1]), SHIP),
    ],
)
def test_both_routes_agree_and_no_rule_beats_bayes(experiment, prior, loss):
    best = bayes_risk(bayes_rule(prior, loss), experiment, prior, loss)
    by_prior = bayes_risk(bayes_rule(prior, loss), experiment, prior, loss, route="prior")
    assert by_prior == pytest.approx(best, rel=1e-3)  # a kink in the loss limits the quadrature
    other = (lambda data: np.where(data.raw > 0, "ship", "hold")) if loss is SHIP else lambda data: data.raw
    assert best < bayes_risk(other, experiment, prior, loss)


def test_dominance_and_minimax():
    theta, coins = np.linspace(0, 1, 21), Experiment.binomial(16)
    raw = risk(lambda data: data.raw, coins, theta)
    level = risk(lambda data: (data.successes + 2) / 20, coins, theta)
    assert level == pytest.approx(np.full(21, 1 / 100))
    assert minimax(raw=raw, level=level) == "level"
    assert not any([dominates(raw, level), dominates(level, raw), dominates(raw, raw)])
    assert dominates(raw, risk(lambda data: data.raw + 0.1, coins, theta))


def test_risk_refuses_outcomes_that_do_not_reach():
    with pytest.raises(InputError, match="raise `largest`"):
        risk(lambda data: data.raw, Experiment.poisson(), 5000)


def test_james_stein_beats_the_raw_estimate_more_as_n_grows():
    curve = james_stein_risk([3, 10, 100, 10_000], spread=1)
    share = curve["james_stein"] / curve["raw"]
    assert (np.diff(share, prepend=1) < 0).all()
    assert share[-1] == pytest.approx(0.5, abs=1e-3)
    x = np.random.default_rng(1).normal(1, 1, (100_000, 10))
    shrunk = x * (1 - 8 / (x**2).sum(axis=1, keepdims=True))
    assert ((shrunk - 1) ** 2).sum(axis=1).mean() == pytest.approx(curve["james_stein"][1], rel=0.01)
