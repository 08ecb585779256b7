"""Check a result against R: the published columns, the posterior behind them, the predictor and the fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ebpipe.analysis.fitting import pools
from ebpipe.analysis.labels import POOLED
from ebpipe.analysis.result import Result
from ebpipe.core.arrays import Array
from ebpipe.core.fit import Fit
from ebpipe.core.likelihoods import likelihood_of
from ebpipe.validation.bridge import DEFAULT_TIMEOUT, HOW_TO_GET_R, RError, r_available
from ebpipe.validation.published import MOST_ROWS, Published, read_back, result_names
from ebpipe.validation.references import has_reference, run_reference
from ebpipe.validation.shape import check_shape
from ebpipe.validation.textbook import CONJUGATE, check_textbook
from ebpipe.validation.verdicts import SCHEMA, Row, is_of_column, judge, not_checked, noted, of_column

MOST_SEGMENTS = 12  # that are checked one by one
SCORED_ROWS = 200
RANKED_SEGMENTS, RANK_DRAWS = 3, 600_000
PREDICTOR_UNITS, PREDICTOR_SEGMENTS = 2000, 60


def validate(result: Result, timeout: float = DEFAULT_TIMEOUT) -> pl.DataFrame:
    """A row for each compared quantity. `timeout` bounds each call to R, in seconds."""
    if not r_available():
        return unchecked(result, f"R is not installed: {HOW_TO_GET_R}.")
    rows: list[Row] = []
    why = "R has no counterpart for this column."
    if len(result.observed) > MOST_ROWS:
        why = "It depends on every row of a table that is too long for R."
    try:
        for row in _checks(result, timeout):
            rows.append(row)
    except RError as error:
        rows.append(not_checked(f"{result.spec.method.name}.R", "fit", str(error), "r_failed"))
    if any(row["status"] == "r_failed" for row in rows):
        why = "R stopped."
    return _completed(result, rows, why)


def unchecked(result: Result, why: str) -> pl.DataFrame:
    return _completed(result, [not_checked(f"{result.spec.method.name}.R", "fit", why)], why)


def _completed(result: Result, rows: list[Row], why: str) -> pl.DataFrame:
    """With a row for each published column that has none."""
    seen = {row["quantity"] for row in rows if is_of_column(row)}
    reference, labels = f"{result.spec.method.name}.R", result.observations.labels
    rows += [
        of_column(not_checked(reference, name, why)) for name in result_names(result) if name not in seen
    ]
    whole = labels[0] if len(labels) == 1 else POOLED
    return pl.DataFrame([{"segment": whole} | row for row in rows], SCHEMA)


def _checks(result: Result, timeout: float) -> Iterator[Row]:
    rng = np.random.default_rng(result.spec.settings.seed)
    if curve := result.spec.method.result_curve:
        segments, frame = result.observations.segments, result.lazy_rows().collect()
        checker = Checker(result, Published(segments.roles, {}, segments.index, {}), rng, timeout)
        for segment in checker.chosen(MOST_SEGMENTS):
            fit, own = result.segment_fits[segment], frame.filter(segment=checker.labels[segment])
            curves = {**fit.curves, curve: {column.name: column.to_numpy() for column in own}}
            yield from checker.textbook_of(segment, replace(fit, curves=curves))
        return

    rows, is_sound = read_back(result, rng)
    yield _statuses(is_sound)
    checker = Checker(result, rows, rng, timeout)
    if any(fit.model for fit in result.segment_fits):
        yield from checker.scores()
        yield from checker.whole_segments()
    if result.spec.method.learns_prior:
        yield from checker.predictor()
        yield from checker.shape()
    if has_reference(result.spec.method.name):
        yield from checker.textbook()


def _statuses(is_sound: Array) -> Row:
    finding = {
        "kind": ["agree"],
        "reference": ["ebpipe: the published inputs, read again"],
        "quantity": ["row_status"],
        "tolerance": [0.0],
        "reason": ["Counts the rows that cannot be used yet have results, or are ok yet have none."],
        "python": np.array([np.count_nonzero(~is_sound)], float),
        "r": np.zeros(1),
        "scale": np.ones(1),
    }
    return of_column(judge(finding) | {"n": len(is_sound)})


@dataclass(frozen=True)
class Checker:
    result: Result
    rows: Published
    rng: np.random.Generator
    timeout: float

    @property
    def labels(self) -> Sequence[str]:
        return self.result.observations.labels

    @cached_property
    def fitted(self) -> Array:
        """The segments that have a fit and units, in a seeded order."""
        fits = self.result.segment_fits
        counted = np.unique(self.rows.segment[self.rows.units > 0])
        return self.rng.permutation([s for s in counted if fits[s].status != "failed"]).astype(int)

    @cached_property
    def is_pooled(self) -> bool:
        fits = self.result.segment_fits
        return pools(self.result.spec) and len(fits) > 1 and all(f.pooled_weight is not None for f in fits)

    @cached_property
    def informative(self) -> Published:
        """The rows that have a say in a fit."""
        rows = self.rows
        return rows.take(np.flatnonzero(~np.isnan(likelihood_of(rows.roles).raw) & (rows.units > 0)))

    def chosen(self, limit: int) -> list[int]:
        return sorted(self.fitted[:limit].tolist())

    def scores(self) -> Iterator[Row]:
        """Each row's own columns, at the stored model."""
        fits = self.result.segment_fits
        shapes = list(dict.fromkeys(model.shape for s in self.fitted if (model := fits[s].model)))
        shapes = shapes[:MOST_SEGMENTS]
        rows = self.rows.within([s for s, fit in enumerate(fits) if fit.model and fit.model.shape in shapes])
        if any("row_status" in fit.columns for fit in fits):  # the method itself gave some rows no estimate
            rows = rows.take(np.flatnonzero(rows.columns["row_status"]))
        limit = SCORED_ROWS // (3 if "df" in rows.roles else 1)
        if len(rows) > limit:  # the extremes are the rows that get looked at
            ends = np.argsort(np.nan_to_num(rows.columns["post_mean"]))[[0, 1, -2, -1]]
            rows = rows.take(np.union1d(ends, self.rng.choice(len(rows), limit - len(ends), replace=False)))
        note = f"R scored a seeded sample of {len(rows):,} rows." * (len(rows) < len(self.rows))
        for row in self._run("published", rows, is_bayesian=self.result.spec.method.is_bayesian):
            yield self._marked(noted(row, note))

    def whole_segments(self) -> Iterator[Row]:
        """Ranks, q-values and s-values."""
        if not self.rows.is_whole or self.rows.columns.keys().isdisjoint({"q_value", "prob_top"}):
            return
        ranked = self.chosen(RANKED_SEGMENTS)
        for segment in self.chosen(MOST_SEGMENTS) if "q_value" in self.rows.columns else ranked:
            effort = RANK_DRAWS / len(ranked) * (segment in ranked and "prob_top" in self.rows.columns)
            for row in self._run("segment", self.rows.within(segment), effort=effort, is_scored=effort > 0):
                yield self._marked(row | {"segment": self.labels[segment]})

    def predictor(self) -> Iterator[Row]:
        """Whether each segment, covariate and the trend have the level that their rows ask for."""
        spec, fits = self.result.spec, self.result.segment_fits
        is_auto, chosen = (
            spec.method.name == "auto",
            self.chosen(PREDICTOR_SEGMENTS if self.is_pooled else MOST_SEGMENTS),
        )
        if not (is_auto or self.is_pooled):
            chosen = [s for s in chosen if (model := fits[s].model) and model.predictor][:1]
        if not chosen or not len(rows := self.informative.within(chosen)):
            return
        # As many units from each segment, so that a small one is heard and no slight misfit looks large.
        each = PREDICTOR_UNITS // (4 if "df" in rows.roles else 1) // max(len(chosen), 2)
        some = [rows.within(segment).some_units(each, self.rng) for segment in chosen]
        yield from self._run(
            "predictor",
            Published.joined(some),
            pools=self.is_pooled,
            has_level=is_auto or (not self.is_pooled and spec.method.name in CONJUGATE),
            has_trend=not any("discounted" in (fits[s].note or "") for s in chosen),
        )

    def shape(self) -> Iterator[Row]:
        if "post_lower" in self.rows.columns and len(self.informative):
            rows = self.informative.within(self.fitted if self.is_pooled else self.fitted[:1])
            for row in check_shape(self.result, rows, self.rng, self.timeout) if len(rows) else ():
                yield row if self.is_pooled else row | {"segment": self.labels[self.fitted[0]]}

    def textbook(self) -> Iterator[Row]:
        if self.is_pooled:
            for row in check_textbook(self.result.spec, self.rows, None, self.rng, self.timeout):
                yield noted(row, "R's package has no pooling, so both sides fitted the segments as one.")
            return
        for segment in self.chosen(MOST_SEGMENTS):
            yield from self.textbook_of(segment, self.result.segment_fits[segment])
        if len(self.fitted) > MOST_SEGMENTS:
            why = f"A seeded {MOST_SEGMENTS} of the {len(self.fitted):,} segments are checked."
            yield not_checked(f"{self.result.spec.method.name}.R", "other segments", why)

    def textbook_of(self, segment: int, fit: Fit) -> Iterator[Row]:
        for row in check_textbook(self.result.spec, self.rows.within(segment), fit, self.rng, self.timeout):
            yield row | {"segment": self.labels[segment]}

    def _marked(self, row: Row) -> Row:
        return of_column(row) if row["quantity"] in self.rows.columns else row

    def _run(self, name: str, rows: Published, *, is_scored: bool = True, **more: Any) -> list[Row]:
        models = rows.models(self.labels, dict(enumerate(self.result.segment_fits))) if is_scored else {}
        fit = {"columns": rows.columns, **models, **more}
        return run_reference(name, rows.arguments, vars(self.result.spec.settings), fit, self.timeout)
