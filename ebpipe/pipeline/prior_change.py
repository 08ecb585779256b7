"""Whether a prior has collapsed or moved since the last published fit, whichever method learned it.

The old and the new prior are both applied to tonight's rows, so another mix of covariates is no change. A
change counts if it is large beside the prior's spread, and if the evidence for it is beyond sampling error:

    evidence = 4 min(1, old units / new units) Σ frequency × log(2 p_new / (p_new + p_old))

where p is a row's marginal density. To second order that is the z² of a two-sample test. The even mixture
below the line keeps any one unit from adding more than 4 log 2, so no lone outlier or event is evidence.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from ebpipe.analysis.covariates import encode
from ebpipe.analysis.result import Result
from ebpipe.analysis.sampling import units_of
from ebpipe.analysis.scoring import Scorer
from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.families import Atoms
from ebpipe.core.likelihoods import Likelihood, likelihood_of
from ebpipe.core.links import IDENTITY, Link
from ebpipe.core.mixture import Mixture, log_marginal
from ebpipe.core.model import Model, Shape
from ebpipe.core.quantiles import quantiles

SPREADS = 2  # a move takes the mean out of the old prior's central 95%
SHRINKAGE = 5  # a collapse leaves less than a fifth of the spread: a smooth prior never reaches a point
SIGMAS = 5
LARGE = 0.1  # the share of the units from which a segment is judged on its own
LEVELS = ((np.arange(64) + 0.5) / 64).tolist()  # the quantiles that stand for a prior's shape


def _spread(link: Link, mean: Array, sd: Array) -> Array:
    """On the link's scale, from θ's mean and sd; exact for a log-normal."""
    return sd if link is IDENTITY else np.sqrt(np.log1p(np.nan_to_num(sd / link.slope(mean)) ** 2))


def _bulks(scorer: Scorer, units: float) -> Callable[[Model], Model]:
    """Each model as its mean and sd are to be taken.

    A posterior mean of the prior has tails that come from the hyperprior alone, and can set its moments.
    They are cut at the furthest that so many units could show, the quantiles 1 / units from each end.
    """
    z = special.ndtri(1 / max(units, 4)) * np.linspace(1, -1, len(LEVELS))
    weights = np.diff(special.ndtr((z[1:] + z[:-1]) / 2), prepend=0, append=1)

    @cache
    def cut(shape: Shape) -> Shape:
        points = quantiles(shape.prior, special.ndtr(z).tolist())
        return replace(shape, prior=Mixture.of(Atoms, weights, at=points))

    return lambda model: replace(model, shape=cut(model.shape)) if scorer.spec.method.is_bayesian else model


@dataclass(frozen=True)
class Applied:
    """A model's prior for each of some rows."""

    model: Model
    bulk: Model
    terms: Columns
    data: Likelihood
    frequency: Array
    link: Link

    def prior(self, rows: slice, model: Model | None = None) -> Mixture:
        terms = {term: values[rows] for term, values in self.terms.items()}
        return (model or self.model).for_rows(self.data.take(rows), terms)

    @cached_property
    def by_row(self) -> Columns:
        """θ's mean and sd, and the location and scale on the link's scale."""

        def block(rows: slice) -> Columns:
            prior = self.prior(rows, self.bulk)
            mean, sd = prior.mean, prior.sd
            found = {
                "mean": mean,
                "sd": sd,
                "location": self.link.of(mean),
                "scale": _spread(self.link, mean, sd),
            }
            return {name: np.broadcast_to(values, rows.stop - rows.start) for name, values in found.items()}

        return map_blocks(block, len(self.data), self.bulk.shape.prior.size)

    def average(self, values: Array) -> float:
        return float(np.average(values, weights=self.frequency))

    @cached_property
    def location(self) -> float:
        return self.average(self.by_row["location"])

    @cached_property
    def scale(self) -> float:
        return self.average(self.by_row["scale"] ** 2) ** 0.5

    @property
    def spread(self) -> float:
        """The scale, with the differences between rows that covariates make."""
        between = self.average(np.nan_to_num(self.by_row["location"] - self.location) ** 2)
        return float(np.sqrt(self.scale**2 + between))

    def __str__(self) -> str:
        return f"mean {self.average(self.by_row['mean']):.3g} and sd {self.average(self.by_row['sd']):.3g}"


