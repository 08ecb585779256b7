import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from polars.testing import assert_frame_equal, assert_series_equal
from projects import CLAIMS, UNCHECKED, Folder

import ebpipe
from ebpipe.analysis.scoring import Scorer
from ebpipe.catalog import METHODS

TERMS = ["log(size)", "bs(age, df=4)", "scale(size):zone"]
QUICK = {"count": "n", "intervals": "plugin"}


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 1200
    size, age, zone = rng.choice([1, 2, 4, 9.5], n), rng.binomial(14, 0.3, n), rng.choice(list("abc"), n)
    mean = size ** np.where(zone == "a", 0.7, 0.3) * np.exp(np.sin(age / 2))
    columns = {"size": size, "age": age, "zone": zone, "kind": rng.integers(1, 3, n)}
    return pl.DataFrame(columns | {"n": rng.poisson(mean * rng.gamma(4, 0.25, n))})


def fit(table, *covariates, **options):
    return ebpipe.fit(table, "gamma_poisson", covariates=list(covariates), **QUICK, **options)


@pytest.mark.parametrize(
    ("covariates", "reference"),
    [
        (["log (SIZE)"], "np.log(size)"),
        (["age", "I(age^2 / 10)"], "age + I(age**2)"),
        (["poly(age, 3)"], "age + I(age**2) + I(age**3)"),
        (["bs(age, knots=[3, 6])"], "bs(age, knots=[3, 6])"),
        (["cr(age, df=4)"], "cr(age, df=4, constraints=None) - 1"),
        (["ns(age, 3)"], "cr(age, df=3, constraints='center')"),
        (["np.log(size) * zone"], "np.log(size) * zone"),
        (["zone", "zone:center(age)"], "zone + zone:age"),
        (["zone:C(kind)"], "zone:C(kind)"),
        (["I(age > 4) + sqrt(size)"], "I(age > 4) + np.sqrt(size)"),
    ],
)
def test_terms_fit_as_a_negative_binomial_regression_does(table, covariates, reference):
    model = smf.negativebinomial(f"n ~ {reference}", table.to_pandas()).fit(
        disp=False, maxiter=500, gtol=1e-7
    )
    mean, shape = model.predict(), 1 / model.params["alpha"]
    expected = (shape + table["n"].to_numpy()) / (shape / mean + 1)
    np.testing.assert_allclose(fit(table, *covariates).rows["post_mean"], expected, rtol=1e-4)


@pytest.mark.parametrize("method", [name for name, method in METHODS.items() if method.learns_prior])
def test_a_term_is_the_same_as_a_column_that_holds_it(table, method):
    table = table.head(150).with_columns(logged=pl.col("size").log(), trials=60, se=1.0)
    roles = {"beta_binomial": {"successes": "n", "trials": "trials"}}.get(method, {"count": "n"})
    roles = {"estimate": "n", "se": "se"} if method in ("normal", "ash") else roles
    term, column = (ebpipe.fit(table, method, covariates=c, **roles) for c in ("log(size)", "logged"))
    assert_frame_equal(term.rows, column.rows)
    assert_frame_equal(term.backtest, column.backtest)


def test_what_is_learned_is_the_same_for_shuffled_and_for_grouped_rows(table):
    terms = [*TERMS, "poly(size, 2)", "cr(center(age), df=3)"]
    stray = table.head(1).with_columns(age=pl.lit(99, pl.Int64), n=pl.lit(-1, pl.Int64))
    expected = fit(table, *terms).covariates
    assert fit(pl.concat([table.reverse(), stray]), *terms).covariates == expected
    assert fit(table.group_by(table.columns).len(), *terms, frequency="len").covariates == expected
    (scaling,) = expected[2].factors[0].learned.values()
    assert scaling == pytest.approx({"centre": table["size"].mean(), "scale": table["size"].std()})


def test_a_stored_term_scores_new_rows_as_it_did_the_fitted_ones(table):
    result = fit(table, *TERMS, "poly(age, 2):kind", "ns(size, 2):kind")
    scorer = Scorer.from_json(result.scorer.to_json())
    assert_frame_equal(scorer.score(table.head(3)), result.rows.head(3))
    renamed = table.head(3).rename(str.upper).with_columns(pl.lit(0).alias("log(size)"))
    np.testing.assert_allclose(scorer.score(renamed)["post_mean"], result.rows["post_mean"][:3])


@pytest.mark.parametrize("term", ["bs(age, df=5)", "cr(age, df=4)"])
def test_a_spline_is_flat_beyond_its_range(table, term):
    ages = [-50, table["age"].min(), table["age"].max(), 500]
    means = fit(table, term).score(pl.DataFrame({"age": ages, "n": 2}))["post_mean"]
    assert means[0] == means[1] != means[2] == means[3]


