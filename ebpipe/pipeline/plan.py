"""What an analysis needs in this run: a job, or nothing, and then why."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from ebpipe.core.errors import InputError
from ebpipe.pipeline.analyse import Job
from ebpipe.pipeline.gate import staleness
from ebpipe.pipeline.outcome import Outcome
from ebpipe.pipeline.parsing import columns_behind
from ebpipe.pipeline.project import Project
from ebpipe.pipeline.steps import Steps
from ebpipe.pipeline.tables import Table
from ebpipe.warehouse.database import Warehouse
from ebpipe.warehouse.ledger import State

Inputs = Mapping[str, Table | Outcome]  # by name: the rows, or why there are none


@dataclass(frozen=True)
class Planner:
    steps: Steps
    project: Project
    warehouse: Warehouse
    state: State
    sources: Inputs
    accepted: Collection[str]

    def job(self, name: str, results: Inputs) -> Job | Outcome:
        """`results` holds those of the analyses that this one may read."""
        project, analysis = self.project, self.project.analyses[name]
        for dataset in project.datasets_of(name):
            if isinstance(source := self.sources[dataset], Outcome):
                return replace(source, name=name)
            self._require_roles(name, source)
        for other in project.upstream_of(name):
            if isinstance(result := results[other], Outcome):
                return _downstream(name, result)
        query = analysis.query or project.datasets[str(analysis.dataset)].query
        table = replace(self._table(name, results), records={})
        is_accepted = name in self.accepted
        return Job(
            self.warehouse, self.state.run_id, name, analysis, table, project.operation, query, is_accepted
        )

    def without_fitting(self, job: Job) -> Outcome | None:
        if (stale := staleness(job)) and not job.is_accepted:
            return Outcome(job.name, "held", stale)
        return (
            Outcome(job.name, "unchanged")
            if job.fingerprint == self.state.fingerprints.get(job.name)
            else None
        )

    def _table(self, name: str, results: Inputs) -> Table:
        analysis, raw = self.project.analyses[name], _tables(self.sources)
        if not analysis.query:
            return raw[str(analysis.dataset)]
        views = {"raw": raw, "results": _tables({n: results[n] for n in self.project.upstream_of(name)})}
        if analysis.dataset:
            views[""] = {"data": raw[analysis.dataset]}
        timezone = self.project.operation.timezone
        return self.steps.query(self.warehouse, analysis.query, views, self.project.folder, timezone)

    def _require_roles(self, name: str, source: Table) -> None:
        """Stacked with the others, such a file's rows would all be set aside, with no word on why."""
        if not source.lacking:
            return
        analysis = self.project.analyses[name]
        named = analysis.spec.named_columns(source.scan(self.warehouse).collect_schema().names())
        columns = {column.strip().casefold() for column in named}
        needed = columns_behind(analysis.query, columns) if analysis.query else columns
        for column in sorted(needed & source.lacking.keys()):
            raise InputError(f"'{source.lacking[column]}' has no column '{column}', which other files have.")


def _tables(inputs: Inputs) -> dict[str, Table]:
    return {name: table for name, table in inputs.items() if isinstance(table, Table)}


def _downstream(name: str, upstream: Outcome) -> Outcome:
    """It is not fitted to old results: it keeps its last good fit, as the one that it reads does."""
    became = "failed" if upstream.kind == "failed" else f"was {upstream.kind}"
    kind = "failed" if upstream.kind == "rejected" else upstream.kind
    message = f"It reads the results of '{upstream.name}', which {became}."
    return Outcome(name, kind, message, bad_input=upstream.bad_input, upstream=upstream.name)
