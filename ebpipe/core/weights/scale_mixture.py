"""Priors made of a point mass and one shape at many scales, and how to learn them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from scipy import optimize, special

from ebpipe.core.arrays import Array
from ebpipe.core.bins import Binned
from ebpipe.core.families import Family, Normals
from ebpipe.core.likelihoods import Normal, StudentT
from ebpipe.core.mixture import Mixture, log_marginal
from ebpipe.core.unimodal import Laplaces, Uniforms
from ebpipe.core.weights.solver import Solution, solve_binned

Shape = Literal["normal", "uniform", "half_uniform", "point_normal", "point_laplace"]

EXACT_UNITS = 2000  # past this many units, searches and the averaged prior work on bins
SPREAD_UNITS = 2.0  # the Dirichlet hyperprior of the averaged prior is worth this many units
NULL_UNITS = 0.25  # and this many more on the point mass
SLAB_UNITS = 8.0  # the same for one slab, against one unit on the point mass
SLIGHT = 0.01  # with many units, the averaged prior drops scales this light that the fit does not use
MERGED_OCTAVES = 1.0  # normals this near in scale become one in the averaged prior


@dataclass(frozen=True)
class ScaleMixture:
    """The first scale is 0. A half-uniform with a negative scale lies below the mode."""

    shape: Shape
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
        components = self.components.select(used)
        if isinstance(components, Uniforms):
            return components.as_histogram(weights[used])
        return Mixture(weights[used, None], components)

    def compact_prior(self, weights: Array, least_se: float, mode_variance: float = 0.0) -> Mixture:
        """Nearly the same prior with fewer components, widened by the doubt about its mode."""
        squares = self.scales**2
        if self.shape == "normal":
            octaves = np.log2(np.maximum(self.scales[1:] / least_se, 0.5))
            groups = np.append(0, np.flatnonzero(np.diff((octaves + 1.9) // MERGED_OCTAVES, prepend=-1)) + 1)
            squares, weights = (np.add.reduceat(values, groups) for values in (squares * weights, weights))
            squares /= np.maximum(weights, 1e-300)
        if self.shape == "half_uniform":
            lower, upper = vars(self.components).values()
            reach = np.sqrt(3 * mode_variance)
            return Uniforms(lower - reach, upper + reach).as_histogram(weights)
        unit_variance = replace(self, scales=np.ones(1)).components.moments()[1][0, 0]
        return replace(self, scales=np.sqrt(squares + mode_variance / unit_variance)).prior(weights)


@dataclass(frozen=True)
class Problem:
    """The data and the choices that a fit rests on. `grid` is the scales, or how many, or None."""

    bins: Binned
    shape: Shape
    null_weight: float
    grid: int | Sequence[float] | None

    @property
    def has_one_slab(self) -> bool:
        return self.shape in ("point_normal", "point_laplace")

    @property
    def data(self) -> Normal | StudentT:
        assert isinstance(self.bins.data, Normal | StudentT)
        return self.bins.data

    @cached_property
    def rough(self) -> Self:
        """The same problem with each bin as one row, if there are many units."""
        if self.bins.totals.sum() <= EXACT_UNITS:
            return self
        return replace(self, bins=replace(self.bins, data=self.bins.means, units=self.bins.totals))

    def ladder(self, mode: float, *, at_least: float = 0.0) -> ScaleMixture:
        """Stephens' grid: steps of √2, from twice the largest effect to a tenth of the smallest error."""
        if isinstance(self.grid, Sequence):
            scales = np.setdiff1d(np.asarray(self.grid, dtype=float), 0)
        else:
            lowest, excess = (
                self.data.se.min() / 10,
                np.max((self.data.estimate - mode) ** 2 - self.data.se**2),
            )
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
        solution = solve_binned(family.components, self.bins, pseudo_counts=penalty)
        return solution, solution.log_likelihood + special.xlogy(penalty[0], solution.weights[0])

    def family(self, mode: float) -> ScaleMixture:
        """The components to fit at this mode: the ladder, or the one slab that does best."""
        ladder = self.ladder(mode)
        if not self.has_one_slab:
            return ladder

        def slab(scale: float) -> ScaleMixture:
            return replace(ladder, scales=np.array([0, scale]))

        rungs = np.append(ladder.scales[:0:-2], 0)[::-1]
        scan = [-np.inf, *(self.rough.solve(slab(scale))[1] for scale in rungs[1:])]
        return slab(_refine(lambda scale: self.solve(slab(scale))[1], rungs, scan, 1e-7))

    def profile(self, mode: float) -> float:
        """The log-likelihood at this mode. The penalty is there for π₀, and has no say in the mode."""
        family = self.rough.family(mode) if self.has_one_slab else self.ladder(mode)
        return self.rough.solve(family)[0].log_likelihood

    def best_mode(self) -> float:
        """The profile can have several peaks, so scan the data's quantiles first."""
        data, units = self.data, self.bins.units
        shares = np.linspace(0, 1, 11)
        tried = np.unique([
            np.quantile(data.estimate, shares, weights=weights, method="inverted_cdf")
            for weights in (units, units * data.se.min() / data.se)
        ])  # fmt: skip
        return _refine(self.profile, tried, [self.profile(mode) for mode in tried], 1e-5)

    def mode_variance(self, prior: Mixture) -> float:
        """One over the information for a shift of the prior, by the mean square of each row's score."""
        rough = self.rough
        step = 1e-3 * rough.data.se
        up, down = (
            log_marginal(prior, replace(rough.data, estimate=rough.data.estimate + shift))
            for shift in (step, -step)
        )
        normal = rough.bins.units @ (
            1 / (rough.data.se**2 + prior.moments[1])
        )  # a normal prior has the least
        return float(1 / max(rough.bins.units @ ((up - down) / (2 * step)) ** 2, normal))

    def widened(self, fitted: ScaleMixture) -> ScaleMixture:
        """Every scale that the data leave open, even if they show no effects; and the fitted slab's."""
        typical_se = np.exp(np.average(np.log(self.rough.data.se), weights=self.rough.bins.units))
        family = self.ladder(fitted.mode, at_least=2 * typical_se)
        if self.has_one_slab:
            nearest = 1 + np.abs(np.log(family.scales[1:] / fitted.scales[1])).argmin()
            family.scales[nearest] = fitted.scales[1]
        return family

    def hyperprior(self, family: ScaleMixture) -> Array:
        """Dirichlet counts with no bias toward the null.

        They are spread as the data can tell scales apart: evenly in the scale below the standard errors,
        and evenly in its logarithm above them.
        """
        scales = np.abs(family.scales[:, None])
        belief = (scales / np.sqrt(scales**2 + self.rough.data.se**2)) @ self.rough.bins.units
        return SPREAD_UNITS * belief / belief.sum() + NULL_UNITS * (family.scales == 0)

    def averaged(self, family: ScaleMixture, fitted_null: float) -> Array:
        """The posterior mean of the weights.

        Each is its count plus its expected number of units, over the total. To first order that is what
        the solver finds when given the counts.
        """
        counts = self.hyperprior(family)
        if self.has_one_slab:
            return self.rough._averaged_slab(family, counts, fitted_null)
        return solve_binned(family.components, self.rough.bins, pseudo_counts=counts).weights

    def averaged_prior(self, fitted: ScaleMixture, fitted_weights: Array, *, estimated_mode: bool) -> Mixture:
        family = self.widened(fitted)
        weights = self.averaged(family, fitted_weights[0])
        if self.rough is not self and not self.has_one_slab:  # each scale costs time on every row
            kept = np.union1d(family.scales[weights > SLIGHT], fitted.scales[fitted_weights > 0])
            family = replace(
                family, scales=np.append(0, kept[kept != 0]) if kept.any() else family.scales[:2]
            )
            weights = self.averaged(family, fitted_weights[0])
        doubt = self.mode_variance(family.prior(weights)) if estimated_mode else 0.0
        return family.compact_prior(weights, self.data.se.min(), doubt)

    def _averaged_slab(self, family: ScaleMixture, belief: Array, fitted_null: float) -> Array:
        """By quadrature over the slab's scale and its share, whose hyperprior is Beta(SLAB_UNITS, 1)."""
        shares = np.linspace(0.025, 0.975, 20) ** (1 / SLAB_UNITS)
        shares[np.abs(shares - (1 - fitted_null)).argmin()] = np.clip(1 - fitted_null, 1e-12, 1)
        null, *slabs = family.components.log_evidence(self.data)
        with np.errstate(divide="ignore"):
            logs = np.log(shares[:, None]), np.log1p(-shares[:, None])
        surface = np.array([np.logaddexp(logs[0] + slab, logs[1] + null) @ self.bins.units for slab in slabs])
        on_slabs = special.softmax(surface + np.log(belief[1:, None])) @ shares
        on_slabs[on_slabs < 1e-4 * on_slabs.max()] = 0
        return np.append(max(1 - on_slabs.sum(), 0), on_slabs)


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
