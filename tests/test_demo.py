"""`ebpipe demo`, through the real flow, and the published values read back by SQL."""

import os
import subprocess

import duckdb
import pytest


@pytest.fixture(scope="module")
def sql(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    environment = os.environ | {"PREFECT_HOME": str(folder / "prefect")}
    environment.pop("PREFECT_API_URL", None)
    done = subprocess.run(["ebpipe", "demo"], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (folder / "warehouse/reports/report.html").exists()
    with duckdb.connect(folder / "warehouse/ebpipe.duckdb", read_only=True) as connection:
        yield lambda query: [value for row in connection.execute(query).fetchall() for value in row]


def parameters(analysis, *names, column="value"):
    selects = (f"max({column}) filter (name = '{name}')" for name in names)
    return f"select {', '.join(selects)} from parameters where analysis = '{analysis}'"


def log_likelihood(analysis):
    return f"select log_likelihood from fits where analysis = '{analysis}'"


def new_species(analysis, estimator, efforts, columns="new_species"):
    rows = f"results.{analysis} where estimator = '{estimator}' and t in {efforts}"
    return f"select {columns} from {rows} order by t"


# Each figure must hold to one in the last place that is printed.
PUBLISHED = {
    "select post_mean from results.insurance_robbins where claims < 7": (
        ".16798 .36295 .52720 1.33333 1.42857 6.00000 1.75000"
    ),
    "select post_mean from results.insurance_gamma": (
        ".16419 .39823 .63228 .86632 1.10037 1.33441 1.56845 1.80250"
    ),
    parameters("insurance_gamma", "shape", "rate"): "0.701512 3.272686",
    log_likelihood("insurance_gamma"): "-5348.040",
    new_species("butterflies", "good_toulmin", "(0.5, 1)", "new_species, se"): "45.171 5.911 75.000 22.383",
    new_species("butterflies", "fisher_gamma", "(0.5, 1, 2)"): "47.07 79.53 123.95",
    parameters("butterflies", "shape", "scale", "chao1"): "0.0896 105.2 595.053",
    parameters("butterflies", "chao1", column="se"): "22.659",
    log_likelihood("butterflies"): "-1362.547",
    parameters("shakespeare_species", "missing_mass"): "0.01625",
    new_species("shakespeare_species", "good_toulmin", "(1)", "new_species, se"): "11486.0 177.6",
    parameters("shakespeare_g_model", "S"): "0.0055350",
    "select g, g_se, g_bias, g_corrected from curves.shakespeare_g_model where curve = 'prior' limit 1": (
        "0.00177802 0.00015101 0.00014207 0.01842631"
    ),
    "select sum(weight) filter (mean < 0.205), sum(weight) filter (mean > 0.795) from priors "
    "where analysis = 'lymph_nodes_polynomial'": "0.5912 0.0594",
    log_likelihood("lymph_nodes_polynomial"): "-1959.67",
    parameters("lymph_nodes_spline", "objective"): "1984.460",
    "select g, g_se from curves.lymph_nodes_spline where curve = 'prior' limit 1": "0.1232578 0.0087033",
    "select cdf, cdf_se from curves.lymph_nodes_spline where curve = 'prior' and round(theta, 3) = 0.2": (
        "0.5910638 0.0182757"
    ),
    parameters("lymph_nodes_beta", "alpha", "beta"): "0.317887 0.995417",
    log_likelihood("lymph_nodes_beta"): "-1951.1688",
    "select post_mean from results.baseball where player = 'Clemente'": ".29391",
    "select post_mean from results.baseball_arcsine where player = 'Clemente'": ".29013",
    "select sum((hits / at_bats - later_hits / later_at_bats) ^ 2), "
    "sum((post_mean - later_hits / later_at_bats) ^ 2) from results.baseball": "0.0857 0.0268",
    "select count(*) from results.prostate_bh where p_adjusted <= 0.1": "27.0",
    "select count(*) from results.prostate_bonferroni where p_adjusted <= 0.05": "4.0",
    "select count(*) from results.prostate_bh_two_sided where p_adjusted <= 0.1": "59.0",
    parameters("prostate_local_fdr", "null_mean", "null_sd", "pi0"): "0.0035 1.0858 0.9974",
    parameters("sales_shared_rate", "shape", "rate"): "6.667 1.518",
    parameters("sales_shared_rate", "shape", "rate", column="se"): "2.357 0.720",
    "select post_mean, post_sd from results.sales_shared_rate": "5.0498 0.0318",
    "select 7 * prob_buyer from results.buyer_or_browser where did = 'asks'": "3.000000",
}


@pytest.mark.parametrize("query", PUBLISHED, ids=PUBLISHED.values())
def test_published_value(sql, query):
    printed = PUBLISHED[query].split()
    assert sql(query) == [
        pytest.approx(float(text), abs=10.0 ** -len(text.split(".")[1])) for text in printed
    ]


def test_sales_are_within_stans_monte_carlo_error(sql):
    # Stan's figures rest on 357 effective draws. These bounds are two of its standard errors.
    shape, rate = sql(parameters("sales_by_day", "shape", "rate"))
    assert shape == pytest.approx(4.990, abs=2 * 0.213 / 357**0.5)
    assert rate == pytest.approx(0.996, abs=2 * 0.043 / 357**0.5)


def test_r_agrees_with_every_study(sql):
    assert sql("select quantity from validations where status in ('fail', 'r_failed')") == []
    assert sql("select analysis from validations where status = 'not_run' and quantity = 'post_mean'") == []
    passed = "select analysis from validations where status = 'pass'"
    assert sql(f"select analysis from history.analyses except {passed}") == []


def test_every_result_traces_to_its_input_and_versions(sql):
    assert sql(
        "select count(*) from analyses where input_hash is null or arguments is null or seed is null"
    ) == [0]
    r_version, packages = sql("select r_version, r_packages from runs")
    assert r_version.startswith("4.")
    assert "deconvolveR" in packages
