"""Many tests at once."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from ebpipe.report.drawing import BLUE, GREY, MUTED, ORANGE, PALE, chart, finish, log_scale, tick
from ebpipe.report.study import Study
from ebpipe.report.words import level

LEAST_P = 1e-30  # smaller ones are drawn here, so that the line stays in view


def _has_p_values(study: Study) -> bool:
    has_p = "p" in study.outputs or "p" in study.spec.roles
    return has_p and {"discoveries", "n_tests"} <= study.numbers.keys() and "fdr" in study.options


@chart("Sorted p-values", when=_has_p_values)
def sorted_p_values(study: Study, axes: Axes) -> str:
    column = pl.col("p") if "p" in study.outputs else study.number("p")
    p = np.sort(study.segment_rows.select(column).collect(engine="streaming").to_series().to_numpy())
    found, tests = study.numbers["discoveries"].value, study.numbers["n_tests"].value
    rank = np.unique(np.rint(np.append(np.geomspace(1, len(p), 260), max(found, 1)))).astype(int)
    for part, colour, name in ((rank > found, GREY, "Other tests"), (rank <= found, BLUE, "Discoveries")):
        if part.any():
            axes.plot(rank[part], p[rank[part] - 1].clip(LEAST_P), "o", color=colour, ms=3.8, label=name)
    fdr, ends = study.options["fdr"], np.array([1, max(len(p), 2)])
    axes.plot(ends, fdr * ends / tests, color=ORANGE, linewidth=1.4, label=f"BH line at {level(fdr)}")
    log_scale(axes.xaxis)
    log_scale(axes.yaxis)
    finish(axes, "Rank (log scale)", "p-value (log scale)")
    caption = "Benjamini-Hochberg counts as discoveries all tests up to the last one under the line."
    if study.options.get("adjust") not in ("BH", "fdr"):
        caption += " The discoveries here follow this analysis's own rule."
    return caption + f" P-values under {LEAST_P:g} are drawn at that value." * bool(p[0] < LEAST_P)


@chart(
    "The share with no effect", when=lambda study: len(study.curve("pi0", "cutoff", "pi0", "smoothed")) > 1
)
def null_share(study: Study, axes: Axes) -> str:
    curve = study.curve("pi0")
    axes.plot(curve["cutoff"], curve["pi0"], "o", color=MUTED, label="At each cutoff")
    axes.plot(curve["cutoff"], curve["smoothed"], color=BLUE, label="Smoothed")
    axes.axhline(study.numbers["pi0"].value, linestyle="--", color=ORANGE, linewidth=1.2, label="Used")
    finish(axes, "Cutoff for p", "Estimated share")
    return "Large p-values come almost wholly from tests with no effect, so the curve's right end is used."


@chart("The z-values and their null", when=lambda study: len(study.curve("histogram", "z", "count", "null")))
def histogram(study: Study, axes: Axes) -> str:
    curve = study.curve("histogram", "z", "count")
    axes.fill_between(curve["z"], curve["count"], step="mid", color=PALE, label="Observed")
    axes.plot(curve["z"], curve["fitted"], color=BLUE, label="Fitted")
    axes.plot(curve["z"], curve["null"], "--", color=ORANGE, linewidth=1.4, label="Null")
    axes.set_ylim(0)
    axes.set_yscale("function", functions=(np.sqrt, np.square))  # so that the tails show
    top = curve["count"].to_numpy().max()
    ticks = [0, *np.unique([round(float(f"{top * share:.1g}")) for share in (0.03, 0.15, 0.45, 0.85)])]
    axes.set_yticks(ticks, map(tick, ticks))
    finish(axes, "z", "Tests (square-root scale)")
    return "The null is what tests with no effect would give. Whatever stands above it is likely to be real."


@chart("The local false discovery rate", when=lambda study: len(study.curve("histogram", "z", "lfdr")))
def local_fdr(study: Study, axes: Axes) -> str:
    curve = study.curve("histogram", "z", "lfdr")
    axes.plot(curve["z"], curve["lfdr"], color=BLUE, label="Local fdr")
    if fdr := study.options.get("fdr"):
        axes.axhline(fdr, linestyle="--", color=ORANGE, linewidth=1.2, label=f"Limit of {level(fdr)}")
    axes.set_ylim(0, 1.04)
    finish(axes, "z", "Chance of no effect")
    return "The chance that a test with this z-value is a false lead."
