"""What to fit: a method, the columns that play its roles, and its options, all checked."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal, Self, get_type_hints

import msgspec
import numpy as np

from ebpipe.analysis.formulas import categories_in, expand, find_column
from ebpipe.catalog import LABEL_ROLES, LIST_ROLES, METHODS, ROLES, Method
from ebpipe.core.arrays import Array
from ebpipe.core.checks import whole_number
from ebpipe.core.decisions.losses import Loss, check_loss
from ebpipe.core.errors import InputError, require, unknown


@dataclass(frozen=True)
class Settings:
    """Options that the engine acts on, the same for every method."""

    level: float = 0.95
    seed: int = 0
    pooling: Literal["partial", "none"] = "partial"
    categorical: Sequence[str] = ()
    backtest: bool = True
    intervals: Literal["adjusted", "plugin", "none"] = "adjusted"
    loss: Loss | None = None
    threshold: float | None = None
    top: int | None = None


POSTERIOR_SETTINGS = ("intervals", "loss", "threshold", "top")


@dataclass(frozen=True)
class Spec:
    method: Method
    roles: Mapping[str, tuple[str, ...]]
    options: Mapping[str, Any]  # as given, settings among them
    covariate_columns: tuple[str, ...] = ()  # those behind the covariates' terms, once a table is matched

    @classmethod
    def parse(cls, method: str | None, arguments: Mapping[str, Any]) -> Self:
        """From a method's name, if the roles are not to decide, and roles and options by name."""
        given = {name: value for name, value in arguments.items() if value is not None}
        if method is None:
            method = "p_adjust" if "p" in given else "species" if "species" in given else "auto"
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        entry = METHODS[method]
        roles = {role: _column_names(role, given[role]) for role in ROLES if role in given}
        options = {name: _option(entry, name, value) for name, value in given.items() if name not in ROLES}
        spec = cls(entry, {role: names for role, names in roles.items() if names}, options)
        _check_roles(spec)
        _check_settings(spec.settings)
        return spec

    @property
    def arguments(self) -> dict[str, Any]:
        """What `parse` takes, fit for JSON."""
        roles = {role: list(names) if role in LIST_ROLES else names[0] for role, names in self.roles.items()}
        return {**roles, **self.options}

    @property
    def settings(self) -> Settings:
        return Settings(**{name: self.options[name] for name in vars(Settings()) if name in self.options})

    @property
    def method_options(self) -> dict[str, Any]:
        """Every option that the estimator takes, defaults filled in."""
        chosen = vars(self.settings) | dict(self.options)
        own = {name: p.default for name, p in parameters_of(self.method).items() if name not in ROLES}
        return {name: chosen.get(name, default) for name, default in own.items()}

    @property
    def data_roles(self) -> dict[str, tuple[str, ...]]:
        """The roles whose columns the fit reads."""
        roles = {r: names for r, names in self.roles.items() if r != "id" and not r.startswith("later_")}
        return roles | {"covariates": self.covariate_columns} if self.covariate_columns else roles

    @property
    def data_columns(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.data_roles.values() for name in names))

    @property
    def label_columns(self) -> list[str]:
        """The columns whose spelling matters: 1.10 is not 1.1."""
        named = (name for role in LABEL_ROLES for name in self.roles.get(role, ()))
        coded = (name for text in self.roles.get("covariates", ()) for name in categories_in(text))
        return list(dict.fromkeys([*named, *coded, *self.settings.categorical]))

    @property
    def number_columns(self) -> dict[str, str]:
        """The columns that must hold numbers, each with its role."""
        other = (*LABEL_ROLES, "covariates")
        return {names[0]: role for role, names in self.roles.items() if role not in other}

    @property
    def is_counts(self) -> bool:
        """Whether rows repeat, so that a frequency table is worth making."""
        return not self.roles.keys().isdisjoint({"count", "successes", "species"})

    def matched(self, columns: Sequence[str]) -> Self:
        """The same, with each column named as the table spells it."""
        roles = {
            role: tuple(
                (_match_covariate if role == "covariates" else find_column)(n, columns) for n in names
            )
            for role, names in self.roles.items()
        }
        behind = (name for text in roles.get("covariates", ()) for name in _columns_behind(text, columns))
        return replace(self, roles=roles, covariate_columns=tuple(dict.fromkeys(behind)))

    def named_columns(self, columns: Sequence[str]) -> list[str]:
        """Every name that a role gives, and those of `columns` that a covariate's term reads."""
        named = [name for names in self.roles.values() for name in names]
        for text in self.roles.get("covariates", ()):
            with suppress(InputError):  # the fit will say what is wrong with it
                named += _columns_behind(text, columns)
        return named


