"""The R worker, and that a check can fail."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import ebpipe
from ebpipe.core.families import Gammas
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Model, Shape
from ebpipe.core.priors.conjugate.fitting import Conjugate
from ebpipe.validation.bridge import R, RError
from ebpipe.validation.validate import validate
from ebpipe.validation.verdicts import judge

TABLE = pl.DataFrame({"x": np.random.default_rng(0).negative_binomial(2, 0.4, 300)})


def test_a_wrong_estimator_is_rejected_and_the_last_good_fit_stays(ebpipe_cli, monkeypatch):
    TABLE.write_csv("claims.csv")
    command = ("fit", "claims.csv", "gamma_poisson", "--count", "x")
    assert ebpipe_cli(*command)[0] == 0
    good = ebpipe_cli("sql", "from parameters")[1]

    def off_by_a_tenth(self, sample, rng):
        fit = right(self, sample, rng)
        wrong = {
            name: (p := fit.parameters[name])._replace(value=p.value * 1.1) for name in ("shape", "rate")
        }
        prior = Mixture.of(Gammas, shape=wrong["shape"].value, rate=wrong["rate"].value)
        return replace(fit, parameters={**fit.parameters, **wrong}, model=Model(Shape(prior)))

    right = Conjugate.fit
    monkeypatch.setattr(Conjugate, "fit", off_by_a_tenth)
    status, _, messages = ebpipe_cli(*command, "--set", "seed=1")
    assert status == 1
    assert "R disagrees" in messages
    assert ebpipe_cli("sql", "from parameters")[1] == good
    kept = ebpipe_cli(
        "sql", "select distinct run_id from history.validations where status = 'fail'", "--format", "json"
    )
    assert json.loads(kept[1]) == [{"run_id": 2}]
    assert ebpipe_cli("validate")[0] == 1


def test_a_wrong_update_is_caught(monkeypatch):
    monkeypatch.setattr(
        Gammas, "given", lambda self, data: Gammas(self.shape + data.count + 1e-3, self.rate + 1)
    )
    checks = validate(ebpipe.fit(TABLE, "gamma_poisson", count="x"))
    assert "post_mean" in checks.filter(status="fail")["quantity"]


@pytest.mark.parametrize(
    ("kind", "python", "r", "status"),
    [
        ("agree", [1, np.nan, np.inf], [1.0005, np.nan, np.inf], "pass"),
        ("agree", [1, 2], [1, 2.1], "fail"),
        ("agree", [1, np.nan], [1, 2], "fail"),
        ("agree", [1], [1, 1], "fail"),
        ("agree", [1], [np.nan], "r_failed"),
        ("agree", [], [], "not_run"),
        ("no_worse", [-10], [-11], "python_better"),
        ("no_worse", [-11], [-10], "fail"),
    ],
)
def test_verdicts(kind, python, r, status):
    values = {"python": np.array(python, float), "r": np.array(r, float), "scale": np.ones(1)}
    assert judge({"kind": [kind], "tolerance": [1e-3], **values})["status"] == status


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("stop('no')", "no"),
        ("Sys.sleep(60)", "no answer in 0.5 s"),
        ("tools::pskill(Sys.getpid(), 9)", "crashed"),
    ],
)
def test_the_worker_outlives_trouble(code, message):
    with pytest.raises(RError, match=message):
        R.evaluate(code, timeout=0.5)
    assert R.evaluate("x + 1", {"x": [1, 2]}).tolist() == [2, 3]


def test_text_stays_text_in_r():
    text = ["'); stop('ran'); ('", "`é`\n"]
    assert R.evaluate("x", {"x": text}) == text


def test_a_large_fit_is_checked_on_a_sample_and_says_so():
    rng = np.random.default_rng(0)
    exposure = rng.uniform(1, 2, 300_000)
    table = {"x": rng.poisson(exposure * rng.gamma(2, 1, len(exposure))), "e": exposure}
    checks = validate(ebpipe.fit(table, "gamma_poisson", count="x", exposure="e", intervals="none"))
    by_r = checks.filter(pl.col("quantity") != "row_status")
    assert by_r["note"].str.contains("seeded sample").all(ignore_nulls=False)
    assert set(checks["status"]) <= {"pass", "python_better"}


def test_r_works_from_a_script_with_no_main_guard(tmp_path):
    script = tmp_path / "plain.py"
    script.write_text("print('once')\nfrom ebpipe.validation.bridge import R\nprint(R.evaluate('6 * 7')[0])")
    assert subprocess.check_output([sys.executable, script], text=True).split() == ["once", "42.0"]


def test_a_fit_of_an_earlier_version_is_not_held_against_todays(ebpipe_cli):
    shutil.unpack_archive(Path(__file__).parent / "warehouse/format-1.zip", "old")
    folder = str(next(Path("old").rglob("ebpipe.duckdb")).parent)
    name = json.loads(ebpipe_cli("sql", "from analyses", "--format", "json", "--warehouse", folder)[1])[0]
    assert ebpipe_cli("validate", name["analysis"], "--warehouse", folder, "--json", "checks.json")[0] == 0
    assert "An earlier version made this fit" in Path("checks.json").read_text()
