"""The free shape: conjugate kernels of many widths, with Dirichlet weights.

Half of the base measure is on the fitted bell. The rest is on lattices whose widths double, with centres one
width apart, weighted by a t₃ density.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ebpipe.core.arrays import Array, Columns, weighted_quantile
from ebpipe.core.families import WIDEST as WIDEST_VARIANCE
from ebpipe.core.families import Atoms, Family, Move
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.fitting.dirichlet import Hyperprior, draw_weights
from ebpipe.core.fitting.evidence import Evidence
from ebpipe.core.fitting.merging import merge_order
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.fitting.solver import maximise
from ebpipe.core.likelihoods.binomial import ONE_TRIAL
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Draws, Model, Place, Shape
from ebpipe.core.priors.bell import MANY_UNITS, Bell
from ebpipe.core.priors.form import Form

TOTAL = 2.0  # the Dirichlet prior is worth this many units
SPIKE_COUNT = 0.25  # and a spike or a bound this many more
FINEST, WIDEST = -4, 1  # the widths that all tables get, in octaves from the data's spread
REACH = 2.5  # spreads from the centre that those lattices fill. Beyond, kernels lie only near rows
MOST_NEAR_ROWS, MOST_OCTAVES = 24, 24
GRID_CELLS = 200_000  # in the draws on a given grid
DRAW_GROUPS, AVERAGED_GROUPS, WORKING_GROUPS = 24, 10, 4


class Effort(NamedTuple):
    draws: int
    work: float  # bins visited


FULL, BESIDE_PLUGIN = Effort(3200, 1.5e8), Effort(960, 5e7)


@dataclass(frozen=True)
class Kernels:
    """What a Dirichlet prior puts its weights on."""

    components: Family
    hyperprior: Hyperprior
    blur: float  # a variance on the link's scale, within which kernels are as good as alike
    is_bell: Array | bool = False
    variance: float = 0.0  # of the bulk of the shape, on the link's scale

    @classmethod
    def lattice(cls, sample: Sample) -> Self:
        rows, bell = sample.bins.members, Bell.of(sample).shortened(3)
        data, link = rows.data, rows.data.link
        position, error = rows.unmoved.linked()
        centre, spread, noise = _extent(position, error, rows.units, bell, is_discrete=data.is_discrete)
        # A row is far if the lattices' edge explains it badly. A count of 0 may be anywhere below it.
        edge = link.inverse(np.clip(position, centre - REACH * spread, centre + REACH * spread))
        own = rows.unmoved
        is_far = (np.abs(position - centre) > REACH * spread) & (
            own.log_density(own.raw) - own.log_density(edge) > 2
        )
        widest = np.floor(np.log2(np.sqrt(WIDEST_VARIANCE) / spread)) if data.is_discrete else np.inf
        level, width, base = _lattices(
            (position - centre) / spread, error / spread, rows.units, is_far, widest
        )
        bounds = [] if sample.zero_truncated else [b for b in (link.low, link.high) if np.isfinite(b)]
        with np.errstate(divide="ignore"):
            points = link.of(np.unique([*bounds, *([] if sample.spike is None else [sample.spike])]))
        levels = np.concatenate([points, bell.level, centre + spread * level])
        variances = np.concatenate(
            [0 * (points > 0), bell.variance + bell.level_variance, (spread * width) ** 2]
        )
        base = np.concatenate([np.zeros(len(points)), bell.mass, base / base.sum()]) / 2
        counts = SPIKE_COUNT * (np.arange(len(base)) < len(points))
        is_bell = np.isin(np.arange(len(base)) - len(points), np.arange(len(bell.mass)))
        hyperprior = Hyperprior(base, TOTAL, atoms_for(sample.size), counts)
        blur = min(noise / 9, bell.mass @ bell.variance / 25)
        return cls(
            data.kernels(levels[:, None], variances[:, None]),
            hyperprior,
            blur,
            is_bell,
            min(float(bell.mass @ bell.variance), spread**2),
        )

    def draw(self, log_evidence: Array, sample: Sample, effort: Effort, rng: np.random.Generator) -> Draws:
        shares = draw_weights(log_evidence, sample.bins.totals, self.hyperprior, *effort, rng)
        used = shares.any(axis=0)
        weights = np.full(len(shares), 1 / len(shares))
        return Draws(
            self.components.select(used), weights, shares[:, used], 0.0, sample.size <= MANY_UNITS, self
        )

    def shape(self, sample: Sample, effort: Effort, rng: np.random.Generator) -> Shape:
        """The posterior, with like kernels merged. Its plug-in prior is its mean."""
        draws = self.draw(sample.bins.log_evidence(self.components), sample, effort, rng)
        many, few = _merged(draws, sample, self.blur, [DRAW_GROUPS, AVERAGED_GROUPS])
        averaged = (many if draws.for_rows else few).averaged()
        return Shape(
            averaged, averaged, many, sample.spike, null=0 if many.components.is_point()[0, 0] else None
        )

    def best(self, sample: Sample) -> Mixture:
        """A quick, smooth fit of a few kernels: the likeliest weights, with √units pseudo-counts on the bell.

        Sampling error is of that order, so the bell is kept wherever the data do not plainly depart from it.
        """
        counts = self.hyperprior.counts + np.sqrt(sample.size) * self.hyperprior.base * self.is_bell
        evidence = Evidence.of_table(sample.bins.log_evidence(self.components), sample.bins.totals)
        weights = maximise(evidence, counts, aim=1e-6).weights
        draws = Draws(self.components.select(weights > 0), np.ones(1), weights[None, weights > 0])
        best = _merged(draws, sample, self.blur, [WORKING_GROUPS])[0].averaged()
        # As in a kernel density estimate, detail finer than sd / units^⅕ is chance, and would mislead.
        return Place(Move(sample.data.link), self.variance * sample.size**-0.4 / 4).of(best, sample.spike)

    def on_grid(self, points: Array, sample: Sample, rng: np.random.Generator) -> Draws:
        """The posterior where θ can be nowhere else: each point takes each kernel's mass around it."""
        edges = (points[1:] + points[:-1]) / 2
        spread = np.diff(self.components.cdf(edges), prepend=0, append=1)
        logs = sample.bins.log_evidence(Atoms(points[:, None]))
        table = np.log(np.maximum(spread @ np.exp(logs - logs.max(axis=0)), 1e-300))
        draws = min(GRID_CELLS // len(points), FULL.draws)
        shares = draw_weights(table, sample.bins.totals, self.hyperprior, draws, FULL.work, rng) @ spread
        weights = np.full(len(shares), 1 / len(shares))
        return Draws(
            Atoms(points[:, None]), weights, np.maximum(shares, 1e-200), 0.0, sample.size <= MANY_UNITS
        )


class Free(Form):
    """The posterior mean is the estimate."""

    def __init__(self, spike: float | None) -> None:
        self.spike = spike

    def fit(self, sample: Sample, rng: np.random.Generator | None) -> Fit:
        assert rng
        shape = Kernels.lattice(sample.for_draws).shape(sample.for_draws, FULL, rng)
        fit = Fit({name: Parameter(v.item()) for name, v in self.describe(shape.prior).items()}, Model(shape))
        return replace(fit, status="not_identified", note=ONE_TRIAL) if sample.data.shows_mean_alone else fit

    def describe(self, priors: Mixture) -> Columns:
        return super().describe(priors) | ({} if self.spike is None else {"pi0": priors.mass_at(self.spike)})


def with_free_posterior(shape: Shape, sample: Sample, rng: np.random.Generator, grid: Array | None) -> Shape:
    """A plug-in shape with the free shape's posterior, which stays on a given grid unless that is moved."""
    sample = sample.for_draws
    kernels = Kernels.lattice(sample)
    if grid is None or sample.place:
        return replace(kernels.shape(sample, BESIDE_PLUGIN, rng), prior=shape.prior, null=None)
    draws = kernels.on_grid(grid, sample, rng)
    if sample.zero_truncated:  # from the units that were seen to all of them
        assert draws.shares is not None
        shares = draws.shares / sample.chance_seen(draws.components)[:, 0]
        draws = replace(draws, shares=shares / shares.sum(axis=1, keepdims=True))
    return replace(shape, averaged=draws.averaged(), draws=draws)


def atoms_for(units: float) -> int:
    """A Dirichlet process with a total of 2 has about 2 log n components that n units can show."""
    return int(4 + 2 * np.log1p(units))


def _extent(
    position: Array, error: Array, units: Array, bell: Bell, *, is_discrete: bool
) -> tuple[float, ...]:
    """The data's centre, their spread and a typical noise. Far rows sway the bell, but not these."""
    level, variance = bell.mass @ bell.level, bell.mass @ bell.variance
    weights = units / (variance + error**2)
    median = weighted_quantile(position, weights, 0.5)
    variance = min(
        variance, (1.48 * weighted_quantile(np.abs(position - median), weights, 0.5)) ** 2 + is_discrete
    )
    noise = np.average(
        error**2, weights=units / (variance / error.min() ** 2 + (error / error.min()) ** 2) ** 2
    )
    spread = np.sqrt(variance + min(noise, 1.0 if is_discrete else np.inf))
    reach = 2 * spread + 4 * np.sqrt(noise) * is_discrete  # a count of 0 is only an upper bound
    return float(np.clip(level, median - reach, median + reach)), float(spread), float(noise)


def _lattices(position: Array, error: Array, units: Array, is_far: Array, limit: float) -> Array:
    """Centres, widths and base masses, for rows in units of their spread about their centre.

    No octave is above `limit`.
    """
    finest = np.clip(np.floor(np.log2(weighted_quantile(error, units, 0.25) / 2)), FINEST - 6, FINEST)
    widest = np.ceil(np.log2(np.abs(position[is_far]).max(initial=2.0**WIDEST)))
    beyond = np.linspace(WIDEST, widest, int(min(widest - WIDEST, MOST_OCTAVES)) + 1)[1:]
    octaves, parts = np.append(np.arange(finest, WIDEST + 1), beyond), []
    octaves = octaves[octaves <= max(limit, FINEST)]
    for octave in octaves:
        width = 2.0**octave
        near_rows = (is_far if octave >= FINEST else error < 4 * width) & (error < 8 * width)
        cells, index = np.unique(np.rint(position[near_rows] / width), return_inverse=True)
        crowds = np.bincount(index, units[near_rows])
        # A narrow kernel far out is for a crowd: on one row it would only hand back the row's own noise.
        crowds *= (crowds > 2) | (np.abs(cells) <= 4) | (octave == octaves[-1])
        cut = np.sort(crowds)[-MOST_NEAR_ROWS - 1] if len(crowds) > MOST_NEAR_ROWS else 0
        filled = np.arange(-int(REACH / width), int(REACH / width) + 1) if octave >= FINEST else np.zeros(0)
        centre = width * np.union1d(filled, cells[crowds > cut * (1 + 1e-9)])
        scale = max(width, 1)
        rarity = 2.0 ** -max(FINEST - octave, octave - WIDEST, 0)
        parts.append(
            [centre, width + 0 * centre, rarity * width / scale * (1 + (centre / scale) ** 2 / 3) ** -2]
        )
    return np.hstack(parts)


def _merged(draws: Draws, sample: Sample, blur: float, sizes: list[int]) -> list[Draws]:
    """The draws with their kernels in each number of groups, by the moments of θ. Points stay apart."""
    assert draws.shares is not None
    family, weight = draws.components, draws.weights @ draws.shares
    is_point = family.is_point()[:, 0]
    level, variance = (v[~is_point, 0] for v in family.linked(sample.data.link))
    unit = np.sqrt(blur)
    order = merge_order(weight[~is_point], (level - level[0]) / unit, variance / blur + 1)
    means, variances = (v[~is_point, 0] for v in family.moments())
    found = []
    for size in sizes:
        group = np.unique(order[min(size, len(order)) - 1], return_inverse=True)[1]
        share = weight[~is_point] / np.bincount(group, weight[~is_point])[group]
        mean = np.bincount(group, share * means)
        spread = np.bincount(group, share * (variances + (means - mean[group]) ** 2))
        slabs = sample.data.matched(mean[:, None], spread[:, None])
        fields = zip(vars(family).values(), vars(slabs).values(), strict=True)
        components = type(family)(*(np.vstack([old[is_point], new]) for old, new in fields))
        shares = np.hstack([draws.shares[:, is_point], draws.shares[:, ~is_point] @ np.eye(len(mean))[group]])
        found.append(replace(draws, components=components, shares=shares))
    return found
