"""Comparisons: between segments, with the baselines, with R, and with earlier runs."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from ebpipe.report.drawing import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    chart,
    finish,
    spread,
    whole_numbers,
)
from ebpipe.report.study import Study
from ebpipe.report.words import count, helped, number, percent, short

HEADLINES = ("prior_mean", "prior_sd", "pi0", "discoveries", "missing_mass", "chao1", "shrinkage")
MOST_SEGMENTS, MOST_RUNS = 14, 200
ESTIMATORS = {"raw": "Raw values", "pooled_mean": "One average", "method": "This fit"}


def _headlines(study: Study) -> list[str]:
    return [name for name in HEADLINES if name in study.numbers] or list(study.numbers)


def _label_rows(axes: Axes, labels: list[str]) -> None:
    """Name the rows from the top down, and make room for the names."""
    left, bottom, width, height = axes.get_position().bounds
    axes.set_position((left + 0.16 * width, bottom, 0.84 * width, height))
    axes.set_yticks(range(len(labels)), labels, color=INK)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


@chart("Segment by segment", when=lambda study: len(study.fits) > 1 and study.numbers)
def segments(study: Study, axes: Axes) -> str:
    name = _headlines(study)[0]
    rows = study.parameters.filter(pl.col("value").is_finite(), name=name).sort("value", descending=True)
    if len(rows) > MOST_SEGMENTS:
        values = rows["value"].to_numpy()
        counts, edges = np.histogram((values - values[-1]) / (np.ptp(values) or 1), 40, (0, 1))
        axes.stairs(counts, values[-1] + edges * (np.ptp(values) or 1), fill=True, color=BLUE, alpha=0.75)
        finish(axes, name, "Segments")
        if not np.ptp(values):
            return f"All {len(rows):,} segments have the same {name}."
        top, bottom = (f"“{short(rows['segment'][i])}” ({number(values[i])})" for i in (0, -1))
        return f"Of {len(rows):,} segments, the highest is {top} and the lowest {bottom}."
    se = rows["se"].to_numpy()
    axes.hlines(range(len(rows)), rows["value"] - 2 * se, rows["value"] + 2 * se, color=BLUE, alpha=0.4)
    axes.plot(rows["value"], range(len(rows)), "o", color=BLUE, ms=6)
    _label_rows(axes, [short(label, 14) for label in rows["segment"]])
    finish(axes, name, "")
    return f"Each segment's {name}{', give or take two standard errors' * bool(rows['se'].count())}."


@chart("Did it help?", when=lambda study: helped(study.backtest).long and (study.backtest["error"] > 0).all())
def backtest(study: Study, axes: Axes) -> str:
    errors = dict(study.backtest["estimator", "error"].rows())
    shares = [100 * errors[name] / errors["raw"] for name in ESTIMATORS]
    bars = axes.barh(range(3), shares, 0.5, color=[GREY, GREY, BLUE])
    axes.bar_label(bars, [number(share) for share in shares], padding=4)
    axes.set_xlim(0, 1.16 * max(shares))
    _label_rows(axes, list(ESTIMATORS.values()))
    finish(axes, "Squared error on unseen data (raw values = 100)", "")
    design, n = study.backtest["design", "n"].row(0)
    how = "against a later period" if design == "later period" else f"by {design}"
    return (
        f"Shorter is better. Tested {how}, on {count(n, 'unit')}. "
        "Each bar includes noise that no method can remove."
    )


def _pairs(study: Study) -> pl.DataFrame:
    """The kept values of each comparison, as shares of R's largest."""
    if not len(study.validations):
        return study.validations
    both = ["python_values", "r_values"]
    kept = study.validations.filter(pl.col("r_values").list.len() > 0).select("status", *both)
    pairs = kept.with_row_index().explode(both).filter(pl.all_horizontal(pl.col(both).is_finite()))
    largest = pl.col("r_values").abs().max().over("index")
    return pairs.with_columns(pl.col(both) / largest.replace(0, 1)).sort("r_values")


@chart("Python against R", when=lambda study: len(_pairs(study)))
def python_against_r(study: Study, axes: Axes) -> str:
    pairs = _pairs(study)
    ends = [-1 if pairs["r_values"][0] < 0 else 0, 1]
    for name, status, colour in (
        ("Within tolerance", "pass", BLUE),
        ("Python's is better", "python_better", GREEN),
    ):
        if len(
            part := spread(
                pairs.filter(status=status).unique(["r_values", "python_values"], maintain_order=True), 100
            )
        ):
            axes.plot(part["r_values"], part["python_values"], "o", color=colour, alpha=0.55, label=name)
    axes.plot(ends, ends, color=GREY, linewidth=1, zorder=1, label="Equal")
    finish(axes, "R", "Python")
    caption = "Numbers that both computed, with each quantity scaled to R's largest value."
    passed = study.validations.filter(pl.col("tolerance") > 0, status="pass")
    if len(passed := passed.with_columns(used=pl.col("difference") / pl.col("tolerance")).sort("used")):
        quantity, used = passed["quantity", "used"].row(-1)
        share = percent(used) if used >= 0.01 else "under 1%"
        caption += f" The closest call, “{quantity}”, used {share} of its tolerance."
    return caption


def _history(study: Study) -> pl.DataFrame:
    return study.history.filter(pl.col("value").is_finite(), segment=study.segment).sort("run_id")


@chart(
    "Drift over runs", when=lambda s: len(s.history) and s.numbers and _history(s)["run_id"].n_unique() > 1
)
def drift(study: Study, axes: Axes) -> str:
    first, *others = _headlines(study)
    names = [first, *{"prior_sd"}.intersection(others)]  # which has the mean's units
    for name, colour in zip(names, (BLUE, ORANGE), strict=False):
        rows = _history(study).filter(name=name).tail(MOST_RUNS)
        run, value, se = (rows[column].to_numpy() for column in ("run_id", "value", "se"))
        axes.fill_between(run, value - 2 * se, value + 2 * se, color=colour, alpha=0.14)
        axes.plot(run, value, "o-" if len(rows) <= 40 else "-", color=colour, label=name)
    whole_numbers(axes.xaxis)
    finish(axes, "Run", "Fitted value")
    return "Each published fit. A band, where there is one, spans two standard errors either way."
