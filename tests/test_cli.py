import io
import json
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ebpipe
from ebpipe.cli.parser import build_parser
from ebpipe.pipeline.project import load_project

FIT = ("fit", "claims.csv", "gamma_poisson", "--count", "claims", "--exposure", "years", "--by", "region")


@pytest.fixture
def claims(ebpipe_cli):
    rng = np.random.default_rng(0)
    years = rng.integers(1, 4, 400) / 2
    table = pl.DataFrame(
        {
            "policy": [f"{i:03}" for i in range(400)],
            "region": rng.choice(["NA", "EU", "it's"], 400),
            "claims": np.append(-1, rng.poisson(rng.gamma(2, 1, 399) * years[1:])),
            "years": years,
        }
    )
    table.write_csv("claims.csv")
    return table


def test_fit_stores_and_writes_what_python_gives(ebpipe_cli, claims):
    status, out, messages = ebpipe_cli(*FIT, "--set", "level=0.9", "--out", "scored.parquet", "--no-validate")
    assert status == 0
    assert "shape" in out
    assert "1 of 400 rows set aside: count is negative" in messages
    assert "Checks against R: not run" in messages
    expected = ebpipe.fit(claims, "gamma_poisson", count="claims", exposure="years", by="region", level=0.9)
    assert_frame_equal(pl.read_parquet("scored.parquet"), expected.rows)

    stored = pl.DataFrame(json.loads(ebpipe_cli("sql", "from results.claims", "--format", "json")[1]))
    assert_frame_equal(stored, expected.rows)
    for view, frame in {
        "fits": expected.fits,
        "parameters": expected.parameters,
        "priors": expected.prior,
    }.items():
        text = ebpipe_cli("sql", f"select * exclude (analysis, run_id) from {view}", "--format", "csv")[1]
        assert_frame_equal(pl.read_csv(io.StringIO(text), schema=frame.schema), frame)


def test_score_applies_the_stored_prior(ebpipe_cli, claims):
    ebpipe_cli(*FIT, "--no-validate")
    status, out, _ = ebpipe_cli("score", "claims.csv")
    assert status == 0
    expected = ebpipe.fit(claims, "gamma_poisson", count="claims", exposure="years", by="region").score(
        claims
    )
    assert_frame_equal(pl.read_csv(io.StringIO(out), schema=expected.schema), expected)


def test_validate_checks_a_stored_fit_and_sees_it_tampered_with(ebpipe_cli, claims):
    ebpipe_cli(*FIT, "--no-validate")
    status, out, _ = ebpipe_cli("validate", "claims", "--json", "-")
    assert status == 0
    assert "MASS::glm.nb" in {row["reference"] for row in json.loads(out) if row["status"] == "pass"}

    (stored,) = Path("warehouse/data/results").iterdir()
    pl.read_parquet(stored).with_columns(pl.col("post_mean") * 1.01).write_parquet(stored)
    status, _, messages = ebpipe_cli("validate")
    assert status == 1
    assert "stored post_mean" in messages


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("fit", "absent.csv", "gamma_poisson", "--count", "claims"), "No file matches"),
        (("fit", "claims.csv", "gamma_poisson", "--count", "clams"), "Did you mean 'claims'"),
        ((*FIT, "--set", "level"), "OPTION=VALUE"),
        ((*FIT, "--out", "claims.csv"), "would overwrite the input"),
        ((*FIT, "--out", "scored.docx"), "must end in one of"),
        (("sql", "select 1"), "There is no warehouse"),
        (("run",), "ebpipe init"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(ebpipe_cli, claims, arguments, message):
    status, out, messages = ebpipe_cli(*arguments)
    assert (status, out) == (2, "")
    assert message in messages
    assert not Path("warehouse/ebpipe.duckdb").exists()


def test_a_ragged_file_adds_a_failed_run_and_changes_nothing_else(ebpipe_cli, claims):
    def stored():
        views = ("history.analyses", "history.loads", "history.fits", "results.claims", "raw.claims")
        return [ebpipe_cli("sql", f"from {view}", "--format", "csv") for view in views]

    ebpipe_cli(*FIT, "--no-validate")
    before = stored()
    Path("claims.csv").write_text(Path("claims.csv").read_text() + "400,EU\n")
    status, _, messages = ebpipe_cli(*FIT)
    assert status == 2
    assert "line 402" in messages
    assert stored() == before
    runs = json.loads(ebpipe_cli("sql", "from runs order by run_id", "--format", "json")[1])
    assert [run["status"] for run in runs] == ["ok", "failed"]
    assert "line 402" in runs[1]["message"]


def test_sql_cannot_change_the_warehouse(ebpipe_cli, claims):
    ebpipe_cli(*FIT, "--no-validate")
    assert ebpipe_cli("sql", "delete from history.fits")[0] == 2


def test_init_overwrites_nothing(ebpipe_cli):
    assert ebpipe_cli("init")[0] == 0
    assert ebpipe_cli("init")[0] == 2


def test_the_example_in_each_help_parses():
    parser = build_parser()
    (commands,) = parser._subparsers._group_actions
    for name, command in commands.choices.items():
        example = shlex.split(command.format_help().splitlines()[-1])
        assert example[:2] == ["ebpipe", name]
        assert parser.parse_args(example[1:]).handler


@pytest.mark.parametrize(
    ("arguments", "method"),
    [
        ("t.csv --count n", "auto"),
        ("t.csv --count n robbins", "robbins"),
        ("t.csv --p p", "p_adjust"),
        ("t.csv --species name", "species"),
        ("plots.csv --wide", "species"),
    ],
)
def test_the_roles_choose_a_method_that_is_left_out(ebpipe_cli, arguments, method):
    n = np.arange(30) % 7
    pl.DataFrame({"n": n, "p": (n + 1) / 9, "name": [f"s{i * i % 23}" for i in range(30)]}).write_csv("t.csv")
    Path("plots.csv").write_text("plot,oak,ash,elm,yew\nnorth,1,0,5,1\nsouth,0,2,9,0\n")
    assert ebpipe_cli("fit", *arguments.split(), "--no-validate")[0] == 0
    assert ebpipe_cli("sql", "select method from fits", "--format", "csv")[1].split() == ["method", method]


def test_init_writes_a_project_with_the_default_method(ebpipe_cli):
    ebpipe_cli("init")
    assert load_project(Path("ebpipe.toml")).analyses["claims"].spec.method.name == "auto"
