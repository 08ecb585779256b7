"""A result in memory, with the report's words and figures."""

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from ebpipe.report.drawing import sheet
from ebpipe.report.figures import CHARTS
from ebpipe.report.section import describe, render
from ebpipe.report.study import Study

if TYPE_CHECKING:
    from ebpipe.analysis.result import Result


def plot(result: "Result") -> Figure:
    """Every figure that suits the result, on one sheet."""
    study = study_of(result)
    return sheet([chart for chart in CHARTS if chart.applies(study)], study)


def to_html(result: "Result") -> str:
    """A fragment whose styles reach nothing outside it."""
    return render("notebook.html", section=describe(study_of(result)))


def study_of(result: "Result") -> Study:
    """With no backtest, which would fit again: showing a result should be quick."""
    fits = zip(result.observations.labels, result.segment_fits, strict=True)
    return Study(
        result.spec.method.name,
        result.spec,
        result.fits,
        result.parameters,
        result.prior,
        result.curves,
        result.rows.lazy(),
        result.observations.set_aside,
        result.diagnostics,
        {label: fit.model for label, fit in fits if fit.model},
    )
