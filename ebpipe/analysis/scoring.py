"""Learned priors, applied to new rows with no refit, and their stored form."""

import json
import logging
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from ebpipe.analysis.covariates import Covariate
from ebpipe.analysis.observations import observe, require_sound
from ebpipe.analysis.outputs import attach, observation_columns, output_frame
from ebpipe.analysis.spec import Spec
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Model
from ebpipe.core.mixture import Mixture
from ebpipe.core.registry import FAMILIES
from ebpipe.core.regression import Regression
from ebpipe.files.options import ReadOptions
from ebpipe.files.read import read_table

log = logging.getLogger("ebpipe")


@dataclass(frozen=True)
class Scorer:
    spec: Spec
    covariates: Sequence[Covariate]
    models: Mapping[str, Model]  # by segment
    pooled: Model | None  # for any other segment
    text_labels: Sequence[str]  # columns that the fit read as text, in which 1.10 must not become 1.1

    def score(self, source: Any, options: ReadOptions | None = None) -> pl.DataFrame:
        require(self.models, f"{self.spec.method.name} learns no prior here, so it cannot score new rows.")
        labels = [*self.spec.roles.get("id", ()), *self.text_labels]
        table = read_table(source, options or ReadOptions(), numbers=self.spec.number_columns, labels=labels)
        roles = self.spec.data_roles
        if "frequency" in roles and roles["frequency"][0].casefold() not in map(str.casefold, table.columns):
            del roles["frequency"]
        spec = replace(self.spec, roles=roles).matched(table.columns)
        spelling = dict(zip(roles.get("covariates", ()), spec.roles.get("covariates", ()), strict=True))
        observed = table.with_columns(table[found].alias(name) for name, found in spelling.items())
        observations = observe(observed, spec, self.covariates, list(self.models))
        require_sound(observations, table, spec)
        if self.pooled and (unseen := [label for label in observations.labels if label not in self.models]):
            log.warning("The pooled prior scored segments that the fit never saw: %s.", reprlib.repr(unseen))
        models = [self.models.get(label, self.pooled) for label in observations.labels]
        fits = [Fit(model=m) if m else Fit(status="failed", note="the segment is new") for m in models]
        outputs = output_frame(observations, observation_columns(spec, observations, fits))
        return attach(table.lazy(), table, outputs).collect()

    def to_json(self) -> str:
        adjusted = self.spec.settings.intervals == "adjusted"
        stored = {
            "method": self.spec.method.name,
            "arguments": self.spec.arguments,
            "covariates": [vars(covariate) for covariate in self.covariates],
            "models": {label: describe_model(model, adjusted) for label, model in self.models.items()},
            "pooled": describe_model(self.pooled, adjusted) if self.pooled else None,
            "text_labels": self.text_labels,
        }
        return json.dumps(stored, default=lambda array: array.tolist())

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text)
        regressions: dict[str, Regression] = {}  # shared again, so that their segments score in one pass

        def model(part: dict[str, Any]) -> Model:
            regression = None
            if fields := part["regression"]:
                arrays: dict[str, Any] = {
                    k: np.array(v) if isinstance(v, list) else v for k, v in fields.items()
                }
                regression = regressions.setdefault(repr(fields), Regression(**arrays))
            average = (lambda: _mixture(part["averaged"])) if part["averaged"] else None
            return Model(_mixture(part["prior"]), average, part["se_power"], regression)

        return cls(
            Spec.parse(stored["method"], stored["arguments"]),
            [Covariate(**covariate) for covariate in stored["covariates"]],
            {label: model(part) for label, part in stored["models"].items()},
            model(stored["pooled"]) if stored["pooled"] else None,
            stored["text_labels"],
        )


def describe_model(model: Model, adjusted: bool = False) -> dict[str, Any]:
    """A model as plain names, numbers and arrays."""
    return {
        "prior": _describe(model.prior),
        "averaged": _describe(model.averaged) if adjusted and model.average else None,
        "se_power": model.se_power,
        "regression": vars(model.regression) if model.regression else None,
    }


def _describe(prior: Mixture) -> dict[str, Any]:
    fields = {name: values[:, 0] for name, values in vars(prior.components).items()}
    return {"family": prior.components.name, "weight": prior.weights[:, 0], **fields}


def _mixture(described: dict[str, Any]) -> Mixture:
    fields = dict(described)
    return Mixture.of(FAMILIES[fields.pop("family")], fields.pop("weight"), **fields)