@dataclass(frozen=True)
class Comparison:
    old: Applied
    new: Applied
    old_units: float

    @property
    def looks_moved(self) -> bool:
        # By Cantelli's inequality, a tenth of the units cannot move the mean by a third of the new spread.
        return abs(self.new.location - self.old.location) > max(
            SPREADS * self.old.spread, self.new.spread / 3
        )

    @property
    def looks_collapsed(self) -> bool:
        return SHRINKAGE * self.new.scale < self.old.scale

    @property
    def distance(self) -> float:
        return float(np.hypot(self.new.location - self.old.location, self.new.scale - self.old.scale))

    def is_changed(self) -> bool:
        if self.looks_moved and self._evidence(self.old.prior) > SIGMAS**2:
            return True
        return self.looks_collapsed and self._evidence(self._with_old_spread()) > SIGMAS**2

    def words(self, whose: str) -> str:
        change = "collapsed" if self.looks_collapsed else "moved"
        return f"{whose} has {change}: it has {self.new}, against {self.old} in the last published fit."

    def _with_old_spread(self) -> Callable[[slice], Mixture]:
        """The old prior at the new one's location, so that a drift is not taken for a loss of spread."""
        link, centre = self.old.link, self.old.bulk.prior
        points = np.array(quantiles(centre, LEVELS))
        shape = (link.of(points) - link.of(points.mean())) / _spread(link, centre.mean, centre.sd)
        location, scale = self.new.by_row["location"], self.old.by_row["scale"]
        weights = np.full((len(LEVELS), 1), 1 / len(LEVELS))
        return lambda rows: Mixture(weights, Atoms(link.inverse(location[rows] + scale[rows] * shape)))

    def _evidence(self, rival: Callable[[slice], Mixture]) -> float:
        data, frequency = self.new.data, self.new.frequency

        def block(rows: slice) -> Columns:
            new, old = (log_marginal(prior(rows), data.take(rows)) for prior in (self.new.prior, rival))
            return {"gain": np.log(2) - np.logaddexp(0, old - new)}

        width = max(len(LEVELS), self.old.model.prior.size, self.new.model.prior.size)
        gain = map_blocks(block, len(data), width)["gain"]
        return 4 * min(1, self.old_units / frequency.sum()) * (frequency * gain)[np.isfinite(gain)].sum()


@np.errstate(all="ignore")  # a prior at 0 is infinitely far from any other, on the link's scale
def prior_change(earlier: Scorer, earlier_units: Mapping[str, int], result: Result) -> str | None:
    """What has become of the prior of a large segment, or of the whole table, if that is cause to hold."""
    segments, labels, tonight = result.observations.segments, result.observations.labels, result.scorer
    data, frequency = likelihood_of(segments.roles), units_of(segments)
    link = data.link
    old_terms, is_covered = _earlier_terms(earlier, result)
    is_covered &= frequency > 0
    old_bulk, new_bulk = _bulks(earlier, sum(earlier_units.values())), _bulks(tonight, frequency.sum())

    def compare(old: Model | None, new: Model | None, span: slice, old_units: float) -> Comparison | None:
        rows = (span.start or 0) + np.flatnonzero(is_covered[span])
        if not (old and new and len(rows)):
            return None
        part = (data.take(rows), frequency[rows], link)
        before, after = (
            Applied(model, bulk, {term: values[rows] for term, values in terms.items()}, *part)
            for model, bulk, terms in (
                (old, old_bulk(old), old_terms),
                (new, new_bulk(new), segments.covariates),
            )
        )
        return Comparison(before, after, old_units)

    def own(segment: int) -> Comparison | None:
        label = labels[segment]
        old, new = earlier.models.get(label, earlier.pooled), tonight.models.get(label)
        return compare(old, new, segments.rows(segment), earlier_units.get(label, 0))

    shares = segments.units / segments.units.sum()
    whole = compare(earlier.pooled, tonight.pooled, slice(None), sum(earlier_units.values()))
    if whole and whole.is_changed():
        # A few segments that come, go or stray can change the pooled prior, but not the others' own.
        far = whole.distance / 2 if link is IDENTITY else min(whole.distance / 2, 1)  # 0 is infinitely far
        changed = [bool(part and part.distance >= far) for part in map(own, range(len(labels)))]
        if shares[changed].sum() > 1 / 2:
            return whole.words("The prior of the whole table")
    for segment in np.flatnonzero(shares >= LARGE).tolist():
        if (part := own(segment)) and part.is_changed():
            return part.words(f"The prior of segment '{labels[segment]}'" if len(labels) > 1 else "The prior")
    return None


def _earlier_terms(earlier: Scorer, result: Result) -> tuple[Columns, Array]:
    """Tonight's covariates as the earlier fit coded them, and the rows whose categories it knows."""
    observed, position = result.observed, result.observations.position
    terms, problems = encode(observed, earlier.covariates)
    is_covered = np.ones(len(observed), bool)
    for problem in problems:
        is_covered &= ~problem.rows
    usable = slice(None) if position is None else position
    return {term: values[usable] for term, values in terms.items()}, is_covered[usable]
