"""Newton's method, for every smooth objective of a few parameters."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from ebpipe.core.arrays import Array

MOST_STEPS = 2000


class Local(NamedTuple):
    """An objective at a point: its value, the step that its quadratic model takes, and that step's slope."""

    value: float
    step: Array
    slope: float
    rounding: float = 0.0  # how much of `value` may be rounding error


P = TypeVar("P")


def ascend(
    start: P, local: Callable[[P], Local], advance: Callable[[P, Array], P], tolerance: float
) -> tuple[P, bool]:
    """The maximum, and whether it was reached. A step that does not gain is cut to a third.

    The search ends with a step whose slope is within `tolerance`. The objective can no longer judge so short
    a step, and it doubles the correct digits.

    >>> def local(x):
    ...     return Local(np.log(x) - x, x - x * x, (1 - x) ** 2)
    >>> ascend(0.1, local, lambda x, step: x + step, 1e-12)
    (1.0, True)
    """
    point, here = start, local(start)
    for _ in range(MOST_STEPS):
        step, slope, slack = here.step, here.slope, tolerance + here.rounding
        while True:
            trial = advance(point, step)
            there = local(trial)
            if slope <= slack:
                return (trial if there.value >= here.value - slack else point), True
            if there.value > here.value - here.rounding and np.isfinite(there.slope):
                break
            step, slope = step / 3, slope / 3
        point, here = trial, there
    return point, False


def inverse(information: Array, no_curvature: float = np.inf) -> Array:
    """Invert symmetric matrices. Negative curvature is flipped, and none counts as `no_curvature`."""
    information = np.where(np.isfinite(information), information, 0)
    size = np.sqrt(np.abs(np.diagonal(information, axis1=-2, axis2=-1)))
    size[size == 0] = 1
    sizes = size[..., None] * size[..., None, :]
    values, vectors = np.linalg.eigh(information / sizes)
    weights = 1 / np.where(np.abs(values) > 1e-14, np.abs(values), no_curvature)
    return (vectors * weights[..., None, :]) @ vectors.mT / sizes
