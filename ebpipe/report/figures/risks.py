"""What shrinkage can be expected to cost or gain, whatever the truth is."""

import numpy as np
from matplotlib.axes import Axes

from ebpipe.core.arrays import Array
from ebpipe.core.decisions.risk import Experiment, james_stein_risk, risk
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import update
from ebpipe.core.quantiles import quantile
from ebpipe.report.drawing import BLUE, MUTED, ORANGE, chart, finish
from ebpipe.report.study import Study
from ebpipe.report.words import count, number, quantity

MOST_OUTCOMES = 12_000  # with more, a unit's own data say so much that the curves all but meet
POINTS = 41


def _typical_unit(study: Study) -> tuple[Experiment, Array, str] | None:
    """What a unit of median precision could show, the true values worth asking about, and its description."""
    if not (prior := study.shared_prior) or "df" in study.spec.roles:
        return None
    sample, mean = study.sample, prior.mean[0]
    size, who = 1.0, "one unit"
    for role in study.precision:
        size = float(np.quantile(sample[role], 0.5, weights=sample["units"], method="inverted_cdf"))
        who = f"a typical unit ({role} {number(size)})"
    variance = {"count": mean / size, "successes": mean * (1 - mean) / size}.get(study.outcome, size * size)
    ends = [
        mean - 2 * variance**0.5,
        mean + 2 * variance**0.5,
        *(quantile(prior, q)[0] for q in (0.005, 0.995)),
    ]
    low, high = min(ends), max(ends)
    if study.outcome == "successes":
        low, high, outcomes = max(low, 0), min(high, 1), size
    elif study.outcome == "count":
        low, outcomes = max(low, 0), high * size + 7 * (high * size) ** 0.5 + 10
    else:
        outcomes = 400 * ((high - low) / 2 / size + 6)
    if not (low < high and outcomes <= MOST_OUTCOMES):
        return None
    if study.outcome == "successes":
        experiment = Experiment.binomial(int(size))
    elif study.outcome == "count":
        experiment = Experiment.poisson(size, largest=int(outcomes))
    else:
        experiment = Experiment.normal(size, centre=(low + high) / 2, reach=np.ceil(outcomes / 400))
    return experiment, np.linspace(low, high, POINTS), who


@chart("Risk curves", when=_typical_unit)
def risk_curves(study: Study, axes: Axes) -> str:
    unit = _typical_unit(study)
    assert unit
    experiment, theta, who = unit

    def posterior_mean(data: Likelihood) -> Array:
        mean = update(study.prior_of(data), data).mean
        return np.where(np.isnan(mean), data.raw, mean)  # where the prior rules the outcome out

    raw, shrunk = (np.sqrt(risk(rule, experiment, theta)) for rule in (lambda data: data.raw, posterior_mean))
    _against_raw(axes, theta, raw, shrunk)
    finish(axes, f"True {quantity(study)}", "Root mean squared error")
    return (
        f"The error to expect for {who}, by its true {quantity(study)}, taking the prior as known. "
        "Shrinkage gains in the shaded range, and can lose outside it."
    )


@chart("Risk curves", when=lambda study: {"risk", "raw_risk"} <= study.numbers.keys() and study.units >= 3)
def stein_risk(study: Study, axes: Axes) -> str:
    spreads, n = np.linspace(0, 4, POINTS), min(study.units, 1000)  # the curve no longer moves past that
    shares = np.array([james_stein_risk(n, spread)["james_stein"][0] / n for spread in spreads])
    _against_raw(axes, spreads, np.ones(POINTS), shares)
    estimated = max(study.numbers["risk"].value / study.numbers["raw_risk"].value, 0)
    axes.axhline(estimated, linestyle=":", color=ORANGE, label="These data")
    finish(axes, "Spread of the true values, in standard errors", "Total squared error (raw = 1)")
    return (
        f"In theory, plain James-Stein on {count(study.units, 'unit')} beats the raw values in total, "
        "whatever the truth. The dotted line is Stein's estimate for this fit."
    )


def _against_raw(axes: Axes, x: Array, raw: Array, shrunk: Array) -> None:
    axes.fill_between(x, raw, shrunk, where=(shrunk < raw).tolist(), interpolate=True, color=BLUE, alpha=0.13)
    axes.plot(x, raw, "--", color=MUTED, linewidth=1.2, label="Raw")
    axes.plot(x, shrunk, color=BLUE, label="Shrunk")
    axes.set_ylim(0)