@cache
def parameters_of(method: Method) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(method.estimator).parameters


def option_types(method: Method) -> dict[str, Any]:
    """Each option that the method takes, with its type."""
    settings = get_type_hints(Settings)
    common = {n: kind for n, kind in settings.items() if method.has_posterior or n not in POSTERIOR_SETTINGS}
    return common | {name: p.annotation for name, p in parameters_of(method).items() if name not in ROLES}


def _option(method: Method, name: str, value: Any) -> Any:
    types = option_types(method)
    if name not in types:
        raise unknown(f"option of {method.name}", name, [*types, *sorted(_accepted_roles(method))])
    if name == "grid" and isinstance(value, Mapping):
        value = _grid_points(value)
    try:
        plain = msgspec.to_builtins(
            whole_number(value), enc_hook=lambda v: v.tolist() if hasattr(v, "tolist") else list(v)
        )
        try:
            return msgspec.convert(plain, types[name])
        except msgspec.ValidationError:
            return msgspec.convert([plain], types[name])  # one value where a list is wanted
    except (msgspec.ValidationError, TypeError):
        wanted = inspect.formatannotation(types[name]).replace("collections.abc.", "")
        raise InputError(f"Option {name} cannot be {value!r:.80}: it takes {wanted}.") from None


def _grid_points(span: Mapping[str, Any]) -> Array:
    """A grid as TOML can spell it briefly."""
    match {key: whole_number(value) for key, value in span.items()}:
        case {"from": float() | int() as start, "to": float() | int() as stop, "size": int(size), **rest} if (
            rest.keys() <= {"log"} and 0 < size <= 100_000 and (0 < start < stop or not rest.get("log"))
        ):
            return (np.geomspace if rest.get("log") else np.linspace)(start, stop, size)
    raise InputError("Write grid as a size, as points, or as { from = 0.1, to = 9, size = 50, log = true }.")


def _column_names(role: str, value: Any) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, list | tuple) else (value,)
    require(all(isinstance(name, str) for name in names), f"{role} takes a column's name, not its values.")
    require(role in LIST_ROLES or len(names) == 1, f"{role} takes one column, not {len(names)}.")
    return tuple(dict.fromkeys(names))


def _accepted_roles(method: Method) -> set[str]:
    own = {word.strip("[]") for form in method.inputs for word in form.split()}
    extra = {"frequency", "by", "id"} | ({"covariates"} & parameters_of(method).keys())
    return own | extra | ({f"later_{role}" for role in own} & ROLES.keys())


def _check_roles(spec: Spec) -> None:
    method = spec.method
    given = spec.data_roles.keys() - {"frequency", "by", "covariates"}
    forms = [form.split() for form in method.inputs]
    fits = any(
        {word for word in form if word[0] != "["} <= given <= {word.strip("[]") for word in form}
        for form in forms
    )
    wanted = "; or ".join(", ".join(form).replace("[", "optionally ").replace("]", "") for form in forms)
    require(
        fits,
        f"{method.name} needs columns for: {wanted}. It was given: {', '.join(sorted(given)) or 'none'}.",
    )
    for role in spec.roles.keys() - _accepted_roles(method):
        hint = " Every method that learns a prior does." if role == "covariates" else ""
        raise InputError(f"{method.name} does not take {role}.{hint}")


def _check_settings(settings: Settings) -> None:
    require(0 < settings.level < 1, f"level must lie between 0 and 1, as 0.95 does, not {settings.level}.")
    require(0 <= settings.seed < 2**31, "seed must lie between 0 and 2147483647.")
    require(settings.top is None or settings.top > 0, "top must be 1 or more.")
    require(settings.threshold == settings.threshold, "threshold must be a number.")
    if settings.loss is not None:
        check_loss(settings.loss)


def _match_covariate(text: str, columns: Sequence[str]) -> str:
    with suppress(InputError):
        return find_column(text, columns)
    return text


def _columns_behind(text: str, columns: Sequence[str]) -> list[str]:
    return [name for term in expand(text, columns) for factor in term for name in factor.columns]
