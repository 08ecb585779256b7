"""Models as plain names, numbers and arrays: the one form that the warehouse, scoring and R read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ebpipe.core.families import Atoms, Betas, Family, Gammas, Normals
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Draws, Effect, Effects, Linear, Model, Predictor, Shape
from ebpipe.core.predictor.trend import Trend
from ebpipe.core.slabs import Laplaces, Uniforms

VERSION = 2
FAMILIES: dict[str, type[Family]] = {f.name: f for f in (Atoms, Normals, Gammas, Betas, Uniforms, Laplaces)}
MIXTURES = ("prior", "averaged")


def described(models: Mapping[str, Model], pooled: Model | None, *, draws: bool = False) -> dict[str, Any]:
    """Each segment's model, and that of any other segment. What they share is listed once.

    A new row needs only the mean of the draws, so they are left out unless asked for.
    """
    shapes: dict[Shape, int] = {}
    predictors: dict[Predictor, int] = {}

    def entry(model: Model) -> dict[str, Any]:
        found: dict[str, Any] = {"shape": shapes.setdefault(model.shape, len(shapes))}
        if model.predictor:
            found["predictor"] = predictors.setdefault(model.predictor, len(predictors))
            for name, effect in model.effects._asdict().items():
                anchor = effect.anchor[:, 0] if isinstance(effect.anchor, np.ndarray) else None
                found[name] = {"mean": effect.mean, "variance": effect.variance, "anchor": anchor}
        return found

    return {
        "version": VERSION,
        "models": {label: entry(model) for label, model in models.items()},
        "pooled": entry(pooled) if pooled else None,
        "shapes": [_shape(shape, draws) for shape in shapes],
        "predictors": [_predictor(predictor) for predictor in predictors],
    }


def restored(stored: Mapping[str, Any]) -> tuple[dict[str, Model], Model | None]:
    shapes = [
        Shape(**fields | {name: fields[name] and _restored_mixture(fields[name]) for name in MIXTURES})
        for fields in stored["shapes"]
    ]
    predictors = list(map(_restored_predictor, stored["predictors"]))

    def effect(mean: float = 0.0, variance: float = 0.0, anchor: list[float] | None = None) -> Effect:
        return Effect(mean, variance, 0.0 if anchor is None else np.array(anchor)[:, None])

    def model(entry: Mapping[str, Any]) -> Model:
        if entry.get("predictor") is None:
            return Model(shapes[entry["shape"]])
        effects = Effects(*(effect(**entry.get(name, {})) for name in Effects._fields))
        return Model(shapes[entry["shape"]], predictors[entry["predictor"]], effects)

    pooled = stored["pooled"]
    return {label: model(entry) for label, entry in stored["models"].items()}, model(
        pooled
    ) if pooled else None


def described_mixture(mixture: Mixture) -> dict[str, Any]:
    return {"weight": mixture.weights[:, 0], **_family(mixture.components)}


def _family(family: Family) -> dict[str, Any]:
    return {"family": family.name, **{name: values[:, 0] for name, values in vars(family).items()}}


def _shape(shape: Shape, with_draws: bool) -> dict[str, Any]:
    fields = dict(vars(shape))
    draws: Draws | None = fields.pop("draws")
    fields |= {name: fields[name] and described_mixture(fields[name]) for name in MIXTURES}
    if with_draws and draws:
        fields["draws"] = vars(draws) | {"components": _family(draws.components), "kernels": None}
    return fields


def _predictor(predictor: Predictor) -> dict[str, Any]:
    linears = {name: getattr(predictor, name)._asdict() for name in ("location", "scale")}
    return vars(predictor) | linears | {"trend": predictor.trend and vars(predictor.trend)}


def _restored_mixture(stored: Mapping[str, Any]) -> Mixture:
    fields = dict(stored)
    return Mixture.of(FAMILIES[fields.pop("family")], fields.pop("weight"), **fields)


def _restored_predictor(stored: Mapping[str, Any]) -> Predictor:
    fields: dict[str, Any] = dict(stored) | {
        name: np.array(stored[name], float) for name in ("centre", "plugin")
    }
    for name in ("location", "scale"):
        fields[name] = Linear(**{part: np.array(values, float) for part, values in stored[name].items()})
    if trend := stored["trend"]:
        fields["trend"] = Trend(trend["low"], trend["high"], np.array(trend["knots"], float))
    return Predictor(**fields)
