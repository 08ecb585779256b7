"""What each role's values must be. Tables turn these rules into `row_status`; array functions raise."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import wraps
from numbers import Number
from typing import Any, ParamSpec, TypeVar, get_args

import numpy as np
from numpy.typing import ArrayLike

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.errors import InputError, require

WHOLE_ROLES = ("count", "successes", "trials", "frequency")
LARGEST_WHOLE = 2.0**53  # past this a double no longer holds every whole number
LARGEST_REAL = 1e150  # past this a square overflows

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    reason: str
    rows: Array
    impossible: bool = True  # False: the value may well be right, but a fit can make no use of it


def problems(columns: Mapping[str, Array]) -> Iterator[Problem]:
    """Each rule that some row breaks. A row's first problem is the one to report."""
    return (problem for problem in _rules(columns) if problem.rows.any())


def _rules(columns: Mapping[str, Array]) -> Iterator[Problem]:
    for role, values in columns.items():
        yield Problem(f"{role} is missing", np.isnan(values), impossible=False)
        if role == "p":
            yield Problem("p is outside [0, 1]", (values < 0) | (values > 1))
        elif role == "df":
            yield Problem("df is not positive", values <= 0)
        elif role == "se":
            yield Problem("se is negative", values < 0)
            yield Problem(
                "se is 0: an exact value is not shrunk", values < 1 / LARGEST_REAL, impossible=False
            )
            yield Problem("se is infinite: the row says nothing", values > LARGEST_REAL, impossible=False)
        else:
            limit = LARGEST_WHOLE if role in WHOLE_ROLES else LARGEST_REAL
            yield Problem(f"{role} is infinite or too large", (values > limit) | (values < -limit))
        if role in WHOLE_ROLES or role == "exposure":
            yield Problem(f"{role} is negative", values < 0)
        if role in WHOLE_ROLES:
            yield Problem(f"{role} is not a whole number", np.floor(values) < values)
    if "successes" in columns and "trials" in columns:
        yield Problem("successes exceed trials", columns["successes"] > columns["trials"])
    if "count" in columns and "exposure" in columns:
        yield Problem(
            "count is positive with no exposure", (columns["exposure"] == 0) & (columns["count"] > 0)
        )


def as_floats(values: ArrayLike) -> Array:
    """A masked value is a missing one."""
    floats = np.asarray(values, dtype=float)
    return np.where(values.mask, np.nan, floats) if isinstance(values, np.ma.MaskedArray) else floats


def checked(**roles: ArrayLike | None) -> Columns:
    """The given roles as float vectors of one length; a scalar is repeated. Raises on any problem."""
    given = {role: values for role, values in roles.items() if values is not None}
    try:
        vectors = np.broadcast_arrays(*(np.atleast_1d(as_floats(v)) for v in given.values()))
    except (TypeError, ValueError) as error:
        raise InputError(f"{' and '.join(given)} must be numbers, of one length: {error}") from None
    require(vectors and vectors[0].size, "There are no rows to fit.")
    require(vectors[0].ndim == 1, f"{' and '.join(given)} must be one-dimensional.")
    columns = dict(zip(given, vectors, strict=True))
    for problem in problems(columns):
        raise InputError(f"At position {problem.rows.argmax()}, {problem.reason}.")
    return columns


def frequencies(frequency: ArrayLike | None, n: int) -> Array:
    """How many units each of `n` rows stands for: one each, unless `frequency` says otherwise."""
    if frequency is None:
        return np.ones(n)
    units = checked(frequency=frequency)["frequency"]
    require(len(units) == n, f"frequency has {len(units)} values for {n} rows.")
    require(units.any(), "Every frequency is 0: there are no units to fit.")
    return units


def whole_number(value: Any) -> Any:
    """50.0 and 1e2 as the integers that they are, as R and TOML give them. Anything else is left as it is."""
    number: Any = value[()] if isinstance(value, np.ndarray) and not value.ndim else value
    if isinstance(number, bool) or not isinstance(number, int | float | np.integer | np.floating | Decimal):
        return value
    return int(number) if float(number).is_integer() and abs(float(number)) <= LARGEST_WHOLE else value


def whole_options(estimator: Callable[P, T]) -> Callable[P, T]:
    """Let each option that takes an integer take a whole number of any type."""
    hints = {name: p.annotation for name, p in inspect.signature(estimator).parameters.items()}
    integers = {name for name, hint in hints.items() if int in (hint, *get_args(hint))}

    @wraps(estimator)
    def converted(*roles: Any, **options: Any) -> T:
        for name in integers & options.keys():
            value = options[name] = whole_number(options[name])
            is_fraction = isinstance(value, Number) and not isinstance(value, int)
            require(not is_fraction, f"As one number, {name} must be whole, not {value}.")
        return estimator(*roles, **options)

    return converted
