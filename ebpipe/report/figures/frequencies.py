"""Whether the fit accounts for the data."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from ebpipe.core.arrays import Array
from ebpipe.core.families import Atoms, Normals
from ebpipe.core.likelihoods import likelihood_of
from ebpipe.core.mixture import log_marginal
from ebpipe.report.drawing import BLUE, PALE, chart, finish, log_scale, whole_numbers
from ebpipe.report.study import Study

BINS, MOST_COUNTS, MOST_PRECISIONS, FEWEST_UNITS = 50, 150, 100, 30


def _stored(study: Study) -> pl.DataFrame:
    """The method's own table, as `x`, `lower`, `upper`, `observed` and `fitted`."""
    if len(curve := study.curve("frequencies", "count", "observed", "fitted")):
        return curve.select(
            "observed", "fitted", x="count", lower=pl.col("count") - 0.5, upper=pl.col("count") + 0.5
        )
    return study.curve("histogram", "x", "lower", "upper", "observed", "fitted")


def _follows_from_prior(study: Study) -> bool:
    if (
        not study.shared_prior
        or study.sample["units"].sum() < FEWEST_UNITS
        or study.sample["raw"].n_unique() < 2
    ):
        return False
    if study.spec.is_counts:
        return bool(study.sample[study.outcome].quantile(0.8) <= MOST_COUNTS)  # type: ignore[operator]
    return "df" not in study.spec.roles or isinstance(study.shared_prior.components, Atoms | Normals)


def _from_prior(study: Study) -> pl.DataFrame:
    """The prior's marginal distribution, averaged over the rows' exposures, trials or standard errors."""
    sample = study.sample
    seen, units = sample[study.outcome].to_numpy(), sample["units"].to_numpy()
    units = units * study.units / units.sum()
    sizes = sample.group_by(study.precision or pl.lit(1)).agg(pl.col("units").sum()).sort(pl.all())
    weights, tail = sizes["units"].to_numpy() / sizes["units"].sum(), 0.0 if study.spec.is_counts else 0.001
    if len(sizes) > MOST_PRECISIONS:  # then quantiles stand for them, which do not reach the far tails
        shares = (np.arange(MOST_PRECISIONS) + 0.5) / MOST_PRECISIONS
        sizes, tail = sizes[np.searchsorted(np.cumsum(weights), shares)], 0.01
        weights = np.full(MOST_PRECISIONS, 1 / MOST_PRECISIONS)
    low, high = np.quantile(seen, [tail, 1 - tail], weights=units, method="inverted_cdf")
    if study.spec.is_counts:
        edges = np.arange(min(high, MOST_COUNTS) + 2) - 0.5
    else:
        edges = np.linspace(*((low, high) if low < high else (seen.min(), seen.max())), BINS + 1)

    x = (edges[:-1] + edges[1:]) / 2
    cells: dict[str, Array] = {role: np.repeat(sizes[role].to_numpy(), len(x)) for role in study.precision}
    cells[study.outcome] = np.tile(x, len(sizes))
    possible = cells[study.outcome] <= cells.get("trials", np.inf)
    density = np.zeros(len(possible))
    data = likelihood_of({role: values[possible] for role, values in cells.items()})
    density[possible] = np.exp(log_marginal(study.prior_of(data), data))
    fitted = study.units * np.diff(edges) * (weights @ density.reshape(len(sizes), -1))
    observed = np.histogram(seen, edges, weights=units)[0]
    return pl.DataFrame(
        {"x": x, "lower": edges[:-1], "upper": edges[1:], "observed": observed, "fitted": fitted}
    )


@chart("Observed and fitted", when=lambda study: len(_stored(study)) or _follows_from_prior(study))
def frequencies(study: Study, axes: Axes) -> str:
    table = _stored(study) if len(_stored(study)) else _from_prior(study)
    x, lower, upper, observed, fitted = table["x", "lower", "upper", "observed", "fitted"].to_numpy().T
    share = (upper - lower).min() / (upper - lower)  # a wide bin is drawn lower, so that areas compare
    observed, fitted = observed * share, fitted * share
    gap = 0.07 * (upper - lower) * (len(x) <= 30)
    outline = np.column_stack([lower + gap, lower + gap, upper - gap, upper - gap]).ravel()
    axes.fill_between(outline, np.outer(observed, [0, 1, 1, 0]).ravel(), color=PALE, label="Observed")
    axes.plot(x, fitted, "o-" if len(x) <= 30 else "-", color=BLUE, label="Fitted")
    least = observed[observed > 0].min()
    logged = bool(study.spec.is_counts and observed.max() > 100 * least)
    if logged:
        log_scale(axes.yaxis)
    axes.set_ylim(least / 2 * logged)
    if study.spec.is_counts:
        whole_numbers(axes.xaxis)
    finish(
        axes,
        study.outcome if study.outcome == "z" else study.outcome.capitalize(),
        "Units" + " (log scale)" * logged,
    )
    return "What was seen, and what the fit predicts. In a good model they are close."
