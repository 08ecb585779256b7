"""Each row's posterior and what follows from it, for every method that has one."""

from collections.abc import Sequence

import numpy as np

from ebpipe.analysis.rowwise import RowFunction, directly, quickly
from ebpipe.analysis.spec import Spec
from ebpipe.core import batches as core
from ebpipe.core.arrays import Array, Columns
from ebpipe.core.batches import Batch
from ebpipe.core.decisions.losses import decide
from ebpipe.core.likelihoods import Likelihood, likelihood_of
from ebpipe.core.mixture import Mixture, update
from ebpipe.core.model import Model
from ebpipe.core.quantiles import quantiles
from ebpipe.core.segments import Segments
from ebpipe.methods.hooks import Scored

NEAR_BOUND = 0.01  # of the interval's other end


def batches(segments: Segments, models: Sequence[Model | None]) -> list[Batch]:
    if not any(models) or not segments.bounds[-1]:
        return []
    return core.batches(models, likelihood_of(segments.roles), segments.covariates, segments.bounds)


def summarise(spec: Spec, batch: Batch, *, fitted: bool) -> Columns:
    """`fitted` says that the model has seen these rows."""
    hooks, shape = spec.method.hooks, batch.model.shape
    is_apart = bool(shape.averaged) and not spec.method.is_bayesian  # post_mean is of another posterior

    def estimates(rows: Scored) -> Columns:
        return {"post_mean": rows.posterior.mean} | (hooks.row_columns(rows) if hooks.row_columns else {})

    def chances(rows: Scored) -> Columns:
        return hooks.chance_columns(rows) if hooks.chance_columns else {}

    def plugin(rows: Batch) -> Columns:
        prior = rows.prior()
        scored = Scored(rows.data, prior, update(prior, rows.data), prior.components.is_point())
        found = estimates(scored) | ({} if is_apart else _spread(spec, scored.posterior))
        return found | (chances(scored) if not is_apart or shape.null is None else {})

    def adjusted(rows: Batch) -> Columns:
        posterior = rows.posterior(fitted=fitted)
        null = np.arange(posterior.size)[:, None] == shape.null
        scored = Scored(rows.data, posterior if is_apart else rows.prior(plugin=False), posterior, null)
        found = {"mean": posterior.mean} if is_apart else estimates(scored)
        return found | _spread(spec, posterior) | ({} if shape.null is None else chances(scored))

    # Two passes, as the two priors can differ greatly in size, and each wants blocks to match.
    def each(function: RowFunction, prior: Mixture, *, exact: bool) -> Columns:
        return (
            quickly(function, batch, prior.size, exact=exact)
            if fitted
            else directly(function, batch, prior.size)
        )

    columns = each(plugin, shape.prior, exact=True) if is_apart or not shape.averaged else {}
    if shape.averaged:
        more = each(adjusted, shape.averaged, exact=False)
        columns = {"post_mean": (columns or more)["post_mean"]} | more | columns
        if "lfdr" in more and shape.spike is not None:
            _reconcile(columns, shape.spike, spec.settings.threshold)
        if "post_lower" in columns:
            _hold(columns, batch.data if shape.reaches_bounds else None)
    mean = columns.pop("mean", columns["post_mean"])
    if spec.settings.loss == "squared":  # so that the action is the published mean
        miss = mean - columns["post_mean"]
        columns |= {"action": columns["post_mean"], "expected_loss": columns["post_sd"] ** 2 + miss**2}
    return columns


def _spread(spec: Spec, posterior: Mixture) -> Columns:
    settings = spec.settings
    tail, columns = (1 - settings.level) / 2, {"post_sd": posterior.sd}
    if settings.intervals != "none":
        columns["post_lower"], columns["post_upper"] = quantiles(posterior, [tail, 1 - tail])
    if settings.threshold is not None:
        columns["prob_above"] = np.minimum(posterior.sf(settings.threshold), 1)
    if settings.loss not in (None, "squared"):
        columns |= decide(posterior, settings.loss)
    return columns


def _reconcile(columns: Columns, spike: float, threshold: float | None) -> None:
    """Keep the bounds that the spike's chance puts on the others, which rounding can overstep."""
    if spike == 0:
        np.maximum(columns["lfsr"], columns["lfdr"], out=columns["lfsr"])
    if threshold is not None and threshold >= spike:
        np.minimum(columns["prob_above"], 1 - columns["lfdr"], out=columns["prob_above"])


def _hold(columns: Columns, data: Likelihood | None) -> None:
    """Stretch each interval to hold the mean and, for a row at a bound of θ, a bound that it all but reaches.

    Equal tails would cut off 0 after a count of 0, where the density is highest (Brown, Cai and
    DasGupta 2001).
    """
    lower, upper = (
        f(columns[name], columns["post_mean"], out=columns[name])
        for f, name in ((np.minimum, "post_lower"), (np.maximum, "post_upper"))
    )
    if data and data.is_discrete:
        raw: Array = data.raw
        lower[(raw == 0) & (lower < NEAR_BOUND * upper)] = 0
        upper[(raw == data.link.high) & (1 - upper < NEAR_BOUND * (1 - lower))] = 1
