"""One analysis, as it is shown."""

import logging
from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from ebpipe.report import misfits, words
from ebpipe.report.study import Study
from ebpipe.report.words import Verdict

MOST_PARAMETERS, MOST_COMPARISONS = 40, 80
TEST_COLUMNS = ["segment", "test", "statistic", "p_value", "passed"]
STATUSES = {  # the worst first
    "fail": Verdict("bad", "Failed"),
    "r_failed": Verdict("warn", "Failed in R"),
    "not_run": Verdict("none", "Not run"),
    "python_better": Verdict("good", "Python better"),
    "pass": Verdict("good", "Passed"),
}

log = logging.getLogger("ebpipe")


@dataclass(frozen=True)
class Picture:
    title: str
    address: str  # empty if it could not be drawn
    caption: str


@dataclass(frozen=True)
class Section:
    """Plain values alone, so that it can be kept as JSON and shown again with no drawing."""

    name: str
    method: str
    summary: str
    units: int
    segments: int
    segment: str
    finding: str
    helped: Verdict
    agreement: Verdict
    concerns: list[str]
    notes: list[str]
    pictures: list[Picture]
    parameters: list[tuple[str, str, str]]
    comparisons: list[dict[str, Any]]
    settings: list[tuple[str, str]]
    tests: list[tuple[str, str, str, str, bool]]  # segment, test, statistic, p-value, passed


def describe(study: Study) -> Section:
    fits = study.fits
    return Section(
        name=study.name,
        method=study.spec.method.name,
        summary=study.spec.method.summary,
        units=int(fits["n"].sum()),
        segments=len(fits),
        segment=study.segment,
        finding=words.finding(study),
        helped=words.helped(study.backtest),
        agreement=words.agreement(study.validations),
        concerns=words.concerns(study),
        notes=words.remarks(misfits.without_advice(fits, study.diagnostics).filter(status="ok"), len(fits)),
        pictures=_pictures(study),
        parameters=[
            (name, words.number(p.value, 4), words.number(p.se, 2)) for name, p in study.numbers.items()
        ][:MOST_PARAMETERS],
        comparisons=comparisons(study.validations),
        settings=[(name, _setting(value)) for name, value in study.spec.arguments.items()],
        tests=[
            (words.short(segment, 60), test, words.number(statistic), words.number(p_value, 2), passed)
            for segment, test, statistic, p_value, passed in study.diagnostics[TEST_COLUMNS].rows()
        ],
    )


def _pictures(study: Study) -> list[Picture]:
    from ebpipe.report.drawing import picture  # here, so that a run with nothing new needs no matplotlib
    from ebpipe.report.figures import CHARTS

    pictures = []
    for chart in CHARTS:
        try:
            if chart.applies(study):
                pictures.append(Picture(chart.title, *picture(chart, study)))
        except Exception as error:  # the rest of the report is still worth having
            log.warning("%s: '%s' could not be drawn: %r", study.name, chart.title, error)
            pictures.append(Picture(chart.title, "", "This figure could not be drawn."))
    return pictures


def comparisons(validations: pl.DataFrame) -> list[dict[str, Any]]:
    """The Python-against-R table. Among segments with one quantity and status, the worst stands for all."""
    if not len(validations):
        return []
    alike = ["reference", "quantity", "status"]
    rank = pl.col("status").replace_strict({status: i for i, status in enumerate(STATUSES)}, default=0)
    rows = (
        validations.with_row_index()
        .with_columns(alike=pl.len().over(alike), index=pl.col("index").min().over(alike))
        .sort("difference", descending=True, nulls_last=True, maintain_order=True)
        .unique(alike, keep="first")
        .sort(rank, "index")
        .head(MOST_COMPARISONS)
    )
    digits = dict.fromkeys(("difference", "tolerance"), 2) | dict.fromkeys(("python_value", "r_value"), 7)
    return [
        {name: row[name] for name in (*alike, "segment", "alike", "reason", "versions")}
        | {"note": row["note"] and words.without_folders(row["note"])}
        | {name: words.number(row[name], n) for name, n in digits.items()}
        | {name: _duration(row[name]) for name in ("python_seconds", "r_seconds")}
        for row in rows.iter_rows(named=True)
    ]


def _setting(value: object) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return words.short(words.without_folders(text), 90)


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 0.001:
        return "<1 ms"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("ebpipe.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"count": words.count, "STATUSES": STATUSES}
    return templates
