"""One label in several spellings."""

import json
import unicodedata

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ebpipe
from ebpipe.analysis.scoring import Scorer

DECOMPOSED = unicodedata.normalize("NFD", "Málaga")


def table_of(labels):
    rng = np.random.default_rng(0)
    rates = rng.gamma(2, 1, 40 * len(labels)) * np.tile(np.arange(1, len(labels) + 1), 40)
    return pl.DataFrame({"place": labels * 40, "x": rng.poisson(rates)})


def fit(labels, **roles):
    return ebpipe.fit(table_of(labels), "gamma_poisson", count="x", **(roles or {"by": "place"}))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["La  Paz", "La Paz", "La\u00a0Paz\u200b", "Lima"], ["La Paz"] * 3 + ["Lima"]),
        ([DECOMPOSED, "Málaga", "Ｍálaga", "Malaga"], ["Málaga"] * 3 + ["Malaga"]),
        (["2023-03-04", "4 Mar 2023", "March 4th, 2023", "2023/3/4 00:00:00"], ["2023-03-04"] * 4),
        (["2023-03-04", "04/03/2023", "25/03/2023", "?"], ["2023-03-04", "2023-03-04", "25/03/2023", "?"]),
        (["2023-03-04", "3/4/23", "3/25/2023"], ["2023-03-04", "2023-03-04", "3/25/2023"]),
        (["2023-03", "Mar 2023", "2023-04"], ["2023-03", "2023-03", "2023-04"]),
    ],
)
@pytest.mark.parametrize("role", ["by", "covariates"])
def test_spellings_of_a_label_are_one(written, meant, role):
    one, other = fit(written, **{role: "place"}), fit(meant, **{role: "place"})
    assert_frame_equal(one.rows.drop("place"), other.rows.drop("place"), rel_tol=1e-4)
    assert set(one.parameters["segment"] + one.parameters["name"]) == set(
        other.parameters["segment"] + other.parameters["name"]
    )
    assert one.rows["place"].to_list() == written * 40


@pytest.mark.parametrize(
    "labels",
    [
        ["01/02/2023", "02/01/2023"],
        ["1.2.10", "1.2.11", "01.2.10", "1-2-10"],
        ["2024.1", "2024.10", "2024.01"],
        ["2010-11", "2011-12", "2012-13"],
        ["x²", "x2"],
    ],
)
def test_labels_that_only_look_alike_stay_as_written(labels):
    assert fit(labels).fits["segment"].to_list() == sorted(labels)


@pytest.mark.parametrize(
    "labels", [["2023-03-04", "04/03/2023"], ["4 Mar 2023", "13/01/2023", "1/14/2023", "3/4/2023"]]
)
def test_mixed_dates_in_doubt_are_refused(labels):
    with pytest.raises(ebpipe.InputError, match=r"'place'.*day cannot be told from the month"):
        fit(labels)


def test_labels_that_differ_in_case_stay_apart_and_are_named(caplog):
    assert fit(["Aa", "aa", "b"]).fits["segment"].to_list() == ["Aa", "aa", "b"]
    assert "kept apart: 'Aa', 'aa'." in caplog.text
    assert fit(["a", "b"]).notes == []


def test_sightings_are_counted_by_label():
    seen = {"name": ["Poa annua", "Poa  annua", "Poa alpina", "Bellis", "Bellis", "Bellis"]}
    assert ebpipe.fit(seen, "species", species="name").parameters.row(0)[1:3] == ("species", 3)


def test_new_rows_find_their_segment_in_any_spelling():
    table = table_of([DECOMPOSED, "a / b", "4 Mar 2023"]).with_columns(kind=pl.lit("one  kind"))
    result = ebpipe.fit(table, "gamma_poisson", count="x", by=["place", "kind"], intervals="plugin")
    new = table_of(["Málaga", "a  / b", "2023-03-04"]).with_columns(kind=pl.lit("one kind"))
    assert_frame_equal(result.score(new).drop("place", "kind"), result.rows.drop("place", "kind"))


def test_stored_segments_that_are_twins_keep_their_own_priors():
    result = fit(["La+Paz", "La Paz"], by="place", intervals="plugin")
    stored = Scorer.from_json(json.dumps(json.loads(result.scorer.to_json())).replace("La+Paz", "La  Paz"))
    assert_frame_equal(stored.score(table_of(["La  Paz", "La Paz"])).drop("place"), result.rows.drop("place"))
