"""The warehouse's scoring macros, against `result.score`."""

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ebpipe
from ebpipe import catalog
from ebpipe.analysis.scoring import Scorer
from ebpipe.warehouse.database import Warehouse, locked, writing

COUNTS = {"count": "x", "exposure": "years"}
SHARES = {"successes": "wins", "trials": "games"}
EFFECTS = {"estimate": "y", "se": "se"}
METHODS = {
    "poisson": ("gamma_poisson", COUNTS),
    "binomial": ("beta_binomial", SHARES),
    "normal": ("normal", EFFECTS),
}
TARIFF = {"covariates": ["age", "model"], "categorical": ["model"]}
GIVEN = ", covariates := {Age: age, model: model}"

# Each way to fit: more arguments, and the macro's segment and covariates.
# `segment` and `model` are columns of the warehouse's own views too, and must not be taken for them.
WAYS = {
    "whole": ({}, "null", ""),
    "by": ({"by": "segment"}, "segment", ""),
    "by_number": ({"by": "band"}, "band", ""),
    "by_two": ({"by": ["segment", "model"]}, "[segment, model]", ""),
    "separate": ({"by": "segment", "pooling": "none"}, "segment", ""),
    "plugin": (TARIFF | {"intervals": "plugin"}, "null", GIVEN),
    "covariates": (TARIFF, "null", GIVEN),
    "by_and_covariates": (TARIFF | {"by": "segment"}, "segment", GIVEN),
}
EVERYTHING = TARIFF | {"by": "segment", "trend": True}
MIXTURES = {
    **{f"auto_{kind}": ("auto", kind, EVERYTHING) for kind in METHODS},
    **{f"trend_{kind}": (method, kind, EVERYTHING) for kind, (method, _) in METHODS.items()},
    "auto_alone": ("auto", "normal", {"trend": False}),
    "auto_plugin": ("auto", "binomial", {"intervals": "plugin"}),
    "atoms": ("npmle", "binomial", EVERYTHING),
    "spline": ("g_model", "poisson", {"intervals": "plugin"}),
    "per_se": ("ash", "normal", {"components": "normal", "se_power": 0.5, "by": "segment"}),
    "hyperprior": ("hierarchical", "poisson", {"by": "segment"}),
}
BOUNDARIES = {
    "equal_counts": ("poisson", {"x": [2] * 8, "years": 1}),
    "no_counts": ("poisson", {"x": [0] * 8, "years": 1}),
    "equal_shares": ("binomial", {"wins": [9, 10, 11, 10], "games": 100}),
    "no_wins": ("binomial", {"wins": [0] * 4, "games": 9}),
    "all_wins": ("binomial", {"wins": [9] * 4, "games": 9}),
    "all_or_nothing": ("binomial", {"wins": [0, 9, 0, 0], "games": 9}),
    "equal_effects": ("normal", {"y": [1.0, 1.1, 0.9, 1.0], "se": 1}),
}


def simulated(seed, n, segments, models):
    rng = np.random.default_rng(seed)
    age, group = rng.normal(size=n), rng.integers(0, len(segments), n)
    years, games, se = rng.uniform(0.5, 4, n), rng.integers(0, 20, n), rng.uniform(0.3, 1, n)
    effect = 0.3 * age + 0.4 * group + np.log(years * (games + 3) * se / 20) + rng.normal(0, se)
    return pl.DataFrame(
        {
            "segment": [segments[i] for i in group],
            "band": group / 2,
            "model": [models[i] for i in rng.integers(0, len(models), n)],
            "age": age,
            "x": rng.poisson(np.exp(effect) * years),
            "years": years,
            "wins": rng.binomial(games, 1 / (1 + np.exp(-effect))),
            "games": games,
            "y": rng.normal(effect, se),
            "se": se,
        }
    )


@pytest.fixture(scope="module")
def new_rows():
    rows = simulated(1, 80, ["north", " é/è / a\\ ", None, "unseen"], ["van", "car", "unseen", None])
    sound = rows.drop_nulls().filter(model="van").head(1)
    faults = [
        {"x": -1, "wins": 99, "se": 0},
        {"x": 0.5, "wins": 0.5, "se": -1},
        {"x": None, "games": None, "y": None},
        {"years": np.nan, "games": np.inf, "y": np.nan},
        {"x": 1, "years": 0, "wins": -1, "se": np.inf},
        {"age": None},
        {"x": 0, "years": 0, "wins": 0, "games": 0},
        {"wins": 5, "games": 5},
        {"x": 4000, "years": 3000, "wins": 300, "games": 9000, "y": 40, "se": 0.01},
    ]
    more = [sound.with_columns(**{name: pl.lit(v) for name, v in fault.items()}) for fault in faults]
    return pl.concat([rows, *more], how="vertical_relaxed")


@pytest.fixture(scope="module")
def results():
    table = simulated(0, 300, ["north", "é/è / a\\", None], ["van", "car"])
    found = {"slabs": ebpipe.fit(table, "ash", **EFFECTS, components="uniform", intervals="plugin")}
    found["formula"] = ebpipe.fit(table, "normal", **EFFECTS, covariates=["log(years)"])
    for name, (method, kind, arguments) in MIXTURES.items():
        found[name] = ebpipe.fit(table, method, **METHODS[kind][1], **arguments)
    for kind, (method, roles) in METHODS.items():
        found |= {f"{kind}_{way}": ebpipe.fit(table, method, **roles, **WAYS[way][0]) for way in WAYS}
    for name, (kind, columns) in BOUNDARIES.items():
        found[name] = ebpipe.fit(pl.DataFrame(columns), METHODS[kind][0], **METHODS[kind][1])
    return found


