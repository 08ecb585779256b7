"""Broken nights are held, and ordinary ones are not."""

import os
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from nights import BREAKS, KINDS, MEASUREMENTS, RATES, Kind, measurements, night, rates, segments
from projects import Folder, policies

import ebpipe
from ebpipe.analysis.scoring import Scorer
from ebpipe.core.errors import InputError
from ebpipe.pipeline.prior_change import prior_change
from ebpipe.pipeline.project import load_project


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def change(kind, before, after):
    old, new = (ebpipe.fit(table, kind.method, **kind.roles, intervals="plugin") for table in (before, after))
    return prior_change(Scorer.from_json(old.scorer.to_json()), dict(old.fits["segment", "n"].rows()), new)


def test_the_five_broken_nights_are_stopped_and_the_good_fit_stays(tmp_path, rng):
    folder, good = KINDS["rates"].project(tmp_path), rates(rng)
    night(folder, good)
    half, three, blank, zeros, renamed = (night(folder, *spoil(good)) for spoil in BREAKS.values())
    assert [half.kind, three.kind, blank.kind, zeros.kind] == ["held"] * 4
    assert f"{len(good) // 2} usable rows, against {len(good):,}" in half.message
    mean = folder.one("select mean from priors")
    assert f"collapsed: it has mean 0 and sd 0, against mean {mean:.3g}" in zeros.message
    assert (renamed.kind, renamed.bad_input) == ("failed", True)
    assert "'night1.csv' has no column 'x'" in renamed.message
    assert folder.rows("select run_id, n_rows from analyses") == [(1, len(good))]
    assert folder.one("select count(*) from results.a") == len(good)
    assert night(folder, good).kind == "unchanged"


@pytest.mark.parametrize("how", ["half the rows", "all 0"])
def test_a_night_stays_held_until_it_is_accepted_and_is_then_the_baseline(tmp_path, rng, how):
    folder, good = KINDS["rates"].project(tmp_path), rates(rng)
    night(folder, good)
    assert [night(folder, *BREAKS[how](good)).kind for _ in range(2)] == ["held", "held"]
    assert folder.rows("select outcome, run_id from status") == [("held", 1)]
    assert folder.kinds(accept=["A"]) == ["published"]
    assert folder.one("select accepted from analyses")
    assert night(folder, *BREAKS[how](good.tail(-9))).kind == "published"
    with pytest.raises(InputError, match="Unknown analysis 'b'"):
        folder.run(accept=["b"])


