"""The gate: why a night's fit should not be published. docs/gate.md states the rule."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

from duckdb import DuckDBPyConnection as Connection

from ebpipe.analysis.observations import Observations
from ebpipe.analysis.result import Result
from ebpipe.analysis.scoring import Scorer
from ebpipe.catalog import ROLES
from ebpipe.core.errors import require
from ebpipe.pipeline.analyse import Job
from ebpipe.pipeline.prior_change import prior_change
from ebpipe.pipeline.project import Expect
from ebpipe.warehouse.database import reading

NIGHTS = 10

# An analysis's last published fits since it was last dropped, the latest first.
BASELINE = """
    select *, (select sum(n) from history.fits where fits.run_id = a.run_id and analysis = $name)
    from (
        select run_id, method, arguments, query, input_hash, n_rows, set_aside
        from history.analyses
        where analysis = $name and outcome = 'published' and run_id > (
            select coalesce(max(run_id), 0) from history.analyses
            where analysis = $name and outcome = 'dropped'
        )
        order by run_id desc
        limit $nights
    ) as a
    order by run_id desc
"""


@dataclass(frozen=True)
class Night:
    run_id: int
    input_hash: str
    usable_rows: int
    units: int


def reasons_to_hold(job: Job, observations: Observations, result: Result | None) -> list[str]:
    """A sentence for each test that fails. With no result, as the fit failed, the rows alone are judged."""
    if not job.analysis.expect:
        return []
    nights, change = [], None
    if job.warehouse.database.exists():
        with reading(job.warehouse) as connection:
            nights = _baseline(connection, job)
            # On the same input only new options or new code can move the prior, and those are meant.
            if result and nights and nights[0].input_hash != job.table.input_hash:
                change = _prior_reason(connection, job.name, nights[0].run_id, result)
    return list(filter(None, [staleness(job), *_row_reasons(job, observations, nights), change]))


def staleness(job: Job) -> str | None:
    if not (job.analysis.expect and (most := job.analysis.expect.max_age_hours)):
        return None
    require(
        job.table.modified_at is not None, "max_age_hours is the age of a file, and this analysis reads none."
    )
    hours = (time.time() - (job.table.modified_at or 0)) / 3600
    return (
        f"Its newest file is {hours:,.1f} hours old, and max_age_hours is {most:g}." if hours > most else None
    )


def _row_reasons(job: Job, observations: Observations, nights: list[Night]) -> Iterator[str]:
    expect = job.analysis.expect or Expect()
    total, set_aside = job.n_rows, sum(observations.set_aside.values())
    usable, units = total - set_aside, int(observations.segments.units.sum())
    if expect.max_set_aside is not None and set_aside / total > expect.max_set_aside:
        share = f"{set_aside:,} of {total:,} rows were set aside ({set_aside / total:.1%})"
        yield f"{share}, and max_set_aside is {expect.max_set_aside:g}."
    if expect.min_rows is not None:
        if usable < expect.min_rows:
            yield f"It has {usable:,} usable rows, and min_rows is {expect.min_rows:,}."
        return
    last = (
        "in the last published fit" if len(nights) == 1 else f"or more in each of the last {len(nights)} fits"
    )
    for what, tonight, earlier in (
        ("usable rows", usable, [night.usable_rows for night in nights]),
        ("units", units, [night.units for night in nights]),
    ):
        if earlier and 3 * tonight < 2 * min(earlier):
            yield f"It has {tonight:,} {what}, against {min(earlier):,} {last}."
            return


def _prior_reason(connection: Connection, name: str, run_id: int, result: Result) -> str | None:
    that_fit = "where analysis = ? and run_id = ?"
    model = connection.execute(f"select model from history.scorers {that_fit}", [name, run_id]).fetchall()
    if not (model and result.scorer.models):
        return None
    units = connection.execute(f"select segment, n from history.fits {that_fit}", [name, run_id]).fetchall()
    return prior_change(Scorer.from_json(model[0][0]), dict(units), result)


def _baseline(connection: Connection, job: Job) -> list[Night]:
    """As far back as the method, the roles and the query were tonight's."""

    def roles(arguments: dict[str, object]) -> dict[str, object]:
        return {role: arguments[role] for role in ROLES if role in arguments}

    spec = job.analysis.spec
    tonight = (spec.method.name, roles(spec.arguments), job.query)
    rows = connection.execute(BASELINE, {"name": job.name, "nights": NIGHTS}).fetchall()
    alike = takewhile(lambda row: (row[1], roles(json.loads(row[2])), row[3]) == tonight, rows)
    return [
        Night(run_id, content, n_rows - sum(json.loads(set_aside).values()), units)
        for run_id, *_, content, n_rows, set_aside, units in alike
    ]