@pytest.fixture(scope="module")
def connection(tmp_path_factory, results, new_rows):
    warehouse = Warehouse(tmp_path_factory.mktemp("warehouse"))
    with locked(warehouse), writing(warehouse) as draft:
        for name, result in results.items():
            draft.execute(
                "insert into history.analyses (run_id, analysis, outcome) values (1, ?, 'published')", [name]
            )
            draft.execute("insert into history.scorers values (1, ?, ?)", [name, result.scorer.to_json()])
    with duckdb.connect(warehouse.database, read_only=True) as published:
        published.register("new_rows", new_rows.with_row_index())
        yield published


def assert_same_scores(connection, result, new_rows, name, kind, segment="null", covariates=""):
    call = f"score_{kind}('{name}', {segment}, {', '.join(METHODS[kind][1].values())}{covariates})"
    scored = connection.sql(
        f"select unnest(score) from (select index, {call} as score from new_rows) order by index"
    ).pl()
    expected = result.score(new_rows).select(
        "post_mean", post_sd=pl.when(pl.col("row_status") == "ok").then("post_sd")
    )
    assert 0 < scored["post_mean"].null_count() < len(scored)
    assert_frame_equal(scored, expected, rel_tol=1e-10, abs_tol=1e-14)


@pytest.mark.parametrize("kind", METHODS)
@pytest.mark.parametrize("way", WAYS)
def test_macros_equal_python(connection, results, new_rows, kind, way):
    name = f"{kind}_{way}"
    assert_same_scores(connection, results[name], new_rows, name, kind, *WAYS[way][1:])


@pytest.mark.parametrize("name", MIXTURES)
def test_mixtures_and_trends(connection, results, new_rows, name):
    _, kind, arguments = MIXTURES[name]
    segment, covariates = arguments.get("by", "null"), GIVEN * ("covariates" in arguments)
    if arguments.get("trend"):
        assert results[name].scorer.pooled.predictor.trend
    assert_same_scores(connection, results[name], new_rows, name, kind, segment, covariates)


def test_sql_knows_which_methods_take_the_mean_of_the_averaged_prior(connection):
    query = "select model ->> 'method' from scorers join scoring_shapes using (analysis) where is_bayesian"
    assert {name for (name,) in connection.sql(query).fetchall()} == {
        name for name, method in catalog.METHODS.items() if method.is_bayesian
    }


@pytest.mark.parametrize("shape", [1e-9, 0.3, 99, 101, 1e6, 1e15])
def test_evidence_keeps_its_digits(connection, shape):
    ((found,),) = connection.execute("select ebpipe_log_rising(1 / ?::double, 50)", [shape]).fetchall()
    assert found == pytest.approx(np.log1p(np.arange(50) / shape).sum(), rel=1e-13, abs=1e-13)


@pytest.mark.parametrize("kind", METHODS)
def test_the_view_of_conjugate_priors_has_each_segments_own(connection, results, kind):
    name = f"{kind}_by_and_covariates"
    query = "select segment, fitted.mean from conjugate_priors where analysis = ? and segment is not null"
    means = dict(connection.execute(query, [name]).fetchall())
    assert means == pytest.approx(dict(results[name].prior["segment", "mean"].rows()))


@pytest.mark.parametrize("name", BOUNDARIES)
def test_boundary_fits(connection, results, new_rows, name):
    assert results[name].fits["status"].item() == "boundary"
    assert_same_scores(connection, results[name], new_rows, name, BOUNDARIES[name][0])


def test_labels_match_in_any_spelling(connection, results):
    def mean(segment, model):
        call = (
            "score_poisson('poisson_by_and_covariates', ?, 3, 1, covariates := {age: 0, model: ?::varchar})"
        )
        return connection.execute(f"select {call}.post_mean", [segment, model]).fetchall()[0][0]

    assert mean("e\u0301/è  / a\\", "van\u200b") == mean("é/è / a\\", "van") != mean("unseen", "van")
    dates = "select distinct ebpipe_tidy(unnest(['4 Mar 2023', 'March 4, 2023', '2023/3/4', '2023-03-04']))"
    assert connection.execute(dates).fetchall() == [("2023-03-04",)]


def test_the_closed_form(connection, results):
    shape, rate = results["poisson_whole"].prior.select("shape", "rate").row(0)
    ((mean,),) = connection.sql("select score_poisson('Poisson_Whole', null, '3', 2).post_mean").fetchall()
    assert mean == pytest.approx((shape + 3) / (rate + 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("score_poisson('nothing', null, 1, 1)", "No analysis named nothing"),
        ("score_normal('slabs', null, 1, 1)", "not conjugate"),
        ("score_normal('formula', null, 1, 1, covariates := {years: 2})", r"term log\(years\), which SQL"),
        ("score_normal('poisson_whole', null, 1, 1)", "fitted to poisson data"),
        ("score_poisson('poisson_covariates', null, 1, 1)", "depends on age"),
        ("score_poisson('poisson_covariates', null, 1, 1, covariates := {age: 1})", "depends on model"),
        ("score_poisson('poisson_by_two', 'north', 1, 1)", "2 `by` columns"),
        ("score_poisson('poisson_by', ['north', 'van'], 1, 1)", "one `by` column"),
        ("score_poisson('poisson_by', now(), 1, 1)", "Give it as text"),
    ],
)
def test_what_cannot_be_scored_is_an_error(connection, call, message):
    with pytest.raises(duckdb.Error, match=message):
        connection.sql(f"select {call}.post_mean").fetchall()


def test_a_stored_scorer_scores_as_the_fit_does(results, new_rows):
    for result in results.values():
        assert_frame_equal(Scorer.from_json(result.scorer.to_json()).score(new_rows), result.score(new_rows))
