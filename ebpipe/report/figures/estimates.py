"""What shrinkage did to the estimates."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from ebpipe.report.drawing import BLUE, GREEN, GREY, INK, MUTED, ORANGE, chart, finish, spread
from ebpipe.report.study import Study
from ebpipe.report.words import count, level, quantity, short

MOST_LINES, MOST_DOTS = 24, 300


def _differ(study: Study) -> bool:
    return len(study.sample) > 1 and study.sample["raw"].n_unique() > 1


def _distinct(study: Study) -> pl.DataFrame:
    """Sorted by raw value. Units that a figure could not tell apart count once."""
    keys = [name for name in ("raw", "post_mean", "later") if name in study.sample.columns]
    rows = study.sample.sort(*keys, pl.selectors.by_name("label", require_all=False))
    return rows if len(rows) <= MOST_LINES else rows.unique(keys, keep="first", maintain_order=True)


@chart("From raw to shrunk", when=_differ)
def raw_to_shrunk(study: Study, axes: Axes) -> str:
    rows = spread(_distinct(study), MOST_LINES)
    stages = {"raw": ("Raw", MUTED), "post_mean": ("Shrunk", BLUE), "later": ("Later", ORANGE)}
    stages = {name: stage for name, stage in stages.items() if name in rows.columns}
    values = rows.select(*stages).to_numpy().T
    values = np.where(np.isfinite(values), values, np.nan)
    axes.plot([0, 1], values[:2], color=BLUE, alpha=0.45, linewidth=1)
    if "later" in stages:
        axes.plot([1, 2], values[1:], color=ORANGE, alpha=0.35, linewidth=1)
    for x, (_, colour) in enumerate(stages.values()):
        axes.plot(np.full(len(rows), x), values[x], "o", color=colour)
    axes.set_xticks(range(len(stages)), [name for name, _ in stages.values()], color=INK, size=10)
    axes.set_xlim(-0.15, len(stages) - 0.85)
    if "label" in rows.columns:
        axes.set_xlim(-0.38 * (len(stages) - 1), 1.14 * (len(stages) - 1))
        _name_units(rows, axes)
    axes.spines["bottom"].set_visible(False)
    axes.tick_params(axis="x", length=0)
    finish(axes, "", quantity(study).capitalize())
    shown = "" if len(rows) == len(study.sample) else f" Shown: {count(len(rows), 'row')} across the range."
    truth = ", and on to what was seen later" * ("later" in stages)
    return f"Each line runs from a raw {quantity(study)} to its estimate{truth}.{shown}"


def _name_units(rows: pl.DataFrame, axes: Axes) -> None:
    """From the top down, each name that has room."""
    low, high = axes.get_ylim()
    last = np.inf
    for raw, labels in rows.drop_nulls("label").group_by("raw").agg("label").sort("raw").reverse().rows():
        if last - raw > (high - low) / 21:
            name = short(labels[0], 13) if len(labels) == 1 else f"{short(labels[0], 10)} +{len(labels) - 1}"
            axes.annotate(
                name, (0, raw), (-6, 0), textcoords="offset points", ha="right", va="center", size=8
            )
            last = raw


def _has_penalty_shapes(study: Study) -> bool:
    return "count" not in study.spec.roles and len(study.curve("shrinkage", "x", "post_mean")) > 1


@chart("The shrinkage curve", when=lambda study: _differ(study) and not _has_penalty_shapes(study))
def shrinkage_curve(study: Study, axes: Axes) -> str:
    rows = spread(_distinct(study).unique(["raw", "post_mean"], maintain_order=True), MOST_DOTS)
    raw, caption = (
        rows["raw"],
        "The further from the dashed line, the more of a raw value is put down to chance.",
    )
    ends = raw.gather([0, -1])
    axes.plot(ends, ends, "--", color=GREY, linewidth=1.2, label="No shrinkage")
    precision = study.precision
    if "covariates" in study.spec.roles or any(rows[name].n_unique() > 1 for name in precision):
        size = rows[precision[0]].to_numpy() if precision else np.ones(len(rows))
        precise = size <= np.median(size) if precision[:1] == ["se"] else size >= np.median(size)
        for part, colour, name in ((~precise, ORANGE, "Less data"), (precise, BLUE, "More data")):
            if len(dots := rows.filter(part)):
                name = "Estimate" if part.all() else name
                axes.plot(dots["raw"], dots["post_mean"], "o", color=colour, alpha=0.65, ms=3.8, label=name)
    else:
        if "post_lower" in rows.columns:
            interval = f"{level(study.options['level'])} interval"
            axes.fill_between(
                raw, rows["post_lower"], rows["post_upper"], color=BLUE, alpha=0.13, label=interval
            )
        elif "post_mean_se" in rows.columns:
            mean, se = rows["post_mean"], rows["post_mean_se"]
            axes.fill_between(raw, mean - se, mean + se, color=BLUE, alpha=0.13)
            caption += " The band spans one standard error either way."
        axes.plot(raw, rows["post_mean"], "o-" if len(rows) <= 30 else "-", color=BLUE, label="Estimate")
        if "post_mean_monotone" in rows.columns:
            axes.plot(raw, rows["post_mean_monotone"], color=GREEN, linewidth=1.4, label="Monotone")
    finish(axes, f"Raw {quantity(study)}", f"Estimated {quantity(study)}")
    return caption


@chart("The shrinkage curve, beside ridge and lasso", when=_has_penalty_shapes)
def beside_penalties(study: Study, axes: Axes) -> str:
    curve = study.curve("shrinkage", "x", "post_mean", "density")
    x, mean = curve["x"].to_numpy(), curve["post_mean"].to_numpy()
    weights = curve["density"].to_numpy() * np.gradient(x)
    centre = np.average(x, weights=weights)
    away, kept = x - centre, mean - centre
    ridge = away * (weights @ (away * kept)) / (weights @ away**2)
    lassos = np.sign(away) * np.maximum(np.abs(away) - np.linspace(0, np.abs(away).max(), 400)[:, None], 0)
    lasso = lassos[((lassos - kept) ** 2 @ weights).argmin()]
    axes.plot(x, x, "--", color=GREY, linewidth=1.2, label="No shrinkage")
    axes.plot(x, centre + ridge, color=GREEN, linewidth=1.2, label="Ridge")
    axes.plot(x, centre + lasso, color=ORANGE, linewidth=1.2, label="Lasso")
    axes.plot(x, mean, color=BLUE, linewidth=2.2, label="Estimate")
    finish(axes, "Raw value", "Estimated value")
    return (
        "The data chose the blue curve's shape. Ridge must scale every value, and lasso must subtract "
        "a constant; each is drawn as close to it as it can get."
    )
