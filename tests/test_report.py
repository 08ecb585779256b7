"""The page that a warehouse gives: its verdict, its cache, and how a browser shows it."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from projects import CLAIMS, UNCHECKED, Folder, policies

from ebpipe.cli.summary import show_run
from ebpipe.core.errors import InputError
from ebpipe.pipeline import analyse
from ebpipe.report import drawing, page
from ebpipe.report.page import write_report
from ebpipe.validation.verdicts import SCHEMA, judge, of_column
from ebpipe.warehouse.database import locked, reading, writing

HOSTILE = '<script>document.title = "run"</script> $x^$ & 東京'


def text_of(path):
    body = re.sub(r"<style>.*?</style>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def r_gives(value, *more):
    """A validation step in which Python's shape is 1.5 and R's is `value`."""
    finding = {"kind": ["agree"], "reference": ["MASS::fitdistr"], "quantity": ["shape"], "tolerance": [1e-4]}
    values = {"python": pl.Series([1.5]).to_numpy(), "r": pl.Series([value]).to_numpy(), "scale": [1.0]}
    row = judge(finding | values | {"seconds": [0.25]}) | {
        "versions": "R 4.5.3, MASS 7.3",
        "python_seconds": 0.004,
    }
    return lambda job, result: pl.DataFrame([{"segment": "all", **r} for r in (row, *more)], SCHEMA)


def test_the_page_opens_with_the_verdict_and_gives_the_comparison(tmp_path):
    folder = Folder.make(tmp_path, CLAIMS.replace("backtest = false", "backtest = true"), rows=2000)
    folder.run(validate=r_gives(1.50002))
    with locked(folder.warehouse):
        path = write_report(folder.warehouse)
    text = text_of(path)
    assert path == folder.warehouse.reports / "report.html"
    assert "1 analysis fitted, and R agrees." in text[:150]
    assert "Did shrinkage help? 1 of 1" in text
    assert "Needs attention Nothing" in text
    mean = folder.one("select value from parameters where name = 'prior_mean'")
    assert f"Across 2,000 units, the average true rate is {mean:.3g}" in text
    assert "MASS::fitdistr R 4.5.3, MASS 7.3 shape Passed 1.5 1.50002 2e-5 0.0001 4 ms 250 ms" in text


def test_a_misfit_is_published_and_its_advice_is_given_once(tmp_path, capsys):
    rng = np.random.default_rng(0)
    clusters = pl.DataFrame({"x": rng.normal(rng.choice([-4, 4], 900)), "group": rng.integers(0, 3, 900)})
    analysis = '[analyses.a]\ndataset = "t"\nmethod = "normal"\nz = "x"\nby = "group"\n'
    folder = Folder.make(tmp_path, f'{UNCHECKED}[datasets.t]\npath = "t.csv"\n{analysis}')
    clusters.write_csv(tmp_path / "t.csv")
    fit = ["fit", tmp_path / "t.csv", "normal", "--z", "x", "--by", "group", "--no-validate", "--name", "a"]
    for command in (fit, ["status"]):
        assert folder.cli(*command) == 0
        assert "".join(capsys.readouterr()).count("Use auto.") == 1
    clusters.tail(-1).write_csv(tmp_path / "t.csv")
    for kind in ("published", "unchanged"):
        run = folder.run()
        assert [outcome.kind for outcome in run.outcomes] == [kind]
        with reading(folder.warehouse) as connection:
            show_run(connection, run)
        assert "".join(capsys.readouterr()).count("Use auto.") == 1
    assert folder.rows("select distinct status from fits") == [("misfit",)]

    text = text_of(write_report(folder.warehouse))
    assert "Needs attention a : Misfit: The units are more" in text
    assert text.count("Use auto.") == 2  # there, and in its own section
    assert re.search(r"Does the model fit\? Misfit .* \(pooled\) shape \S+ \S+ Misfit", text)

    fits = "select count(distinct run_id) from history.diagnostics"
    assert (folder.one(fits), folder.cli("prune", "--keep", "1"), folder.one(fits)) == (2, 0, 1)
    assert (folder.cli("drop", "a"), folder.one("select count(*) from diagnostics")) == (0, 0)


def test_the_verdict_counts_the_published_columns_that_were_checked(tmp_path, capsys):
    folder = Folder.make(tmp_path)
    columns = {"post_mean": "pass", "post_sd": "not_run"}
    rows = [
        of_column({"reference": "R", "quantity": name, "status": s, "note": None})
        for name, s in columns.items()
    ]
    run = folder.run(validate=r_gives(1.5, *rows))
    with reading(folder.warehouse) as connection:
        show_run(connection, run)
    folder.cli("status")
    assert capsys.readouterr().out.count("; 1 of 2 published columns checked") == 2
    assert "2 passed, 1 not run; 1 of 2 published columns checked" in text_of(write_report(folder.warehouse))


def test_checks_that_were_not_run_are_never_shown_as_passed(tmp_path):
    folder = Folder.make(tmp_path)
    folder.run(validate=analyse.validate)
    text = text_of(write_report(folder.warehouse))
    assert "1 analysis fitted, not checked against R." in text
    assert "Validation was switched off." in text
    assert not re.search(r"(?i)passed|agrees", text)

    folder.write(50)
    broken = {"reference": "VGAM::vglm", "quantity": "fit", "status": "r_failed", "note": "singular matrix"}
    folder.run(validate=r_gives(1.5, broken))
    text = text_of(write_report(folder.warehouse))
    assert "Agrees where checked 1 passed, 1 failed in R" in text
    assert "R could not finish a check: singular matrix" in text


def test_a_rejected_or_failed_attempt_leads_the_page_until_it_is_mended(tmp_path):
    folder = Folder.make(tmp_path, CLAIMS)
    folder.run(validate=r_gives(1.5))
    folder.write(50)
    folder.run(validate=r_gives(1.75))
    text = text_of(write_report(folder.warehouse))
    assert "1 analysis could not be published." in text[:150]
    assert "claims was rejected in run 2. R disagrees on shape. The fit of run 1 stays published." in text
    assert "shape Failed 1.5 1.75 0.25" in text
    assert "Drift over runs" not in text

    (tmp_path / "policies.csv").write_text("policy,other\n1,2\n")
    folder.run()
    assert "claims failed in run 3." in text_of(write_report(folder.warehouse))

    folder.write(60)
    folder.run(validate=r_gives(1.5))
    text = text_of(write_report(folder.warehouse))
    assert "could not be published" not in text
    assert "Drift over runs" in text


def test_rows_set_aside_and_boundary_fits_need_attention(tmp_path):
    folder = Folder.make(tmp_path)
    pl.DataFrame({"policy": range(31), "claims": [2] * 30 + [None]}).write_csv(tmp_path / "policies.csv")
    folder.run()
    opening = text_of(write_report(folder.warehouse)).partition("gamma_poisson")[0]
    assert "1 row set aside: count is missing." in opening
    assert "The fit is at a boundary." in opening


def test_notes_on_the_input_are_shown_and_messages_lose_their_folders(tmp_path):
    folder = Folder.make(tmp_path)
    folder.run()
    folder.run()
    with locked(folder.warehouse), writing(folder.warehouse) as connection:
        connection.execute("""
            update history.loads set notes = ['Lines 1 to 2 are a title.'];
            update history.analyses set notes = ['Two labels differ only in case.'] where run_id = 1;
            update history.analyses set outcome = 'failed',
                message = 'No ''/home/Ann Lee/a.csv'' in /srv/ann/in.'
            where run_id = 2
        """)
    text = text_of(write_report(folder.warehouse))
    assert "Lines 1 to 2 are a title. Two labels differ only in case." in text
    assert "claims failed in run 2. No 'a.csv' in in." in text


def test_an_unchanged_analysis_is_not_drawn_again(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(drawing, "picture", lambda chart, study: (drawn.append(chart) or "data:,", ""))
    folder = Folder.make(tmp_path)
    folder.run()
    first = write_report(folder.warehouse).read_text()
    once = len(drawn)
    assert write_report(folder.warehouse).read_text() == first
    assert folder.kinds() == ["unchanged"]
    write_report(folder.warehouse)
    assert len(drawn) == once > 0

    (kept,) = folder.warehouse.work.rglob("*.json")
    kept.write_text('{"name": ')
    write_report(folder.warehouse)
    assert len(drawn) == 2 * once

    folder.write(70)
    folder.run()
    assert "Across 70 units" in text_of(write_report(folder.warehouse))
    assert not kept.exists()


def test_a_figure_that_fails_is_named_and_tried_again(tmp_path, monkeypatch, caplog):
    folder = Folder.make(tmp_path)
    folder.run()
    with monkeypatch.context() as patch:
        patch.setattr(drawing, "picture", lambda chart, study: 1 / 0)
        assert "The prior This figure could not be drawn." in text_of(write_report(folder.warehouse))
    assert "could not be drawn" not in text_of(write_report(folder.warehouse))


def test_figures_past_the_size_limit_are_left_out(tmp_path, monkeypatch):
    folder = Folder.make(tmp_path)
    folder.run()
    monkeypatch.setattr(page, "PICTURE_BYTES", 1000)
    path = write_report(folder.warehouse, tmp_path / "new" / "small.html")
    assert "<img" not in path.read_text()
    assert "Across 40 units" in text_of(path)
    with pytest.raises(InputError, match="Cannot write"):
        write_report(folder.warehouse, tmp_path / "new")
    assert not list(tmp_path.glob(".*"))


@pytest.fixture(scope="module")
def awkward_page(tmp_path_factory):
    """Two analyses, with markup and an unbreakable word for labels."""
    by_region = CLAIMS.partition("[analyses.claims]")[2] + 'by = ["region"]'
    config = f"{UNCHECKED}{CLAIMS}\n[analyses.{'by_region_' * 6}]{by_region}"
    folder = Folder.make(tmp_path_factory.mktemp("awkward"), config)
    labels = pl.Series([HOSTILE] * 200 + ["x" * 300] * 50 + ["a\x01b"] * 50)
    table = policies(300).with_columns(region=labels, policy=pl.format("<b>{}$_$", "policy"))
    table.write_csv(folder.path / "policies.csv")
    assert folder.kinds(validate=r_gives(1.5)) == ["published"] * 2
    return write_report(folder.warehouse)


def test_labels_stay_text_in_the_page_and_in_its_figures(awkward_page):
    source = awkward_page.read_text(encoding="utf-8")
    assert "<script" not in source
    assert HOSTILE in text_of(awkward_page)
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', source))
    drawings = [ElementTree.fromstring(base64.b64decode(s)) for s in re.findall(r'base64,([^"]*)', source)]
    labels = {text for svg in drawings for text in svg.itertext()}
    assert "<script>docum…" in labels
    assert any(label.endswith("$_$") for label in labels)


FRAME = """<iframe width="{width}" height="800" srcdoc="{page}" onload="
    const view = this.contentWindow, root = view.document.documentElement;
    root.querySelectorAll('details').forEach(details => details.open = true);
    this.replaceWith(JSON.stringify({{
        overflow: root.scrollWidth - root.clientWidth,
        loads: view.performance.getEntriesByType('resource').length,
        scripts: view.document.scripts.length,
        images: [...view.document.images].map(image => image.naturalWidth),
    }}))"></iframe>"""


def test_in_a_browser_at_phone_and_desktop_widths(awkward_page, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("Chromium is not on PATH.")
    frame = tmp_path / "frame.html"  # a headless window cannot be as narrow as a phone, but a frame can
    source = html.escape(awkward_page.read_text(encoding="utf-8"))
    frame.write_text("".join(FRAME.format(width=w, page=source) for w in (360, 1280)), encoding="utf-8-sig")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, frame.as_uri()], capture_output=True, text=True, timeout=90, check=True)
    phone, desktop = map(json.loads, re.findall(r'\{"overflow":.*?\}', shown.stdout))
    for seen in (phone, desktop):
        images = seen.pop("images")
        assert seen == {"overflow": 0, "loads": 0, "scripts": 0}
        assert len(images) >= 8 and all(images)