def test_rows_are_judged_against_the_least_of_the_last_fits(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("ebpipe.pipeline.gate.NIGHTS", 2)
    folder, table = KINDS["rates"].project(tmp_path), rates(rng)
    kinds = [night(folder, table.head(n)).kind for n in (300, 900, 199, 200, 900, 901, 599)]
    assert kinds == ["published", "published", "held", "published", "published", "published", "held"]


def test_a_frequency_table_that_loses_its_units_is_held(tmp_path, rng):
    kind = KINDS["frequency table"]
    folder, table = kind.project(tmp_path), kind.table(rng)
    night(folder, table)
    assert " units, against " in night(folder, table.with_columns(pl.col("units") // 2)).message


def test_a_table_too_short_to_fit_is_held_and_impossible_values_fail(tmp_path, rng):
    folder, table = Kind("local_fdr", {"z": "x"}, None).project(tmp_path), measurements(rng)
    night(folder, table)
    short = night(folder, table.head(3))
    assert short.kind == "held"
    assert "3 usable rows" in short.message
    words = night(folder, table.with_columns(x=pl.lit("many")))
    assert (words.kind, words.bad_input) == ("failed", True)


@pytest.mark.parametrize(
    "edit",
    [
        ("gamma_poisson", "hierarchical"),
        ('exposure = "size"', ""),
        ('dataset = "t"', 'query = "from raw.t"'),
        ("[analyses.a]", "[analyses.a]\nexpect = false"),
        ("[analyses.a]", "[analyses.a]\nexpect = { min_rows = 100 }"),
    ],
)
def test_a_change_of_the_analysis_lets_a_short_table_through(tmp_path, rng, edit):
    folder, table = KINDS["rates"].project(tmp_path), rates(rng, 400)
    night(folder, table)
    folder.config.write_text(folder.config.read_text().replace(*edit))
    assert night(folder, table.head(150)).kind == "published"


def test_limits_of_its_own_hold_even_a_first_or_an_unchanged_night(tmp_path, rng):
    table = rates(rng).head(200).with_columns(x=pl.when(pl.row_index() >= 20).then("x"))

    def expecting(limits):
        folder = KINDS["rates"].project(tmp_path, f"expect = {{ {limits} }}")
        return folder.run().outcomes[0]

    table.write_csv(file := tmp_path / "night.csv")
    assert expecting("min_rows = 181").message == "It has 180 usable rows, and min_rows is 181."
    assert expecting("min_rows = 180, max_set_aside = 0.1").kind == "published"
    assert "20 of 200 rows were set aside (10.0%)" in expecting("max_set_aside = 0.05").message
    assert expecting("max_age_hours = 30").kind == "published"
    os.utime(file, (then := time.time() - 31 * 3600, then))
    stale = expecting("max_age_hours = 30")
    assert (stale.kind, stale.message) == (
        "held",
        "Its newest file is 31.0 hours old, and max_age_hours is 30.",
    )
    assert expecting("max_age_hours = 32").kind == "unchanged"


@pytest.mark.parametrize(
    ("expect", "message"),
    [("{ min_row = 3 }", "Did you mean 'min_rows'"), ("{ max_set_aside = 5 }", "<= 1"), ("7", "takes false")],
)
def test_a_mistake_in_expect_is_named(tmp_path, expect, message):
    with pytest.raises(InputError, match=message):
        load_project(KINDS["rates"].project(tmp_path, f"expect = {expect}").config)


def test_a_warehouse_of_format_1_is_a_baseline(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "warehouse" / "format-1.zip") as archive:
        archive.extractall(tmp_path / "warehouse")
    folder = Folder.make(tmp_path, rows=26)
    assert "26 usable rows, against 40 or more in each of the last 2" in folder.run().outcomes[0].message
    policies(50).with_columns(claims=0).write_csv(tmp_path / "policies.csv")
    assert "has collapsed" in folder.run().outcomes[0].message


def test_a_dropped_analysis_starts_afresh(tmp_path):
    folder = Folder.make(tmp_path, rows=90)
    folder.run()
    assert folder.cli("drop", "claims") == 0
    folder.write(30)
    assert folder.kinds() == ["published"]


def test_a_one_off_fit_is_not_gated(ebpipe_cli, rng):
    for rows in (400, 30):
        rates(rng, rows).write_csv("t.csv")
        assert ebpipe_cli("fit", "t.csv", "gamma_poisson", "--count", "x", "--no-validate")[0] == 0


AUTO = [f"auto: {name}" for name in ("40 rows", "rare events", "sparse effects", "heavy tails", "covariates")]


@pytest.mark.parametrize("name", [*(name for name in KINDS if KINDS[name].method != "auto"), *AUTO])
def test_an_ordinary_prior_passes_and_one_of_zeros_does_not(name, rng):
    kind, nights = KINDS[name], 2 if name in AUTO else 4
    tables = [kind.table(rng) for _ in range(nights + 1)]
    assert [change(kind, *tables[i : i + 2]) for i in range(nights)] == [None] * nights
    if "sparse effects" not in name:  # in which nearly every effect is 0 already
        assert change(kind, tables[0], tables[1].with_columns(x=0))


def test_a_prior_that_touches_the_boundary_by_chance_has_not_collapsed(rng):
    kind = replace(KINDS["rates"], table=lambda rng: rates(rng, 300, shape=60, drift=0.03))
    tables = [kind.table(rng) for _ in range(20)]
    spreads = [ebpipe.fit(table, kind.method, **kind.roles).prior["sd"].item() for table in tables]
    assert min(spreads) == 0 < max(spreads)
    assert change(kind, tables[np.argmax(spreads)], tables[np.argmin(spreads)]) is None


@pytest.mark.parametrize("method", ["gamma_poisson", "npmle", "g_model"])
def test_exposure_in_another_unit_is_a_move_and_a_fifth_more_is_not(method, rng):
    kind = Kind(method, RATES, rates)
    assert "has moved" in change(kind, rates(rng), rates(rng).with_columns(pl.col("size") * 12))
    assert change(kind, rates(rng), rates(rng, mean=1.2)) is None


@pytest.mark.parametrize(
    "kind", [Kind("normal", MEASUREMENTS, None), Kind("ash", MEASUREMENTS, None), KINDS["rates"]]
)
def test_a_prior_that_loses_its_spread_and_keeps_its_mean_has_collapsed(kind, rng):
    if kind.roles == RATES:
        before, after = rates(rng), rates(rng, shape=1e9)
    else:
        before, after = (measurements(rng, effects=lambda rng, n, s=s: rng.normal(0, s, n)) for s in (1.5, 0))
    assert "has collapsed" in change(kind, before, after)


def test_among_small_segments_one_may_go_but_not_all_may_collapse(rng):
    def table(spread, *more):
        parts = [rates(rng, 40, shape=1 / spread**2, drift=0) for _ in range(25)]
        return pl.concat(part.with_columns(group=i) for i, part in enumerate([*parts, *more]))

    kind = KINDS["segments"]
    assert change(kind, table(1e-6, rates(rng, 40, 20)), table(1e-6)) is None
    assert "whole table has collapsed" in change(kind, table(1), table(1e-6))
    assert change(replace(kind, method="hierarchical"), table(1), table(1).with_columns(x=0))


@pytest.mark.parametrize(("group", "is_held"), [("b", True), ("swings", False)])
def test_a_segment_of_zeros_holds_the_night_if_it_is_large(rng, group, is_held):
    zeroed = segments(rng).with_columns(x=pl.when(pl.col("group") == group).then(0).otherwise("x"))
    found = change(KINDS["segments"], segments(rng), zeroed)
    assert f"segment '{group}'" in found if is_held else found is None
