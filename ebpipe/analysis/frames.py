"""Fits as tidy frames, with the columns of the warehouse's views."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import polars as pl

from ebpipe.analysis.outputs import series
from ebpipe.core.arrays import Array, Columns
from ebpipe.core.fit import Fit
from ebpipe.core.model import Model, stacked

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
    alike: dict[object, dict[str, Model]] = defaultdict(dict)
    for label, fit in fits.items():
        if fit.model:
            alike[fit.model.shape, fit.model.predictor][label] = fit.model
    by_family: dict[str, list[tuple[list[str], Columns]]] = defaultdict(list)
    for models in alike.values():
        priors = stacked(list(models.values())).prior
        mean, variance = priors.components.moments()
        fields = {name: v for name, v in vars(priors.components).items() if name in PRIOR_FIELDS}
        numbers = {
            "component": np.arange(1, priors.size + 1)[:, None],
            "weight": priors.weights,
            "mean": mean,
        }
        numbers |= {"sd": np.sqrt(variance), **fields}
        columns = {
            name: np.broadcast_to(v, (priors.size, len(models))).T.ravel() for name, v in numbers.items()
        }
        by_family[priors.components.name].append((list(models), columns))
    for family, groups in by_family.items():
        columns = {name: np.concatenate([part[name] for _, part in groups]) for name in groups[0][1]}
        labels = pl.Series([label for some, _ in groups for label in some])
        segment = labels.gather(np.cumsum(columns["component"] == 1) - 1)
        parts.append(pl.DataFrame({"segment": segment, "family": family, **columns}))
    order = pl.col("segment").cast(pl.Enum(list(fits)))
    return pl.concat(parts, how="diagonal").sort(order, maintain_order=True)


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
