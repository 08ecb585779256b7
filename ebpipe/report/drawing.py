"""The look of the figures, and how they become pictures or a sheet."""

import base64
import io
import logging
import textwrap
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from ebpipe.report.study import Study
from ebpipe.report.words import number, short

INK, MUTED, GREY, PALE = "#1f2933", "#5f6b7a", "#a3adba", "#d9dee5"
BLUE, ORANGE, GREEN, PURPLE, RED = "#2563a8", "#d9772b", "#2e8b6f", "#8560a8", "#c0392b"
WIDTH, HEIGHT = 4.8, 3.2  # inches
STYLE: dict[Any, Any] = {
    "font.size": 10,
    "font.sans-serif": ["Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "text.parse_math": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 11,
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
    "lines.markeredgewidth": 0,
    "patch.linewidth": 0,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "svg.fonttype": "none",
    "svg.hashsalt": "ebpipe",
}

log = logging.getLogger("ebpipe")
_style_lock = threading.RLock()  # matplotlib's settings are global


@dataclass(frozen=True)
class Chart:
    title: str
    applies: Callable[[Study], object]
    draw: Callable[[Study, Axes], str]  # gives the caption


def chart(title: str, when: Callable[[Study], object]) -> Callable[[Callable[[Study, Axes], str]], Chart]:
    return lambda draw: Chart(title, when, draw)


def picture(chart: Chart, study: Study) -> tuple[str, str]:
    """An SVG image as a data address, and its caption."""
    with _styled():
        figure = Figure((WIDTH, HEIGHT))
        caption = chart.draw(study, _prepared(figure.add_axes((0.15, 0.15, 0.8, 0.75))))
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}", caption


class Sheet(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def sheet(charts: Sequence[Chart], study: Study) -> Figure:
    """The charts two abreast, each between its title and its caption."""
    columns, rows = min(len(charts), 2) or 1, (len(charts) + 1) // 2 or 1
    height = HEIGHT + 1.1
    with _styled():
        figure = Sheet((WIDTH * columns, height * rows))
        for place, chart in enumerate(charts):
            left, bottom = place % 2, rows - 1 - place // 2
            box = ((left + 0.15) / columns, (bottom + 0.29) / rows, 0.8 / columns, 0.56 / rows)
            caption = chart.draw(study, _prepared(figure.add_axes(box)))
            x = (left + 0.04) / columns
            figure.text(x, (bottom + 0.94) / rows, chart.title, size=11, weight="bold")
            figure.text(x, (bottom + 0.15) / rows, textwrap.fill(caption, 72), size=8, color=MUTED, va="top")
        if len(study.fits) > 1:
            which = f"Figures of one fit show the largest segment, “{short(study.segment)}”."
            figure.text(0.04 / columns, 0.012 / rows, which, size=8, weight="bold")
    return figure


@contextmanager
def _styled() -> Iterator[None]:
    with _style_lock, mpl.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        with np.errstate(all="ignore"):
            yield


def _prepared(axes: Axes) -> Axes:
    axes.tick_params(color=GREY, labelcolor=MUTED, labelsize=9, length=3)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(tick))
    return axes


def tick(value: float, _: object = None) -> str:
    for size, suffix in ((1e12, None), (1e9, "bn"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return number(value) if not suffix else f"{value / (1e3 if suffix == 'k' else size):.6g}{suffix}"
    return number(value, 6).replace("-", "−")


def log_scale(axis: Axis) -> None:
    """A log scale, with a few plain labels."""
    axes = axis.axes
    (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("log")
    low, high = axis.get_view_interval()
    decades = LogLocator(subs=(1,) if high > 200 * low else (1, 2, 5), numticks=8)
    axis.set_major_locator(decades if high > 6 * low else MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(tick))


def whole_numbers(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def finish(axes: Axes, x: str, y: str) -> None:
    """Name the axes, and put a key above them for whatever has a label."""
    axes.set_xlabel(x)
    axes.xaxis.set_label_coords(0.5, -0.115)
    axes.set_ylabel(y)
    axes.yaxis.set_label_coords(-0.135, 0.5)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower left", bbox_to_anchor=(-0.02, 1.01), ncols=4, borderaxespad=0)


def spread(frame: pl.DataFrame, most: int) -> pl.DataFrame:
    """At most so many of a sorted frame's rows, closer together at its ends."""
    if len(frame) <= most:
        return frame
    places = (1 - np.cos(np.linspace(0, np.pi, most))) / 2
    return frame[np.unique(np.rint(places * (len(frame) - 1)).astype(int))]
