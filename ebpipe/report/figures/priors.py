"""The prior, and how well it accounts for the data."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from scipy import special

from ebpipe.core.families import Betas, Family, Gammas, Normals
from ebpipe.core.mixture import Mixture
from ebpipe.core.quantiles import quantile
from ebpipe.report.drawing import BLUE, ORANGE, chart, finish, log_scale
from ebpipe.report.study import Study
from ebpipe.report.words import level, number, percent, quantity

MOST_POINTS = 400
LEAST_MASS = 0.01


@chart("The prior", when=lambda study: study.mixture)
def prior(study: Study, axes: Axes) -> str:
    caption = f"How the true {quantity(study)}s vary from unit to unit, with chance taken out."
    if "prior" in study.options:
        caption = f"The given belief about the true {quantity(study)}, before the data."
    if len(study.sample) == 1:
        _mark_estimate(study, axes)
    if "covariates" in study.spec.roles:
        caption += " Each row's covariates move this prior."
    if study.options.get("se_power"):
        caption += " Each row's standard error rescales this prior."
    if study.has_trend:
        caption += " It is drawn at typical precision, and may differ for units with more or less data."
    if len(curve := study.curve("prior", "theta", "g")) > 2:
        return caption + _on_grid(study, curve, axes)
    fitted = study.mixture
    assert fitted
    mean, variance = (values[:, 0] for values in fitted.components.moments())
    weights, point = fitted.weights[:, 0], variance == 0
    if point.all():
        heaviest = np.argsort(-weights)[:MOST_POINTS]
        axes.vlines(mean[heaviest], 0, weights[heaviest], color=BLUE, linewidth=1.5)
        axes.plot(mean[heaviest], weights[heaviest], "o", color=BLUE, clip_on=False)
        axes.set_ylim(0)
        finish(axes, f"True {quantity(study)}", "Share of units")
        return f"{caption} All the weight lies on these points."

    share = weights[~point].sum()
    smooth = Mixture(fitted.weights[~point] / share, fitted.components.select(~point))
    low, high = (quantile(smooth, q)[0] for q in (0.002, 0.998))
    x = np.linspace(low, min(high, low + 5 * (quantile(smooth, 0.9)[0] - low)), 241)[1::2]
    density = share * smooth.pdf(x)
    top = 1.3 * density[2:-2].max()  # not the very ends, where a density may have no bound
    if others := _plausible(study, fitted):
        tail = (1 - study.options["level"]) / 2
        lower, upper = np.nanquantile(others.pdf(x), [tail, 1 - tail], axis=0)
        top = np.clip(1.05 * upper[2:-2].max(), top, 3 * top)
        axes.fill_between(x, lower, upper, color=BLUE, alpha=0.2, label=f"{level(1 - 2 * tail)} band")
    else:
        axes.fill_between(x, density, color=BLUE, alpha=0.07)
    axes.plot(x, density, color=BLUE, label="Prior" if others else None)
    axes.set_ylim(0, top)
    finish(axes, f"True {quantity(study)}", "Density")
    point &= weights >= LEAST_MASS  # a line of full height would make too much of less
    for at, weight in zip(mean[point], weights[point], strict=True):
        axes.axvline(at, 0, 0.92, color=BLUE)
        text, place = f"{percent(weight)} at exactly {number(at)}", axes.get_xaxis_transform()
        offset, side = ((-6, -12), "right") if at >= x[-1] else ((6, 0), "left")
        axes.annotate(text, (at, 0.9), offset, xycoords=place, textcoords="offset points", ha=side, size=9)
    return caption


def _mark_estimate(study: Study, axes: Axes) -> None:
    row = study.sample.row(0, named=True)
    axes.axvline(row["post_mean"], color=ORANGE, label="After the data")
    if "post_lower" in row:
        axes.axvspan(row["post_lower"], row["post_upper"], color=ORANGE, alpha=0.15)


def _plausible(study: Study, fitted: Mixture) -> Family | None:
    """Other priors that the data allow: posterior draws, or the normal approximation to two parameters."""
    numbers, family = study.numbers, type(fitted.components)
    if len(draws := study.curve("draws", *family.__match_args__)):
        return family(*(draws[name].to_numpy()[:500, None] for name in family.__match_args__))
    names = ("prior_mean", "prior_sd") if family is Normals else (*family.__match_args__, "prior_mean")
    if fitted.size > 1 or not all(name in numbers and numbers[name].se for name in names):
        return None
    value, se = np.array([numbers[name] for name in names], float).T
    first, second = np.random.default_rng(0).standard_normal((2, 500, 1))
    if family is Normals:
        return Normals(value[0] + se[0] * first, value[1] * np.exp(se[1] / value[1] * second))
    # The mean, or its odds, is the ratio of the two parameters, so its error gives their correlation.
    a, b, ratio = se / value / [1, 1, 1 - value[2] if family is Betas else 1]
    rho = np.clip((a**2 + b**2 - ratio**2) / (2 * a * b), -1, 1)
    drawn = value[0] * np.exp(a * first), value[1] * np.exp(b * (rho * first + np.sqrt(1 - rho**2) * second))
    return Betas(*drawn) if family is Betas else Gammas(*drawn)


def _on_grid(study: Study, curve: pl.DataFrame, axes: Axes) -> str:
    theta = curve["theta"].to_numpy()
    logged = theta[0] > 0 and np.median(theta) < theta[-1] / 10
    curve = curve.with_columns(width=np.gradient(np.log10(theta) if logged else theta))
    curve = curve.gather_every(len(curve) // MOST_POINTS + 1)
    x, density = curve["theta"], curve["g"] / curve["width"]
    if "g_se" in curve.columns and curve["g_se"].count():
        error = special.ndtri((1 + study.options["level"]) / 2) * curve["g_se"] / curve["width"]
        band = f"{level(study.options['level'])} band"
        axes.fill_between(x, (density - error).clip(0), density + error, color=BLUE, alpha=0.2, label=band)
    axes.plot(x, density, color=BLUE, label="Prior")
    axes.set_ylim(0)
    if logged:
        log_scale(axes.xaxis)
    finish(axes, f"True {quantity(study)}" + " (log scale)" * bool(logged), "Density")
    return " The band leaves out the bias of smoothing."
