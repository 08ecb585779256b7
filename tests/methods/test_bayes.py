import numpy as np
import polars as pl
import pytest
from scipy import stats
from support import assert_r_agrees, parameter

import ebpipe
from ebpipe.methods.bayes import bayes

SHOP = {"buyer": {"asks": 0.9, "silent": 0.1}, "browser": {"asks": 0.3, "silent": 0.7}}
FIFTH = {"buyer": 0.2, "browser": 0.8}
NUMBERS = pl.DataFrame({"y": [0, 3, 10], "n": [0, 10, 10], "x": [-1.0, 0.5, 30.0], "se": 2.0, "df": 4})


def test_buyer_or_browser():
    actions = {"greet": {"buyer": 0, "browser": 1}, "ignore": {"buyer": 5, "browser": 0}}
    table = pl.DataFrame({"did": ["asks", "silent", "sings", None]})
    result = ebpipe.fit(table, "bayes", observed="did", prior=FIFTH, likelihood=SHOP, actions=actions)
    rows = result.rows
    assert rows["prob_buyer"].to_list() == pytest.approx([3 / 7, 1 / 29, None, None])
    assert rows["log_evidence"][0] == pytest.approx(np.log(0.42))
    assert rows["post_state"].to_list() == ["browser", "browser", None, None]
    assert rows["action"].to_list() == ["greet", "ignore", None, None]
    assert rows["expected_loss"][0] == pytest.approx(4 / 7)
    assert "does not list" in rows["row_status"][2]
    assert_r_agrees(result)


def test_states_are_equally_likely_by_default():
    fit = bayes(observed=["x"], likelihood={"a": {"x": 0.4}, "b": {"x": 0.2}})
    assert fit.columns["prob_a"] == pytest.approx([2 / 3])


def test_updating_twice_equals_updating_once_on_both():
    options = {"prior": FIFTH, "likelihood": SHOP}
    both = ebpipe.fit(pl.DataFrame({"a": ["asks"], "b": ["silent"]}), "bayes", observed=["a", "b"], **options)
    turns = ebpipe.fit(
        pl.DataFrame({"a": ["asks", "silent"]}), "bayes", observed="a", sequential=True, **options
    )
    again = bayes(observed=["silent"], prior={"buyer": 3, "browser": 4}, likelihood=SHOP).columns[
        "prob_buyer"
    ]
    assert turns.rows["prob_buyer"].to_list() == pytest.approx([3 / 7, again.item()])
    assert both.rows["prob_buyer"].item() == pytest.approx(again.item()) == parameter(turns, "prob_buyer")
    assert turns.fits["log_likelihood"].item() == pytest.approx(both.fits["log_likelihood"].item())
    assert_r_agrees(both)
    assert_r_agrees(turns)


def test_a_long_run_of_evidence_can_be_undone():
    even = {"a": {"x": 0.9, "y": 0.1}, "b": {"x": 0.1, "y": 0.9}}
    fit = bayes(observed=["x", "y"], frequency=[5000, 5000], likelihood=even, sequential=True)
    assert fit.columns["prob_a"] == pytest.approx([1, 0.5])


@pytest.mark.parametrize(
    ("roles", "prior", "mode", "evidence"),
    [
        ({"count": "y"}, {"shape": 0.5, "rate": 1}, [0, 1.25, 4.75], stats.nbinom.pmf(3, 0.5, 0.5)),
        ({"successes": "y", "trials": "n"}, {"alpha": 1, "beta": 1}, [None, 0.3, 1], 1 / 11),
        (
            {"estimate": "x", "se": "se"},
            {"mean": 0, "sd": 2},
            [-0.5, 0.25, 15],
            stats.norm.pdf(0.5, 0, 8**0.5),
        ),
        (
            {"estimate": "x", "se": "se", "df": "df"},
            {"at": [1, -1]},
            [-1, 1, 1],
            stats.t.pdf(0.5, 4, [-1, 1], 2).mean(),
        ),
        ({"successes": "y", "trials": "n"}, {"at": [0, 1], "weight": [3, 1]}, [0, None, 1], 0),
    ],
    ids=["gamma", "beta", "normal", "grid", "ruled out"],
)
def test_priors_on_a_number(roles, prior, mode, evidence):
    result = ebpipe.fit(NUMBERS, "bayes", **roles, prior=prior)
    assert result.rows["post_mode"].to_list() == pytest.approx(mode)
    assert np.exp(result.rows["log_evidence"][1]) == pytest.approx(evidence)
    assert_r_agrees(result)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": [1]}, "needs a prior"),
        ({"count": [1], "prior": {"alpha": 1, "beta": 1}}, "does not go with Poisson"),
        ({"count": [1], "prior": {"shape": 0, "rate": 1}}, "shape must be positive"),
        ({"count": [1], "prior": {"at": [-1, 1]}}, "cannot be negative"),
        ({"count": [1], "prior": {"at": [0]}}, "rules out every row"),
        ({"observed": ["asks"]}, "two or more states"),
        ({"observed": ["ask"], "likelihood": SHOP}, "Did you mean 'asks'"),
        ({"observed": ["asks"], "likelihood": SHOP, "prior": {"buyer": 0.2}}, "for each state"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ebpipe.InputError, match=message):
        bayes(**arguments)
