"""`ebpipe.fit` and what it returns."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from ebpipe.analysis import frames
from ebpipe.analysis.backtest import backtest
from ebpipe.analysis.covariates import Covariate, categories
from ebpipe.analysis.diagnostics import diagnose
from ebpipe.analysis.fitting import FitApart, fit_each, fit_rows
from ebpipe.analysis.labels import POOLED, as_label
from ebpipe.analysis.observations import Observations, covariates_of, frequency_table, observe, require_sound
from ebpipe.analysis.outputs import attach, observation_columns, output_frame
from ebpipe.analysis.ranks import rank
from ebpipe.analysis.scoring import Scorer
from ebpipe.analysis.spec import Spec
from ebpipe.analysis.spellings import case_twins
from ebpipe.core.arrays import Columns
from ebpipe.core.errors import InputError
from ebpipe.core.fit import Fit, Parameter
from ebpipe.files.read import read_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("ebpipe")


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A fitted analysis. Its frames are polars frames, each computed on first use."""

    spec: Spec
    table: pl.LazyFrame
    observed: pl.DataFrame  # the rows that were read: the table's own, or its frequency table
    covariates: Sequence[Covariate]
    observations: Observations
    segment_fits: Sequence[Fit]

    @cached_property
    def rows(self) -> pl.DataFrame:
        """Every input row, in order, with `row_status` and its results. For `species`, the curves."""
        return self.lazy_rows().collect()

    @cached_property
    def fits(self) -> pl.DataFrame:
        """A row for each segment."""
        fits, failed = self._by_label, self.diagnostics.filter(~pl.col("passed"))
        advice = dict(
            failed.group_by("segment", maintain_order=True).agg(pl.col("advice").str.join(" ")).rows()
        )
        for label, fit in fits.items() if advice else ():
            if (said := advice.get(label, advice.get(POOLED))) and fit.status in ("ok", "boundary"):
                fits[label] = replace(fit, status="misfit", note=f"{said} {fit.note or ''}".strip())
        return frames.fits_frame(self.spec.method.name, fits, self.observations.segments.units)

    @cached_property
    def diagnostics(self) -> pl.DataFrame:
        """A row for each test of whether the model fits."""
        has_later = (
            any(role.startswith("later_") for role in self.spec.roles) and self.spec.method.has_posterior
        )
        later = (
            self.backtest.filter(design="later period", estimator="method").to_dicts() if has_later else []
        )
        return diagnose(self.spec, self.observations, self.segment_fits, next(iter(later), None))

    @cached_property
    def pooled(self) -> Fit | None:
        """The fit to all the segments as one, which serves any segment that is new."""
        if "by" in self.spec.roles and any(fit.model for fit in self.segment_fits):
            with suppress(InputError):  # then a new segment gets no score, and its rows say so
                return fit_rows(self.spec, self.observations.segments.arguments())
        return None

    @cached_property
    def parameters(self) -> pl.DataFrame:
        """A row for each fitted number."""
        fits = self._by_label
        for segment, more in self._ranks[1].items():
            label = self.observations.labels[segment]
            fits[label] = replace(fits[label], parameters={**fits[label].parameters, **more})
        return frames.parameters_frame(fits)

    @cached_property
    def prior(self) -> pl.DataFrame:
        """A row for each support point or component of each segment's prior."""
        return frames.priors_frame(self._by_label)

    @cached_property
    def curves(self) -> dict[str, pl.DataFrame]:
        """The method's small tables, by name: fitted densities, error bands, draws."""
        return frames.curve_frames(self._by_label)

    @cached_property
    def backtest(self) -> pl.DataFrame:
        """The method against the raw values and the pooled mean, on held-out data."""
        return backtest(self)

    @cached_property
    def notes(self) -> list[str]:
        """Remarks on the table."""
        roles, observed = self.spec.roles, self.observed
        names = dict.fromkeys([*roles.get("by", ()), *roles.get("species", ()), *categories(self.covariates)])
        return [note for name in names if (note := case_twins(name, as_label(observed[name].unique())))]

    def score(self, table: Any) -> pl.DataFrame:
        """Apply the fitted priors to new rows, with no refit. An unseen segment gets the pooled prior."""
        return self.scorer.score(table)

    def plot(self) -> "Figure":
        """The report's figures for this result, on one sheet."""
        from ebpipe.report.notebook import plot

        return plot(self)

    def lazy_rows(self) -> pl.LazyFrame:
        """`rows` as a query, to stream a large result to a file."""
        if curve := self.spec.method.result_curve:
            return self.curves[curve].lazy()
        return attach(self.table, self.observed, output_frame(self.observations, self.columns))

    @cached_property
    def columns(self) -> Columns:
        """The results of each usable observation, as arrays."""
        return observation_columns(self.spec, self.observations, self.segment_fits) | self._ranks[0]

    @cached_property
    def scorer(self) -> Scorer:
        models = {label: fit.model for label, fit in self._by_label.items() if fit.model}
        labels = [*self.spec.roles.get("by", ()), *categories(self.covariates)]
        text = [name for name in labels if not self.observed[name].dtype.is_numeric()]
        return Scorer(self.spec, self.covariates, models, self.pooled.model if self.pooled else None, text)

    @cached_property
    def _ranks(self) -> tuple[Columns, dict[int, dict[str, Parameter]]]:
        return (
            rank(self.spec, self.observations.segments, self.segment_fits)
            if self.spec.settings.top
            else ({}, {})
        )

    @property
    def _by_label(self) -> dict[str, Fit]:
        return dict(zip(self.observations.labels, self.segment_fits, strict=True))

    def __repr__(self) -> str:
        return f"{self.spec.method.name} on {self.fits['n'].sum():,} units\n{self.fits}\n{self.parameters}"

    def _repr_html_(self) -> str:
        from ebpipe.report.notebook import to_html

        return to_html(self)


def fit(table: Any, method: str | None = None, **arguments: Any) -> Result:
    """Fit a method to a table. This touches no warehouse, Prefect or R.

    Parameters
    ----------
    table
        A polars, pandas or Arrow table, or a file's path or a glob.
    method
        Such as "gamma_poisson"; `ebpipe.catalog.METHODS` lists them. The default is "auto", or
        "p_adjust" for p-values and "species" for sightings.
    **arguments
        Roles, which name columns (count="claims", by="region"), and options (level=0.9).

    Raises
    ------
    InputError
        A `ValueError`, for input that cannot be used.
    """
    spec = Spec.parse(method, arguments)
    frame = read_table(table, numbers=spec.number_columns, labels=spec.label_columns)
    spec = spec.matched(frame.columns)
    observed = frame[spec.data_columns]
    if spec.is_counts and _repeats_often(observed):
        observed = frequency_table(frame.lazy(), spec)
    result = fit_observed(spec, frame.lazy(), observed)
    for note in result.notes:
        log.warning(note)
    return result


def fit_observed(
    spec: Spec, table: pl.LazyFrame, observed: pl.DataFrame, apart: FitApart | None = None
) -> Result:
    """Fit `observed`, which holds the table's role columns or their frequency table."""
    covariates = covariates_of(observed, spec)
    observations = observe(observed, spec, covariates)
    require_sound(observations, observed, spec)
    return Result(
        spec, table, observed, covariates, observations, fit_each(spec, observations.segments, apart)
    )


def _repeats_often(observed: pl.DataFrame) -> bool:
    """Whether grouping will pay, judged from rows spread over the table."""
    sample = observed.gather_every(len(observed) // 4096 + 1)
    return sample.n_unique() < 0.9 * len(sample)
