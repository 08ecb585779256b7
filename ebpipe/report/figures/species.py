"""What was seen, and what further effort would find."""

import polars as pl
from matplotlib.axes import Axes

from ebpipe.report.drawing import BLUE, GREEN, MUTED, ORANGE, chart, finish, log_scale, spread
from ebpipe.report.study import Study
from ebpipe.report.words import level

SHOWN = {
    "recommended": ("Recommended", BLUE),
    "good_toulmin": ("Good-Toulmin", ORANGE),
    "efron_thisted": ("Efron-Thisted", GREEN),
}


@chart("Species still to be found", when=lambda study: len(study.curve("new_species", "t", "new_species")))
def new_species(study: Study, axes: Axes) -> str:
    curves = study.curve("new_species", "t", "new_species").sort("t")
    for estimator, (name, colour) in SHOWN.items():
        curve = curves.filter(estimator=estimator)
        if estimator == "recommended":
            axes.plot(curve["t"], curve["new_species"], ":", color=colour)
        else:
            curve = curve.filter("trusted")
        if len(curve):
            axes.fill_between(curve["t"], curve["lower"], curve["upper"], color=colour, alpha=0.14)
            sure, first = curve.filter("trusted"), estimator == "recommended"
            style = "o-" if first else "o"
            axes.plot(sure["t"], sure["new_species"], style, color=colour, ms=6 if first else 3.2, label=name)
    axes.set_ylim(0)
    axes.set_xlim(0)
    finish(axes, "Further effort, as a multiple of the effort so far", "New species")
    return (
        f"With {level(study.options['level'])} bands. The dotted part reaches further than these data can "
        "be trusted; the other estimators are shown only where they can be."
    )


@chart("Observed and fitted", when=lambda study: len(study.curve("good_turing", "count", "smoothed_species")))
def abundances(study: Study, axes: Axes) -> str:
    curve = spread(study.curve("good_turing", "count", "species").filter(pl.col("species") > 0), 300)
    axes.plot(curve["count"], curve["species"], "o", color=MUTED, alpha=0.7, label="Observed")
    axes.plot(curve["count"], curve["smoothed_species"], color=BLUE, label="Good-Turing smoothing")
    log_scale(axes.xaxis)
    log_scale(axes.yaxis)
    finish(axes, "Times seen (log scale)", "Species (log scale)")
    return "The more species were seen only once or twice, the more remain unseen."
