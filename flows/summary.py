"""A run as Markdown, for its artifact in Prefect's UI."""

import re

from ebpipe.pipeline.outcome import Outcome, Run


def markdown(run: Run) -> str:
    rows = [["analysis", "outcome", "rows", "checks against R", "message"], ["---"] * 5]
    rows += [[_plain(o.name), o.kind, _rows(o), _checks(o), _plain(o.message or "")] for o in run.outcomes]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    report = ""
    if run.report:  # with no folder above the warehouse, as those name people and machines
        report = f"\n\nReport: {_plain('/'.join(run.report.parts[-2:]))}, in the warehouse"
    return f"## Run {run.run_id}: {'failed' if run.failed else 'ok'}\n\n{table}{report}\n"


def _rows(outcome: Outcome) -> str:
    return f"{outcome.details['n_rows']:,}" if "n_rows" in outcome.details else ""


def _checks(outcome: Outcome) -> str:
    if "validations" not in outcome.records:
        return ""
    counts = outcome.records["validations"]["status"].value_counts(sort=True)
    return ", ".join(f"{count:,} {status}" for status, count in counts.rows())


def _plain(text: str) -> str:
    """Users' names and cells, with nothing in them taken for markup."""
    return re.sub(r"[\\`*\[\]<>|&~]", r"\\\g<0>", " ".join(text.split()))
