"""Priors made of a point mass and one shape at many scales, and how to learn them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy import optimize, special

from ebpipe.core.arrays import Array, weighted_quantile
from ebpipe.core.families import Family, Move, Normals
from ebpipe.core.fitting.dirichlet import Hyperprior
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.fitting.solver import Solution, solve_weights
from ebpipe.core.links import IDENTITY
from ebpipe.core.mixture import Mixture
from ebpipe.core.model import Place, Shape
from ebpipe.core.priors.free import TOTAL, Effort, Kernels, atoms_for
from ebpipe.core.slabs import Laplaces, Uniforms

Slab = Literal["normal", "uniform", "half_uniform", "point_normal", "point_laplace"]

EXACT_UNITS = 2000  # past this many units, searches work on bins
EFFORT = Effort(1000, 1.5e7)
PLAIN_EFFECT = 4.5  # standard errors: an estimate so far out shows that effects of its size exist


@dataclass(frozen=True)
class ScaleMixture:
    """The first scale is 0. A half-uniform with a negative scale lies below the mode."""

    shape: Slab
    mode: float
    scales: Array

    @property
    def components(self) -> Family:
        scale = self.scales[:, None]
        mode = np.full_like(scale, self.mode)
        match self.shape:
            case "uniform":
                return Uniforms(mode - scale, mode + scale)
            case "half_uniform":
                return Uniforms(mode + np.minimum(scale, 0), mode + np.maximum(scale, 0))
            case "point_laplace":
                return Laplaces(mode, scale)
        return Normals(mode, scale)

    def prior(self, weights: Array) -> Mixture:
        used = weights > 0
        components, weights = self.components.select(used), weights[used]
        if isinstance(components, Uniforms):
            components, shares = components.as_histogram()
            weights = weights @ shares
        return Mixture(weights[:, None], components)


@dataclass(frozen=True)
class Problem:
    """Maximise log-likelihood + (null_weight - 1) log π₀. `grid` is the scales, or how many, or None."""

    sample: Sample
    shape: Slab
    null_weight: float
    grid: int | Sequence[float] | None

    @property
    def has_one_slab(self) -> bool:
        return self.shape in ("point_normal", "point_laplace")

    @cached_property
    def binned(self) -> Self:
        """The same problem with each bin as one row, if there are many units."""
        return self if self.sample.size <= EXACT_UNITS else replace(self, sample=self.sample.bins.members)

    def ladder(self, mode: float, *, at_least: float = 0.0) -> ScaleMixture:
        """Stephens' grid: steps of √2, from twice the largest effect to a tenth of the smallest error."""
        if isinstance(self.grid, Sequence):
            scales = np.setdiff1d(np.asarray(self.grid, dtype=float), 0)
        else:
            estimate, se = self.sample.unmoved.linked()
            lowest, excess = se.min() / 10, np.max((estimate - mode) ** 2 - se**2)
            highest = max(2 * np.sqrt(excess) if excess > 0 else 8 * lowest, lowest, at_least)
            steps = np.ceil(2 * (np.log2(highest) - np.log2(lowest)) - 1e-9)
            scales = np.exp2(np.log2(highest) - np.linspace(0, steps / 2, self.grid or int(steps) + 1)[::-1])
        sides = (-scales, scales) if self.shape == "half_uniform" else (scales,)
        return ScaleMixture(self.shape, mode, np.concatenate([[0], *sides]))

    def penalty(self, family: ScaleMixture) -> Array:
        return (self.null_weight - 1.0) * (family.scales == 0)

    def solve(self, family: ScaleMixture) -> tuple[Solution, float]:
        """The best weights, and their penalised log-likelihood."""
        penalty = self.penalty(family)
        solution = solve_weights(family.components, self.sample, penalty)
        return solution, solution.log_likelihood + special.xlogy(penalty[0], solution.weights[0])

    def family(self, mode: float) -> ScaleMixture:
        """The components to fit at this mode: the ladder, or the one slab that does best."""
        ladder = self.ladder(mode)
        if not self.has_one_slab:
            return ladder

        def slab(scale: float) -> ScaleMixture:
            return replace(ladder, scales=np.array([0, scale]))

        rungs = np.append(ladder.scales[:0:-2], 0)[::-1]
        scan = [-np.inf, *(self.binned.solve(slab(scale))[1] for scale in rungs[1:])]
        return slab(_refine(lambda scale: self.solve(slab(scale))[1], rungs, scan, 1e-7))

    def profile(self, mode: float) -> float:
        """The log-likelihood at this mode. The penalty is there for π₀, and has no say in the mode."""
        family = self.binned.family(mode) if self.has_one_slab else self.ladder(mode)
        return self.binned.solve(family)[0].log_likelihood

    def best_mode(self) -> float:
        """The profile can have several peaks, so scan the data's quantiles first."""
        (estimate, se), units = self.sample.data.linked(), self.sample.units
        shares = np.linspace(0, 1, 11)
        tried = np.unique([
            np.quantile(estimate, shares, weights=weights, method="inverted_cdf")
            for weights in (units, units * se.min() / se)
        ])  # fmt: skip
        return _refine(self.profile, tried, [self.profile(mode) for mode in tried], 1e-5)

    def posterior(self, fitted: ScaleMixture, null_count: float, rng: np.random.Generator) -> Shape:
        """Under a Dirichlet prior: `null_count` on the spike, and 2 on slabs of every plausible scale."""
        sample = self.sample.for_draws
        estimate, se = sample.bins.members.unmoved.linked()
        units, square = sample.bins.members.units, (estimate - fitted.mode) ** 2
        # Rows that say nothing, such as placeholders, must not open scales that no row could rule out.
        typical = weighted_quantile(se, units / se, 0.5)
        usual = np.average(square, weights=units / np.maximum(se / typical, 1) ** 4)
        top = 2 * np.sqrt(max(np.max(square - (PLAIN_EFFECT * se) ** 2), 3 * usual, typical**2))
        family = self.ladder(fitted.mode, at_least=top)
        if self.grid is None:
            family = replace(family, scales=family.scales[np.abs(family.scales) <= top * np.sqrt(2.01)])
        is_null = family.scales == 0
        atoms = 1 if self.has_one_slab else atoms_for(sample.size)
        # Even in log scale above the errors, and in the scale itself below them, as data tell them apart.
        base = np.abs(family.scales) / np.hypot(family.scales, typical)
        prior = Hyperprior(base / base.sum(), TOTAL, atoms, null_count * is_null)
        kernels = Kernels(family.components, prior, (typical / 3) ** 2)
        if isinstance(family.components, Normals):
            return kernels.shape(sample, EFFORT, rng)
        draws = kernels.draw(sample.bins.log_evidence(family.components), sample, EFFORT, rng)
        if isinstance(draws.components, Uniforms):
            pieces, shares = draws.components.as_histogram()
            draws = replace(draws, components=pieces, shares=draws.shares @ shares)
        averaged = draws.averaged()
        return Shape(averaged, averaged, draws, sample.spike, int(draws.components.is_point().argmax()))

    def with_estimated_mode(self, shape: Shape) -> Shape:
        """Every component widened by one over the information for a shift of the whole prior."""
        assert shape.draws and shape.averaged
        rows = self.binned.sample
        se = rows.data.linked()[1]
        places = [Place(Move(IDENTITY, shift=shift * se)) for shift in (1e-3, -1e-3)]
        up, down = rows.log_densities(shape.averaged, places)
        least = rows.units @ (1 / (se**2 + shape.averaged.moments[1]))  # a normal prior has the least
        variance = 1 / max(rows.units @ ((up - down) / (2e-3 * se)) ** 2, least)
        draws = replace(shape.draws, components=shape.draws.components.widened(variance))
        averaged = Mixture(shape.averaged.weights, shape.averaged.components.widened(variance))
        return replace(shape, averaged=averaged, draws=draws)


def _refine(
    objective: Callable[[float], float], points: Array, scan: Sequence[float], tolerance: float
) -> float:
    """Maximise between the neighbours of the best of the scanned points, in units of their distance."""
    best = int(np.argmax(scan))
    low, high = points[max(best - 1, 0)], points[min(best + 1, len(points) - 1)]
    found = optimize.minimize_scalar(
        lambda share: -objective(low + share * (high - low)),
        bounds=(0, 1),
        method="bounded",
        options={"xatol": tolerance},
    )
    return float(low + found.x * (high - low) if -found.fun > objective(points[best]) else points[best])
