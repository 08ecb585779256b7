"""How many species there are, and how much of the population the seen ones make up."""

import numpy as np

from ebpipe.core.arrays import Array
from ebpipe.core.fit import Parameter
from ebpipe.core.species.table import Abundances

RARE = 10  # ACE works from the species seen at most this often


def coverage(table: Abundances, z: float) -> dict[str, Parameter]:
    """Good and Turing's missing mass, and Chao and Jost's coverage, both with Esty's (1983) variance."""
    n, once, twice = table.sightings, table.seen(1), table.seen(2)
    unseen = _unseen(table)
    se = np.sqrt(max(once * (1 - once / n) + 2 * twice, 1)) / n
    missing = np.array([once / n, once / n * (n * unseen / (n * unseen + once) if once else 0)])
    lower, upper = np.clip([missing - z * se, missing + z * se], 0, 1)
    return _named("missing_mass", missing[0], se, lower[0], upper[0]) | _named(
        "coverage", 1 - missing[1], se, 1 - upper[1], 1 - lower[1]
    )


def chao1(table: Abundances, z: float) -> dict[str, Parameter]:
    """Chao's (1984, 1987) lower bound for the number of species."""
    once, twice, unseen = table.seen(1), table.seen(2), _unseen(table)
    shrink = 1 - 1 / table.sightings
    if not unseen:
        return _nothing_unseen("chao1", table, z)
    if twice:
        ratio = once / twice
        variance = twice * (shrink * ratio**2 / 2 + shrink**2 * (ratio**3 + ratio**4 / 4))
    else:
        spread = once * (2 * once - 1) ** 2 - once**4 / (table.species + unseen)
        variance = unseen + shrink**2 * spread / 4
    return _richness("chao1", table.species, unseen, variance, z)


def ace(table: Abundances, z: float) -> dict[str, Parameter]:
    """Chao and Lee's (1992) abundance-based coverage estimator. None if every rare species is a singleton."""
    rare = table.up_to(RARE)
    x, once = rare.x, rare.x == 1
    if not once.any():
        return _nothing_unseen("ace", table, z)
    if once.all():
        return {}

    def unseen(y: Array) -> Array:
        singletons, sightings = y @ once, y @ x
        covered = 1 - singletons / sightings
        species = y.sum(axis=-1) / covered
        variation = species * (y @ (x * (x - 1))) / (sightings * (sightings - 1)) - 1
        return singletons * (species / sightings + np.where(variation.real > 0, variation, 0) / covered)

    estimate = float(unseen(rare.y))
    gradient = 1 + unseen(rare.y + 1e-30j * np.eye(len(x))).imag * 1e30  # a complex step is exact
    first, second = (rare.y @ gradient**power + rare.species_beyond for power in (1, 2))
    return _richness("ace", table.species, estimate, second - first**2 / (table.species + estimate), z)


def _unseen(table: Abundances) -> float:
    once, twice = table.seen(1), table.seen(2)
    return (1 - 1 / table.sightings) * (once**2 / (2 * twice) if twice else once * max(once - 1, 0) / 2)


def _richness(name: str, seen: float, unseen: float, variance: float, z: float) -> dict[str, Parameter]:
    """The interval takes the number unseen to be log-normal."""
    variance = max(variance, 0)
    factor = np.exp(z * np.sqrt(np.log1p(variance / unseen**2)))
    return _named(name, seen + unseen, np.sqrt(variance), seen + unseen / factor, seen + unseen * factor)


def _nothing_unseen(name: str, table: Abundances, z: float) -> dict[str, Parameter]:
    """The estimate is the number seen, and its error comes from the chance e⁻ˣ of missing each of those."""
    missed = np.exp(-table.x)
    variance = table.y @ (missed - missed**2) - (table.y @ (table.x * missed)) ** 2 / table.sightings
    se = np.sqrt(max(variance, 0))
    upper = (table.species + z * se) / (1 - table.y @ missed / table.species)
    return _named(name, table.species, se, table.species, upper)


def _named(name: str, value: float, se: float, lower: float, upper: float) -> dict[str, Parameter]:
    return {
        name: Parameter(float(value), float(se)),
        f"{name}_lower": Parameter(float(lower)),
        f"{name}_upper": Parameter(float(upper)),
    }
