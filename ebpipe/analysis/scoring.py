"""Learned priors, applied to new rows with no refit, and their stored form."""

import json
import logging
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import polars as pl

from ebpipe.analysis.covariates import Covariate, columns_read
from ebpipe.analysis.formulas import find_column
from ebpipe.analysis.observations import observe, require_sound
from ebpipe.analysis.outputs import attach, observation_columns, output_frame
from ebpipe.analysis.spec import Spec
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit
from ebpipe.core.model import Model
from ebpipe.core.stored import described, restored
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
        roles.pop("covariates", None)  # what was a column stays one, and a term too, whatever this table has
        spec = replace(self.spec, roles=roles).matched(table.columns)
        behind = tuple(find_column(name, table.columns) for name in columns_read(self.covariates))
        spec = replace(spec, covariate_columns=behind)
        observations = observe(table, spec, self.covariates, list(self.models))
        require_sound(observations, table, spec)
        if self.pooled and (unseen := [label for label in observations.labels if label not in self.models]):
            log.warning("The pooled prior scored segments that the fit never saw: %s.", reprlib.repr(unseen))
        models = [self.models.get(label, self.pooled) for label in observations.labels]
        fits = [Fit(model=m) if m else Fit(status="failed", note="the segment is new") for m in models]
        outputs = output_frame(observations, observation_columns(spec, observations, fits, fitted=False))
        return attach(table.lazy(), table, outputs).collect()

    def to_json(self) -> str:
        stored = {
            "method": self.spec.method.name,
            "arguments": self.spec.arguments,
            "covariates": msgspec.to_builtins(self.covariates),
            "text_labels": self.text_labels,
        }
        return json.dumps(stored | described(self.models, self.pooled), default=lambda array: array.tolist())

    @classmethod
    def from_json(cls, text: str) -> Self:
        stored = json.loads(text)
        covariates = msgspec.convert(stored["covariates"], list[Covariate])
        spec = Spec.parse(stored["method"], stored["arguments"])
        return cls(spec, covariates, *restored(stored), stored["text_labels"])
