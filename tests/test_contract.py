"""What every method in the catalog must do, for every kind of data that it takes."""

from importlib.resources import files

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import assert_r_agrees

import ebpipe
from ebpipe.analysis.fitting import pools
from ebpipe.analysis.scoring import Scorer
from ebpipe.catalog import METHODS

GIVEN_PRIORS = {
    "count": {"prior": {"shape": 2, "rate": 1}},
    "successes": {"prior": {"alpha": 2, "beta": 3}},
    "estimate": {"prior": {"mean": 0, "sd": 2}},
    "z": {"prior": {"mean": 0, "sd": 2}},
}
CASES = [
    pytest.param(name, [role for role in form.split() if role[0] != "["], id=f"{name}-{form.split()[0]}")
    for name, method in METHODS.items()
    for form in method.inputs
    if form not in ("observed", "species")
]
each_case = pytest.mark.parametrize(("method", "roles"), CASES)


def simulate(n=600, seed=1):
    rng = np.random.default_rng(seed)
    effect = rng.normal(0, 3, n) * (rng.random(n) < 0.2)
    return pl.DataFrame(
        {
            "count": rng.poisson(rng.gamma(2, 1.5, n)),
            "successes": rng.binomial(30, rng.beta(3, 6, n)),
            "trials": 30,
            "estimate": (effect + rng.normal(0, 0.5, n)).round(3),
            "se": 0.5,
            "z": (effect + rng.normal(0, 1, n)).round(3),
            "p": np.where(effect == 0, rng.random(n), rng.random(n) ** 4),
            "group": rng.choice(["east", "west"], n),
        }
    )


def fit(table, method, roles, **more):
    options = GIVEN_PRIORS[roles[0]] if method == "bayes" else {}
    return ebpipe.fit(table, method, **{role: role for role in roles}, **options, **more)


def outputs(result, table):
    return result.rows.drop(table.columns, strict=False)


def assert_close(one, other):
    assert_frame_equal(one, other, rel_tol=1e-4, abs_tol=1e-6, check_dtypes=False)


@pytest.mark.parametrize("name", METHODS)
def test_method_has_a_function_and_a_reference(name):
    assert getattr(ebpipe, name).__doc__
    reference = "shape" if name == "auto" else name  # no package has auto: R samples its model
    assert (files("ebpipe") / "r_reference" / f"{reference}.R").is_file()


@each_case
def test_r_agrees_on_each_segment(method, roles):
    result = fit(simulate(1200), method, roles, by="group")
    checks = assert_r_agrees(result)
    passed = checks.filter(status="pass")
    if pools(result.spec):  # one model holds both, and R checks each one's level in it
        assert {"segments' levels", "post_mean"} <= set(passed.filter(segment="(pooled)")["quantity"])
    else:
        assert {"east", "west"} <= set(passed["segment"])


@each_case
def test_row_order_changes_nothing(method, roles):
    table = simulate()
    forward, backward = (outputs(fit(t, method, roles), table) for t in (table, table.reverse()))
    assert_close(forward, backward if METHODS[method].result_curve else backward.reverse())


@each_case
def test_frequency_table_equals_its_rows(method, roles):
    counted = simulate(300).with_columns(units=pl.int_range(300) % 3 + 1)
    expanded = counted[np.repeat(np.arange(300), counted["units"])]
    one, other = fit(counted, method, roles, frequency="units"), fit(expanded, method, roles)
    assert_close(one.parameters.drop("se"), other.parameters.drop("se"))
    assert one.fits["n"].item() == 600
    assert_r_agrees(fit(counted.with_columns(pl.col("units") - 1), method, roles, frequency="units"))


@each_case
def test_unusable_rows_come_back_and_change_nothing(method, roles):
    table = simulate()
    holed = pl.concat([table.clear(1), table])
    clean, result = fit(table, method, roles), fit(holed, method, roles)
    assert result.observations.set_aside == {f"{roles[0]} is missing": 1}
    if not METHODS[method].result_curve:
        assert_frame_equal(result.rows.select(roles), holed.select(roles))
        assert_close(outputs(result, table).slice(1), outputs(clean, table))


@each_case
@pytest.mark.parametrize("picked", [[0], [0, 1], [0] * 20], ids=["one", "two", "constant"])
def test_degenerate_tables_get_an_answer_or_a_refusal(method, roles, picked):
    try:
        rows = fit(simulate()[picked], method, roles).rows
    except ebpipe.InputError as error:
        assert len(str(error)) > 20
    else:
        assert len(rows) == len(picked) or METHODS[method].result_curve
        if "post_mean" in rows:
            assert rows.filter(row_status="ok")["post_mean"].is_finite().fill_null(False).all()


@pytest.mark.parametrize(
    "name", [n for n, m in METHODS.items() if "estimate se" in " ".join(m.inputs) and n != "bayes"]
)
@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_rescaling_rescales(name, factor):
    table = simulate()
    scaled = table.with_columns(pl.col("estimate", "se") * factor)
    one, other = (outputs(fit(t, name, ["estimate", "se"]), table) for t in (table, scaled))
    assert_close(one, other.with_columns(pl.col("^post_.*$") / factor))


@pytest.mark.parametrize(
    ("method", "roles"), [case for case in CASES if METHODS[case.values[0]].has_posterior]
)
def test_a_posterior_gives_intervals_decisions_ranks_and_scores(method, roles):
    table = simulate(200)
    result = fit(table, method, roles, by="group", loss="absolute", threshold=0.3, top=10)
    rows = result.rows
    assert ((rows["post_lower"] <= rows["action"]) & (rows["action"] <= rows["post_upper"])).all()
    assert rows["prob_above"].is_between(0, 1 + 1e-12).all()
    assert rows["prob_top"].sum() == pytest.approx(20, rel=0.05)

    scored = Scorer.from_json(result.scorer.to_json()).score(table)
    assert_close(scored, result.score(table))
    # A new row is news about the prior, where a fitted one has had its say.
    assert ((scored["post_mean"] - rows["post_mean"]).abs() <= 0.5 * rows["post_sd"]).all()
    assert METHODS[method].is_bayesian or np.allclose(scored["post_mean"], rows["post_mean"])
    assert result.score(table.with_columns(group=pl.lit("north")))["post_mean"].is_not_null().all()
