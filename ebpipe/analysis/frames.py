"""Fits as tidy frames, with the columns of the warehouse's views."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import polars as pl

from ebpipe.analysis.outputs import series
from ebpipe.core.arrays import Array
from ebpipe.core.fit import Fit
from ebpipe.core.mixture import Mixture

PRIOR_FIELDS = ("shape", "rate", "alpha", "beta")


def fits_frame(method: str, fits: Mapping[str, Fit], units: Array) -> pl.DataFrame:
    numbers = ("log_likelihood", "optimality_gap", "pooled_weight")
    return pl.DataFrame(
        [
            pl.Series("segment", list(fits), pl.String),
            pl.Series("method", [method] * len(fits)),
            pl.Series("n", units.astype(np.int64)),
            *(
                series(name, np.array([getattr(fit, name) for fit in fits.values()], float))
                for name in numbers
            ),
            pl.Series("status", [fit.status for fit in fits.values()], pl.String),
            pl.Series("note", [fit.note for fit in fits.values()], pl.String),
        ]
    )


def parameters_frame(fits: Mapping[str, Fit]) -> pl.DataFrame:
    names = [(label, name) for label, fit in fits.items() for name in fit.parameters]
    values = np.array([p for fit in fits.values() for p in fit.parameters.values()], float).reshape(-1, 2)
    frame = pl.DataFrame(names, {"segment": pl.String, "name": pl.String}, orient="row")
    return frame.with_columns(series("value", values[:, 0]), series("se", values[:, 1]))


def priors_frame(fits: Mapping[str, Fit]) -> pl.DataFrame:
    schema = {"segment": pl.String, "component": pl.Int64, "family": pl.String}
    parts = [pl.DataFrame(schema=schema | dict.fromkeys(("weight", "mean", "sd", *PRIOR_FIELDS), pl.Float64))]
    by_family: dict[str, dict[str, Mixture]] = defaultdict(dict)
    for label, fit in fits.items():
        if fit.model:
            by_family[fit.model.prior.components.name][label] = fit.model.prior
    for family, priors in by_family.items():
        stacked = Mixture.stack(list(priors.values()))
        sizes = np.array([prior.size for prior in priors.values()])
        segment, component = np.nonzero(np.arange(stacked.size) < sizes[:, None])
        mean, variance = stacked.components.moments()
        fields = {name: v for name, v in vars(stacked.components).items() if name in PRIOR_FIELDS}
        numbers = {"weight": stacked.weights, "mean": mean, "sd": np.sqrt(variance), **fields}
        columns = {name: values[component, segment] for name, values in numbers.items()}
        labels = pl.Series(list(priors)).gather(segment)
        parts.append(
            pl.DataFrame({"segment": labels, "component": component + 1, "family": family, **columns})
        )
    return pl.concat(parts, how="diagonal")


def curve_frames(fits: Mapping[str, Fit]) -> dict[str, pl.DataFrame]:
    """Each curve, over all the segments that have it."""
    frames = {}
    for curve in dict.fromkeys(name for fit in fits.values() for name in fit.curves):
        parts = {label: fit.curves[curve] for label, fit in fits.items() if curve in fit.curves}
        sizes = [len(next(iter(part.values()))) for part in parts.values()]
        columns = [pl.Series("segment", list(parts)).gather(np.repeat(np.arange(len(parts)), sizes))]
        for name in dict.fromkeys(name for part in parts.values() for name in part):
            pieces = [
                p[name] if name in p else np.full(n, np.nan)
                for p, n in zip(parts.values(), sizes, strict=True)
            ]
            columns.append(series(name, np.concatenate(pieces)))
        frames[curve] = pl.DataFrame(columns)
    return frames
