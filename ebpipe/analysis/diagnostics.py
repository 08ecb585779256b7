"""Whether the model fits: the tests, their verdicts, and what to do about a failure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import special

from ebpipe.analysis.labels import POOLED
from ebpipe.analysis.observations import Observations
from ebpipe.analysis.posterior import batches
from ebpipe.analysis.sampling import sample_units, take
from ebpipe.analysis.spec import Spec
from ebpipe.core.diagnostics import Residuals, findings, residuals
from ebpipe.core.fit import Fit
from ebpipe.core.model import Shape

SCHEMA = pl.Schema(
    {
        "segment": pl.String,
        "test": pl.String,
        "statistic": pl.Float64,
        "p_value": pl.Float64,
        "passed": pl.Boolean,
        "advice": pl.String,
    }
)
ALARM = 0.006  # each test's level. The segments' tests share a quarter of it
MATTERS = 0.08  # a misfit, in sds of a residual
SHORTFALL = 1.6  # a later period matters if so many times too many of its rows fall outside their intervals
FEWEST_UNITS, SEGMENT_UNITS, MOST_SEGMENTS, SAMPLED_SEGMENTS = 10, 100, 10, 400


def diagnose(
    spec: Spec, observations: Observations, fits: Sequence[Fit], later: dict[str, Any] | None
) -> pl.DataFrame:
    """The whole table's tests, then those of its largest segments. `later` is a backtest's row."""
    whole = POOLED if "by" in spec.roles else observations.labels[0]
    rows = _residual_tests(spec, observations, fits, whole) if spec.method.learns_prior else []
    if later and later["coverage"] is not None:
        allowed, n = 1 - spec.settings.level, later["n"]
        missed = 1 - later["coverage"]
        chance = float(special.betainc(max(missed * n, 1e-9), n - missed * n + 1, allowed))
        passed = chance > ALARM or missed < SHORTFALL * allowed
        advice = (
            f"Intervals that should hold {spec.settings.level:.0%} of the later period hold "
            f"{later['coverage']:.0%}. Units change between periods, or vary more than the likelihood "
            "allows: for amounts, or counts that come in clusters, give estimate and se."
        )
        rows.append((whole, "later coverage", later["coverage"], chance, passed, None if passed else advice))
    return pl.DataFrame(rows, SCHEMA, orient="row")


def _residual_tests(
    spec: Spec, observations: Observations, fits: Sequence[Fit], whole: str
) -> list[tuple[Any, ...]]:
    if spec.options.get("zero_truncated") or spec.options.get("max_count") is not None:
        return []  # the fit does not predict a table like the one that it saw
    segments, rng = observations.segments, np.random.default_rng([spec.settings.seed, 6])
    chosen = sample_units(segments, SAMPLED_SEGMENTS, rng, repeated=False)
    sample = take(
        segments, chosen, {role: v[chosen] for role, v in segments.roles.items() if role != "frequency"}
    )
    parts, index, shapes = [], [], []
    for batch in batches(sample, [fit.model for fit in fits]):
        silent = batch.data.placeholders(np.ones(len(batch.data)))
        rows = np.flatnonzero(~np.isnan(batch.data.raw) & (True if silent is None else ~silent))
        part = batch.take(rows)
        if len(rows):
            parts.append((part.prior(plugin=not spec.method.is_bayesian), part.data))
            index.append(sample.index[batch.rows][rows])
            shapes.append(part.model.shape)
    n = sum(map(len, index))
    if n < FEWEST_UNITS:
        return []
    found = Residuals(
        *(np.concatenate(v, axis=-1) for v in zip(*(residuals(*part, n, rng) for part in parts), strict=True))
    )
    segment = np.concatenate(index)
    sizes = np.bincount(segment) if "by" in spec.roles else np.zeros(0)
    large = [s for s in np.argsort(-sizes, kind="stable")[:MOST_SEGMENTS] if SEGMENT_UNITS <= sizes[s] < n]
    groups: dict[str, Any] = {whole: slice(None)} | {
        observations.labels[s]: segment == s for s in sorted(large)
    }
    is_centred = spec.method.name == "ash" and spec.method_options["mode"] != "estimate"
    tested = [
        (label, finding)
        for label, rows in groups.items()
        for finding in findings(found, rows, level_is_fitted=not is_centred)
    ]
    listed = []
    for label, (test, statistic, p_value, size) in tested:
        share = 1 if label == whole else 1 / (4 * len(large))
        passed = p_value > ALARM * share or size < MATTERS
        listed.append(
            (
                label,
                test,
                statistic,
                p_value,
                passed,
                None if passed else _advice(spec, test, shapes[0], is_centred),
            )
        )
    return listed


def _advice(spec: Spec, test: str, shape: Shape, is_centred: bool) -> str:
    is_auto = spec.method.name == "auto"
    if test == "trend" and not spec.method_options["trend"]:
        other = (
            "" if is_auto else "Use auto, or " if not shape.se_power else "Use auto, or drop se_power and "
        )
        return f"Precise units differ from imprecise ones. {other}{'set' if other else 'Set'} trend = true."
    if test == "trend":
        return (
            "Precise units differ from imprecise ones in a way that the fit does not follow. If se was "
            "computed from counts, fit the counts; otherwise add the covariates or the `by` that tell the "
            "units apart."
        )
    if is_centred:
        return (
            f"The effects do not fall away evenly from the mode, {spec.method_options['mode']:g}. "
            'Use auto, or set mode = "estimate".'
        )
    if is_auto or spec.method.name == "npmle":
        return "The rows do not scatter as the likelihood says. Check the roles, or add covariates or `by`."
    return "The units are more skewed, heavy-tailed or clustered than this prior allows. Use auto."
