"""Bayes' rule over named states, from a table of conditional probabilities."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.checks import frequencies
from ebpipe.core.decisions.losses import cheapest
from ebpipe.core.errors import require, unknown
from ebpipe.core.fit import Fit, Parameter

Table: TypeAlias = Mapping[str, Mapping[str, float]]
STATUS = np.array(
    [
        "ok",
        "no estimate: the likelihood does not list what was observed",
        "no estimate: no state allows this",
    ],
    object,
)


def fit_states(
    observed: ArrayLike,
    frequency: ArrayLike | None,
    likelihood: Table,
    prior: Mapping[str, Any] | None,
    actions: Table | None,
    sequential: bool,
) -> Fit:
    """Each row's posterior over the states. Observations are independent given the state."""
    states, names, table = _conditionals(likelihood)
    start = _by_state("The prior", prior, states) if prior else np.ones(len(states))
    require(start.min() >= 0 and start.any(), "The prior's weights cannot be negative, or all 0.")
    start /= start.sum()

    seen = np.atleast_1d(np.asarray(observed, str))
    require(seen.size, "There are no rows to fit.")
    seen = seen.reshape(len(seen), -1)
    units = frequencies(frequency, len(seen))
    code = np.minimum(np.searchsorted(names, seen), len(names) - 1)
    is_listed = names[code] == seen
    listed = is_listed.all(axis=1)
    if not listed.any():
        raise unknown("observation", str(seen[~is_listed][0]), map(str, names))

    with np.errstate(divide="ignore", invalid="ignore"):
        steps = np.where(listed, np.log(table)[:, code].sum(axis=2), 0)
        if sequential:
            steps = np.cumsum(np.where(units > 0, steps * units, 0), axis=1)
        joint = np.log(start)[:, None] + steps
        evidence = special.logsumexp(joint, axis=0)
        posterior = np.exp(joint - evidence)
    answered = listed & np.isfinite(evidence)

    parameters = {f"prior_{state}": Parameter(float(p)) for state, p in zip(states, start, strict=True)}
    if sequential:
        require(np.isfinite(evidence[-1]), "No one state allows all of these observations.")
        parameters |= {
            f"prob_{s}": Parameter(float(p)) for s, p in zip(states, posterior[:, -1], strict=True)
        }
    posterior[:, ~answered] = np.nan
    columns: Columns = {
        **{f"prob_{state}": p for state, p in zip(states, posterior, strict=True)},
        "post_state": cheapest(dict(zip(states, -posterior, strict=True)))["action"],
        "log_evidence": np.where(listed, evidence, np.nan),
        "row_status": STATUS[np.where(answered, 0, 1 + listed)],
    }
    if actions:
        columns |= cheapest(
            {a: _by_state(f"Action '{a}'", cost, states) @ posterior for a, cost in actions.items()}
        )
    return Fit(
        parameters,
        columns=columns,
        curves={"states": _areas(states, names, start, table)},
        log_likelihood=float(evidence[-1] if sequential else units[answered] @ evidence[answered]),
    )


def _conditionals(likelihood: Table) -> tuple[list[str], Array, Array]:
    """The states, the observations in sorted order, and P(observation | state). One left out has chance 0."""
    require(
        len(likelihood) >= 2 and any(likelihood.values()),
        "Named observations need two or more states, as in "
        "likelihood = { buyer = { asks = 0.9 }, browser = { asks = 0.3 } }.",
    )
    names = sorted({name for chances in likelihood.values() for name in chances})
    table = np.array([[chances.get(name, 0) for name in names] for chances in likelihood.values()], float)
    require(((table >= 0) & (table <= 1)).all(), "Each probability in the likelihood must lie in [0, 1].")
    return list(likelihood), np.array(names), table


def _by_state(what: str, given: Mapping[str, Any], states: list[str]) -> Array:
    for name in sorted(given.keys() - set(states)):
        raise unknown("state", name, states)
    require(
        all(isinstance(given.get(state), int | float) and np.isfinite(given[state]) for state in states),
        f"{what} needs one finite number for each state: {', '.join(states)}.",
    )
    return np.array([given[state] for state in states], float)


def _areas(states: list[str], names: Array, prior: Array, table: Array) -> Columns:
    """The rectangles of an area diagram: as wide as the prior, and as tall as the likelihood."""
    return {
        "state": np.array(states, object).repeat(len(names)),
        "observation": np.tile(names.astype(object), len(states)),
        "prior": prior.repeat(len(names)),
        "likelihood": table.ravel(),
    }
