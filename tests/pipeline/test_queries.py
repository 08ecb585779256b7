"""Queries: over other analyses' results, in the project's folder and in its time zone."""

import polars as pl
import pytest
from projects import CLAIMS, UNCHECKED, Folder, policies

from ebpipe.core.errors import InputError
from ebpipe.pipeline import analyse
from ebpipe.pipeline.project import load_project


def queried(name, query):
    return f'[analyses.{name}]\nquery = """{query}"""\nmethod = "robbins"\ncount = "claims"\n'


CHAIN = (
    UNCHECKED
    + queried("last", "select claims from results.middle")
    + queried("middle", 'with r as (from RESULTS . "Claims") select claims, post_mean as rate from r')
    + CLAIMS
)


def test_a_query_reads_the_results_of_this_run(tmp_path):
    folder = Folder.make(tmp_path, CHAIN)
    assert [folder.kinds(), folder.kinds()] == [["published"] * 3, ["unchanged"] * 3]
    folder.write(50)
    assert folder.kinds() == ["published"] * 3
    assert folder.rows("select rate from results.middle") == folder.rows(
        "select post_mean from results.claims"
    )
    assert folder.one("select count(*) from results.last") == 50


def test_what_reads_a_held_failed_or_rejected_analysis_keeps_its_last_fit(tmp_path):
    def disagree(job, result):
        return analyse.validate(job, result).with_columns(status=pl.lit("fail"))

    folder = Folder.make(tmp_path, CHAIN, rows=60)
    folder.run()
    folder.write(30)
    last, middle, _ = folder.run().outcomes
    assert (last.kind, middle.kind) == ("held", "held")
    assert middle.message == "It reads the results of 'claims', which was held."
    folder.write(70)
    assert folder.kinds(validate=disagree) == ["failed", "failed", "rejected"]
    (tmp_path / "policies.csv").unlink()
    assert folder.kinds() == ["failed"] * 3
    assert folder.one("select count(*) from results.last") == 60


def test_a_cycle_is_named_and_a_comment_or_a_string_makes_none(tmp_path):
    a, b = queried("a", "from results.b"), queried("b", "from results.a")
    with pytest.raises(InputError, match=r"cycle: (a reads b reads a|b reads a reads b)"):
        load_project(Folder.make(tmp_path, a + b).config)
    with pytest.raises(InputError, match="cycle: b reads b"):
        load_project(Folder.make(tmp_path, queried("b", "from results.b")).config)
    b = queried("b", "select 1 as claims, 'from results.a' as words -- from results.a")
    assert load_project(Folder.make(tmp_path, a + b).config).waves() == [["b"], ["a"]]


def test_a_query_runs_in_the_folder_and_the_time_zone_of_its_project(tmp_path, monkeypatch):
    query = "select claims, hour(timestamptz '2026-01-01 00:00Z') as hour from 'policies.csv'"
    folder = Folder.make(tmp_path / "sales, 2026", f"{UNCHECKED}{queried('q', query)}")
    monkeypatch.chdir(tmp_path)
    policies(7).write_csv("policies.csv")
    folder.run()
    assert folder.rows("select count(*), min(hour) from results.q") == [(40, 0)]
    folder.config.write_text(f'timezone = "Asia/Tokyo"\n{folder.config.read_text()}')
    folder.run()
    assert folder.one("select min(hour) from results.q") == 9


def test_a_query_may_give_an_interval(tmp_path):
    query = "select claims, to_days(policy::int) as wait, [interval 1 month] as waits from raw.policies"
    folder = Folder.make(tmp_path, UNCHECKED + queried("q", query) + CLAIMS)
    assert folder.kinds() == ["published"] * 2
    assert folder.one("select max(wait::interval) = interval 39 days from results.q")


@pytest.mark.parametrize("select", ["{} as claims", "* replace ({} as claims)"])
def test_a_query_may_read_a_role_from_text_itself(tmp_path, select):
    query = f"select {select.format('ltrim(claims, chr(36))::int')} from raw.prices"
    folder = Folder.make(tmp_path, f'{UNCHECKED}datasets.prices.path = "prices.csv"\n{queried("q", query)}')
    (tmp_path / "prices.csv").write_text("item,claims\na,$1\nb,$2\nc,$7\n")
    assert folder.kinds() == ["published"]


def test_a_file_that_lacks_what_a_role_is_made_from_is_bad_input(tmp_path):
    summed = queried("summed", "select sum(claims) as claims from raw.policies group by policy")
    mended = queried("mended", "select coalesce(claims, n) as claims from raw.policies")
    folder = Folder.make(tmp_path, UNCHECKED + summed + mended + CLAIMS)
    policies(9).rename({"claims": "n"}).write_csv(tmp_path / "policies2.csv")
    outcomes = folder.run().outcomes
    assert [outcome.kind for outcome in outcomes] == ["failed", "published", "failed"]
    assert "'policies2.csv' has no column 'claims'" in outcomes[0].message
