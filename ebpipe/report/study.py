"""What the words and the figures are made from, whether it comes from the warehouse or from memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import polars as pl

from ebpipe.analysis.labels import as_label, segment_index
from ebpipe.analysis.spec import Spec
from ebpipe.core.fit import Parameter
from ebpipe.core.likelihoods import Likelihood
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Model
from ebpipe.core.stored import FAMILIES
from ebpipe.files.numbers import as_number

MOST_ROWS = 200_000  # read for a figure, spread evenly over the table
MOST_COMPONENTS = 400
DENOMINATORS = {"count": "exposure", "successes": "trials"}


@dataclass(frozen=True)
class Study:
    """One fitted analysis. The frames have the columns of the warehouse's views."""

    name: str
    spec: Spec
    fits: pl.DataFrame
    parameters: pl.DataFrame
    prior: pl.DataFrame
    curves: Mapping[str, pl.DataFrame]
    rows: pl.LazyFrame
    set_aside: Mapping[str, int]
    diagnostics: pl.DataFrame
    models: Mapping[str, Model]  # by segment
    backtest: pl.DataFrame = field(default_factory=pl.DataFrame)
    validations: pl.DataFrame = field(default_factory=pl.DataFrame)
    history: pl.DataFrame = field(default_factory=pl.DataFrame)  # `parameters` of each published run

    @cached_property
    def segment(self) -> str:
        """The one that is shown wherever there is room for only one."""
        return largest_segment(self.fits)

    @cached_property
    def numbers(self) -> dict[str, Parameter]:
        """That segment's parameters."""
        found = self.parameters.filter(pl.col("value").is_not_null(), segment=self.segment)
        return {name: Parameter(value, se) for name, value, se in found["name", "value", "se"].rows()}

    @cached_property
    def options(self) -> dict[str, Any]:
        return vars(self.spec.settings) | self.spec.method_options

    @cached_property
    def columns(self) -> list[str]:
        return self.rows.collect_schema().names()

    @cached_property
    def outputs(self) -> list[str]:
        """The columns that the fit added to the table."""
        return self.columns[self.columns.index("row_status") :] if "row_status" in self.columns else []

    def curve(self, name: str, *columns: str) -> pl.DataFrame:
        """The shown segment's curve; empty unless it has values in all these columns."""
        curve = self.curves.get(name)
        if curve is None or not set(columns) <= set(curve.columns):
            return pl.DataFrame()
        return curve.filter(segment=self.segment).drop_nulls(columns)

    def role(self, role: str) -> list[str]:
        """The columns that play a role, as the results spell them."""
        inputs = self.columns[: len(self.columns) - len(self.outputs)]
        spellings = {name.removeprefix("input_"): name for name in inputs} | {name: name for name in inputs}
        folded = {name.strip().casefold(): column for name, column in spellings.items()}
        return [spellings.get(n) or folded[n.strip().casefold()] for n in self.spec.roles.get(role, ())]

    def number(self, role: str) -> pl.Expr:
        """A role's values; 1 for one that is not given."""
        schema = self.rows.collect_schema()
        return next((as_number(pl.col(name), schema[name]) for name in self.role(role)), pl.lit(1.0))

    @cached_property
    def segment_rows(self) -> pl.LazyFrame:
        """The shown segment's rows that have a result."""
        rows = self.rows.filter(row_status="ok")
        if "by" not in self.spec.roles:
            return rows
        keys = self.rows.select(pl.selectors.by_name(self.role("by"))).unique().collect()
        labels, index = segment_index(keys, keys.columns)
        shown = keys.filter(index == labels.index(self.segment)).lazy()
        return rows.join(shown, on=keys.columns, how="semi", nulls_equal=True, maintain_order="left")

    @cached_property
    def units(self) -> int:
        """In that segment."""
        return int(self.fits.filter(segment=self.segment)["n"][0])

    @property
    def outcome(self) -> str:
        """The role that was observed; empty where there is no θ to estimate."""
        return next((role for role in ("count", "successes", "estimate", "z") if role in self.spec.roles), "")

    @property
    def precision(self) -> list[str]:
        """The roles that say how much each row tells."""
        return [role for role in ("exposure", "trials", "se", "df") if role in self.spec.roles]

    @cached_property
    def mixture(self) -> Mixture | None:
        """That segment's prior, rebuilt from its rows of `priors`."""
        rows = self.prior.filter(pl.col("weight") > 0, segment=self.segment)
        if not len(rows) or not self.outcome:
            return None
        if len(rows) > MOST_COMPONENTS:  # a systematic sample of them draws the same picture
            steps = (pl.col("weight").cum_sum() / pl.col("weight").sum() * MOST_COMPONENTS).round()
            rows = rows.with_columns(weight=steps - steps.shift(fill_value=0)).filter(pl.col("weight") > 0)
        fields = {column.name: column.to_numpy() for column in rows.select(pl.selectors.float())}
        mean, sd = fields["mean"], fields["sd"]
        fields |= {"at": mean, "lower": mean - 3**0.5 * sd, "upper": mean + 3**0.5 * sd, "scale": sd / 2**0.5}
        family = FAMILIES[rows["family"][0]]
        return Mixture.of(family, fields["weight"], **{name: fields[name] for name in family.__match_args__})

    @property
    def shared_prior(self) -> Mixture | None:
        """The same, if only a trend in precision tells the rows' priors apart, and there are rows to show."""
        varies = "covariates" in self.spec.roles or self.options.get("se_power")
        truncated = self.options.get("zero_truncated") or self.options.get("max_count")
        return None if varies or truncated or not len(self.sample) else self.mixture

    @property
    def has_trend(self) -> bool:
        model = self.models.get(self.segment)
        return bool(model and model.predictor and model.predictor.trend)

    def prior_of(self, data: Likelihood) -> Mixture:
        """The shared prior, at the precision of each of these rows."""
        assert self.shared_prior
        return self.models[self.segment].for_rows(data) if self.has_trend else self.shared_prior

    @cached_property
    def sample(self) -> pl.DataFrame:
        """That segment's estimates: `raw`, `later`, `units`, `label`, the roles and the `post_*` columns."""
        roles, top = self.spec.roles, self.outcome
        if not top or "post_mean" not in self.outputs:
            return pl.DataFrame()
        bottom = DENOMINATORS.get(top, "")
        columns = {"raw": self.number(top) / self.number(bottom), "units": self.number("frequency")}
        columns |= {role: self.number(role) for role in (top, *self.precision)}
        if f"later_{top}" in roles:
            later = f"later_{bottom}" if f"later_{bottom}" in roles else bottom
            columns["later"] = (self.number(f"later_{top}") / self.number(later)).fill_nan(None)
        columns |= {name: pl.col(name) for name in self.outputs if name.startswith("post_")}
        if label := self._label_column:
            columns["label"] = pl.selectors.by_name(label).as_expr()
        rows = self.segment_rows.select(**columns)
        size = self.units
        if "frequency" in roles and size > MOST_ROWS:
            size = rows.select(pl.len()).collect().item()
        sample = rows.gather_every(size // MOST_ROWS + 1).collect(engine="streaming")
        sample = sample.filter(
            pl.col("raw").is_finite(), pl.col("post_mean").is_finite(), pl.col("units") > 0
        )
        return sample.with_columns(as_label(sample["label"])) if label else sample

    @cached_property
    def states(self) -> pl.DataFrame:
        """For named states, each one's `prior`, `likelihood` and `posterior` at the commonest observation."""
        if not len(table := self.curve("states", "state", "observation", "prior", "likelihood")):
            return table
        rows = self.segment_rows.select(pl.selectors.by_name(self.role("observed")[0])).head(MOST_ROWS)
        joint = pl.col("prior") * pl.col("likelihood")
        commonest = as_label(rows.collect().to_series()).mode().min()
        return table.filter(pl.col("observation").eq_missing(commonest)).with_columns(
            posterior=joint / joint.sum()
        )

    @property
    def _label_column(self) -> str | None:
        """The `id`. A column with no role may hold anything, and the report is sent to others."""
        schema = self.rows.collect_schema()
        return next((name for name in self.role("id") if not schema[name].is_nested()), None)


def largest_segment(fits: pl.DataFrame) -> str:
    return str(fits.sort(pl.col("status") == "failed", -pl.col("n"), "segment")["segment"][0])
