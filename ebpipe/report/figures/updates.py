"""Bayes' rule in full: over named states, and over a prior's own parameters."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from ebpipe.report.drawing import BLUE, GREEN, INK, MUTED, ORANGE, PURPLE, chart, finish, log_scale
from ebpipe.report.study import Study
from ebpipe.report.words import level, percent, short

COLOURS = (BLUE, ORANGE, GREEN, PURPLE, MUTED)
MOST_STATES = 40
REGIONS = {0.95: 0.16, 0.8: 0.4, 0.5: 0.8}  # the posterior's share, and the opacity that shows it


@chart("Bayes' rule as areas", when=lambda study: 0 < len(study.states) <= MOST_STATES)
def areas(study: Study, axes: Axes) -> str:
    states = study.states
    seen, left = states["observation"][0], 0.0
    for place, (state, prior, chance, posterior) in enumerate(
        states["state", "prior", "likelihood", "posterior"].rows()
    ):
        colour, span, middle = COLOURS[place % len(COLOURS)], [left, left + prior], left + prior / 2
        edge: dict[str, Any] = {"edgecolor": "white", "linewidth": 1.5}
        axes.fill_between(span, chance, 1, facecolor=colour, alpha=0.13, **edge)
        axes.fill_between(span, 0, chance, facecolor=colour, **edge)
        if prior >= 0.1:
            axes.text(middle, 1.02, short(state, int(45 * prior)), ha="center", color=colour, weight="bold")
            y, ink = (chance / 2, "white") if chance > 0.12 else (chance + 0.06, INK)
            axes.text(middle, y, percent(posterior), ha="center", va="center", color=ink, weight="bold")
        left += prior
    axes.set(xlim=(0, 1), ylim=(0, 1))
    finish(axes, "Prior probability", f"Chance of “{short(seen, 18)}”")
    return (
        f"Each state is as wide as it was likely beforehand. Seeing “{short(seen)}” leaves only the solid "
        "areas, and each one's share of them is its posterior probability."
    )


@chart(
    "The joint posterior of shape and rate", when=lambda study: len(study.curve("hyper_posterior", "density"))
)
def joint_posterior(study: Study, axes: Axes) -> str:
    surface = study.curve("hyper_posterior").sort("shape", "rate")
    shape, rate = (surface[name].unique().sort().to_numpy() for name in ("shape", "rate"))
    # The grid is even in logs, so this is the mass of each cell, and the density on log axes.
    mass = surface.select(pl.col("density") * pl.col("shape") * pl.col("rate")).to_numpy().ravel()
    mass = mass / mass.max()
    falling = np.sort(mass)[::-1]
    for share, opacity in REGIONS.items():
        height = falling[np.searchsorted(np.cumsum(falling), share * mass.sum())]
        axes.contourf(shape, rate, mass.reshape(len(shape), -1).T, [height, 2], colors=[BLUE], alpha=opacity)
        axes.fill_between([], [], color=BLUE, alpha=opacity, label=level(share))
    log_scale(axes.xaxis)
    log_scale(axes.yaxis)
    finish(axes, "Shape (log scale)", "Rate (log scale)")
    return "Where the prior's own two parameters lie, given the data. Their ratio is the average true rate."