def test_rows_with_no_value_are_set_aside_with_the_reason(table):
    seen = table.filter((pl.col("zone") != "c") | (pl.col("kind") == 1))
    new = pl.DataFrame({"size": [2, 0, None, 2, 2], "zone": list("aaaxc"), "kind": 2, "n": 1})
    assert fit(seen, "I(log(size) > 1)", "zone*C(kind)").score(new)["row_status"].to_list() == [
        "ok",
        "I(log(size) > 1) has no value",
        "size is missing or not a number",
        "zone has a value that the fit never saw",
        "zone:kind has a combination that the fit never saw",
    ]
    rows = fit(table, "bs(log(age), df=4)").rows
    assert (rows["row_status"] != "ok").to_list() == (table["age"] == 0).to_list()


@pytest.mark.parametrize(
    "name", ["log(size)", "size*age", "yield", "Sepal.Length", "cost (€)", "exit()", "_1"]
)
def test_a_columns_own_name_is_just_that_column(table, name):
    named = table.with_columns(pl.col("age").alias(name))
    assert_series_equal(fit(named, name).rows["post_mean"], fit(table, "age").rows["post_mean"])
    quoted = f"sqrt({name})" if name.replace(".", "").isidentifier() else f"sqrt(`{name}`)"
    assert_series_equal(fit(named, quoted).rows["post_mean"], fit(table, "sqrt(age)").rows["post_mean"])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("sise", "Unknown column 'sise'. Did you mean 'size'"),
        ("log(sise):zone", "Unknown column 'sise'. Did you mean 'size'"),
        ("cost (eur)s", r"Did you mean 'cost \(eur\)'"),
        ("lg(size)", "Unknown function 'lg'. Did you mean 'log'"),
        ("age^2", r"within I\(\)"),
        ("age / size", r"within I\(\)"),
        ("log(size", "neither a column nor a term"),
        ("log(2)", "reads no column"),
        ("log(size, 2)", "one argument"),
        ("bs(age, df=1000)", "up to 30"),
        ("bs(age, dof=4)", "Did you mean 'df'"),
        ("bs(age, knots=[99])", "within the values' range"),
        ("ns(age, 1)", "a larger df"),
        ("poly(size, 5)", "needs 6 distinct values"),
        ("log(bs(age))", "within arithmetic"),
        ("log(zone)", "zone is missing or not a number"),
        ("C(age):bs(age, df=9):zone", "past the limit"),
    ],
)
def test_a_bad_term_is_explained(table, term, message):
    with pytest.raises(ebpipe.InputError, match=message):
        fit(table.with_columns(pl.col("age").alias("cost (eur)")), term)


@pytest.mark.parametrize(
    "term", ["I(open('made', 'w') and age)", "{age.tofile('made') + age}", "bs(age, df=open('made', 'w'))"]
)
def test_no_term_runs_as_code(table, term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ebpipe.InputError):
        fit(table, term)
    stored = json.loads(fit(table, "sqrt(age)").scorer.to_json())
    stored["covariates"][0]["factors"][0]["text"] = term
    with pytest.raises(ebpipe.InputError):
        Scorer.from_json(json.dumps(stored)).score(table)
    assert not Path("made").exists()


def test_terms_pass_through_the_warehouse(table, ebpipe_cli):
    command = ["fit", "t.csv", "gamma_poisson", "--count", "n", "--covariates", *TERMS, "--no-validate"]
    table.write_csv("t.csv")
    assert ebpipe_cli(*command, "--out", "fitted.parquet")[0] == 0
    result = ebpipe.fit(table, "gamma_poisson", count="n", covariates=TERMS)
    assert_frame_equal(pl.read_parquet("fitted.parquet"), result.rows)
    assert ebpipe_cli("score", "t.csv", "--out", "scored.parquet")[0] == 0
    assert_frame_equal(pl.read_parquet("scored.parquet"), result.score(table))


def test_the_gate_reads_tonights_rows_with_the_stored_terms(table, tmp_path):
    folder = Folder.make(tmp_path, f"{UNCHECKED}{CLAIMS.replace('id = [', '# ')}covariates = {TERMS}")
    usual, kinds = table.rename({"n": "claims"}), []
    for night in (
        usual[:600],
        usual[600:].rename(str.upper),
        usual[:600].with_columns(pl.col("claims") * 100),
    ):
        night.write_csv(tmp_path / "policies.csv")
        kinds.append(folder.run().outcomes[0].kind)
    assert kinds == ["published", "published", "held"]


def test_plain_columns_load_no_formula_library():
    code = """
import sys, ebpipe, polars as pl
table = pl.DataFrame({"n": [0, 1, 5, 9], "x (m)": [1, 2, 3, 2]})
ebpipe.fit(table, "gamma_poisson", count="n", covariates="x (m)")
sys.exit("formulaic" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
