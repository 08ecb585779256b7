"""A study in plain words."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import polars as pl

from ebpipe.report import misfits
from ebpipe.report.checked import of_columns
from ebpipe.report.study import Study

Tone = Literal["good", "warn", "bad", "none"]
MOST_NOTES = 5
FEWEST_TESTED = 5  # units; a backtest on fewer is a coin toss
STATUSES = {
    "boundary": "is at a boundary",
    "not_identified": "is not identified",
    "not_converged": "did not converge",
    "failed": "failed",
}


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    short: str
    long: str = ""


def number(value: float | None, digits: int = 3) -> str:
    """
    >>> [number(x) for x in (31534.2, 0.21437, 1.5e-9, None)]
    ['31,534', '0.214', '1.5e-9', '']
    """
    if value is None:
        return ""
    if 10**digits - 0.5 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")


def percent(share: float) -> str:
    """With as many digits as keep it off 0% and 100%."""
    margin = min(abs(share), abs(1 - share))
    decimals = min(max(-math.floor(math.log10(margin)) - 2, 1), 4) if 0 < margin < 0.095 else 0
    return f"{share:.{decimals}%}"


def level(share: float) -> str:
    return f"{100 * share:g}%"


def count(n: float, noun: str, plural: str = "") -> str:
    return f"{n:,.0f} {noun if n == 1 else plural or noun + 's'}"


def short(text: object, most: int = 24) -> str:
    """A user's text on one short line."""
    line = "".join(c if c.isprintable() else " " for c in str(text))
    return line if len(line) <= most else f"{line[: most - 1]}…"


def without_folders(text: str) -> str:
    """Each absolute path as its last part, since folders name people and machines.

    >>> without_folders("No '/home/Ann Lee/a b.csv' in ~/data/in, for 1/2 or x / y.")
    "No 'a b.csv' in in, for 1/2 or x / y."
    """
    quoted = re.sub(r"""(?<!\w)(['"‘])~?/(?:(?!['"’](?![\w/]))[^\n])*/""", r"\1", text)
    return re.sub(r"(?<![\w/.*)\]])(?:file://|~)?/(?:[^\s/]+/)+", "", quoted)


def quantity(study: Study) -> str:
    """What θ is."""
    roles = study.spec.roles
    return "rate" if "count" in roles else "proportion" if "successes" in roles else "value"


def finding(study: Study) -> str:
    """What the fit says, chosen by the numbers that it gives."""
    parts = [
        say(study) for say in (_discoveries, _species, _states, _population, _nulls, _one_unit, _shrinkage)
    ]
    said = " ".join(filter(None, parts)) or f"Fitted to {count(study.units, 'unit')}."
    if len(study.fits) == 1:
        return said
    return (
        f"There are {len(study.fits):,} segments. "
        f"In the largest, “{short(study.segment, 60)}”, {said[0].lower()}{said[1:]}"
    )


def _discoveries(study: Study) -> str | None:
    numbers, fdr = study.numbers, study.options.get("fdr")
    if "discoveries" not in numbers or not fdr:
        return None
    found, adjust = numbers["discoveries"].value, study.options.get("adjust", "BH")
    if "lfdr" in study.outputs:
        control = f", each with at most a {level(fdr)} chance of being a false lead"
    elif adjust in ("BH", "BY", "fdr"):
        control = f"; expect at most {level(fdr)} of such findings to be false leads"
    elif adjust == "none":
        control = f" at p ≤ {fdr:g}, with no allowance for the number of tests"
    else:
        control = f", with at most a {level(fdr)} chance of even one false lead"
    tests = count(numbers["n_tests"].value if "n_tests" in numbers else study.units, "test")
    said = f"Of {tests}, {found:,.0f} stand{'s' * (found == 1)} out{control}."
    return said if found else f"Of {tests}, none stands out at the {level(fdr)} level."


def _species(study: Study) -> str | None:
    numbers = study.numbers
    if not {"species", "missing_mass"} <= numbers.keys():
        return None
    said = (
        f"The sample holds {numbers['species'].value:,.0f} species, and the next sighting has a "
        f"{percent(numbers['missing_mass'].value)} chance of being a new one."
    )
    if len(curve := study.curve("new_species", "new_species", "trusted")):
        for new in curve.filter("trusted", estimator="recommended", t=1)["new_species"]:
            said += f" Sampling as much again should find about {new:,.0f} more."
    return said


def _states(study: Study) -> str | None:
    if not len(states := study.states):
        return None
    final = {state: study.numbers.get(f"prob_{state}") for state in states["state"]}
    ending = {state: chance.value for state, chance in final.items() if chance}  # of rows taken in turn
    when = f"On seeing “{short(states['observation'][0])}”"
    if ending:
        when = f"After {count(study.units, 'row')}"
    after = ending or dict(states["state", "posterior"].rows())
    before = dict(states["state", "prior"].rows())
    state = max(after, key=lambda name: after[name] - before[name])
    change = f"from {percent(before[state])} to {percent(after[state])}"
    return f"{when}, the chance of “{short(state)}” goes {change}."


def _one_unit(study: Study) -> str | None:
    if len(study.sample) != 1 or study.units != 1:
        return None
    row = study.sample.row(0, named=True)
    said = f"The data put the true {quantity(study)} at {_theta(study, row['post_mean'])}"
    if row.get("post_lower") is not None:
        said += f", with a {level(study.options['level'])} chance that it lies between "
        said += f"{_theta(study, row['post_lower'])} and {_theta(study, row['post_upper'])}"
    return f"{said}."


def _population(study: Study) -> str | None:
    if "prior_mean" not in study.numbers or not study.outcome:
        return None
    mean = study.numbers["prior_mean"].value
    spread = study.numbers["prior_sd"].value if "prior_sd" in study.numbers else None
    if "prior" in study.options:
        return f"The given prior expects a {quantity(study)} of {_theta(study, mean)}."
    if study.units < 2:
        return None
    among = f"Across {count(study.units, 'unit')}"
    if study.options.get("zero_truncated"):
        among += " and those that went unseen"
    where = " at typical precision" * study.has_trend
    if "covariates" in study.spec.roles:
        where = " at the centre of the covariates"
    mean = 0 if spread and abs(mean) < spread / 500 else mean
    said = f"{among}, the average true {quantity(study)}{where} is {_theta(study, mean)}"
    if spread:
        by = f"{number(100 * spread, 2)} points" if study.outcome == "successes" else number(spread)
        return f"{said}, and units differ from it by about {by}."
    return f"{said}." if spread is None else f"{said}, and units differ by no more than chance."


def _nulls(study: Study) -> str | None:
    share = study.numbers.get("pi0")
    return f"An estimated {percent(share.value)} show no effect." if share else None


def _theta(study: Study, value: float) -> str:
    return f"{number(100 * value)}%" if study.outcome == "successes" else number(value)


def _shrinkage(study: Study) -> str | None:
    if not len(sample := study.sample):
        return None
    units = pl.col("units") / pl.col("units").sum()
    raw, shrunk = sample.select(
        (units * (pl.col(name) - (units * pl.col(name)).sum()) ** 2).sum().sqrt().alias(name)
        for name in ("raw", "post_mean")
    ).row(0)
    if not raw or sample["raw"].n_unique() < 2 or not shrunk / raw < 0.99:
        return None
    which = "" if "prior_mean" in study.numbers else f"{study.units:,} "
    narrower = percent(1 - shrunk / raw)
    return f"Allowing for chance narrows the spread of the {which}{quantity(study)}s by {narrower}."


def helped(backtest: pl.DataFrame) -> Verdict:
    """Shrinkage helped if it beat both the raw values and the pooled mean on held-out data."""
    errors = (
        dict(backtest["estimator", "error"].rows())
        if len(backtest) and backtest["n"][0] >= FEWEST_TESTED
        else {}
    )
    if not (errors.get("raw") and errors.get("pooled_mean")) or errors.get("method") is None:
        return Verdict("none", "Not tested")
    raw, pooled = (1 - errors["method"] / errors[other] for other in ("raw", "pooled_mean"))

    def change(gain: float) -> str:
        return f"{percent(abs(gain))} {'less' if gain > 0 else 'more'}" if abs(gain) > 5e-4 else "no less"

    where = "the later period" if backtest["design"][0] == "later period" else "held-out data"
    long = (
        f"On {where}, the estimates had {change(raw)} error than the raw values, "
        f"{'and' if (raw > 5e-4) == (pooled > 5e-4) else 'but'} {change(pooled)} than one average for all."
    )
    if raw <= 5e-4:
        return Verdict("warn", "No better than raw", long)
    if pooled <= 5e-4:
        return Verdict("warn", "Beat raw, not the mean", long)
    return Verdict("good", f"{change(raw)} error", long)


def agreement(validations: pl.DataFrame) -> Verdict:
    """Only a comparison that was made can pass."""
    statuses = validations["status"].to_list() if len(validations) else []
    passed = statuses.count("pass") + statuses.count("python_better")
    rest = {"fail": "failed", "r_failed": "failed in R", "not_run": "not run"}
    others = [f"{statuses.count(status):,} {words}" for status, words in rest.items() if status in statuses]
    tally = ", ".join([f"{passed:,} passed"] * bool(passed) + others)
    if passed or "fail" in statuses:
        tally += of_columns(validations)
    if "fail" in statuses:
        return Verdict("bad", "Disagrees", tally)
    if not passed:
        return Verdict("warn", "Not checked", tally)
    if others:
        return Verdict("warn" if "r_failed" in statuses else "good", "Agrees where checked", tally)
    return Verdict("good", "Agrees", tally)


def concerns(study: Study) -> list[str]:
    """What needs attention: rows set aside, fits that are not plainly sound, and checks that are missing."""
    found = [f"{count(n, 'row')} set aside: {reason}." for reason, n in study.set_aside.items()]
    found += misfits.advice(study.diagnostics)
    fits = misfits.without_advice(study.fits, study.diagnostics)
    found += remarks(fits.filter(pl.col("status") != "ok"), len(fits))
    if len(checks := study.validations):
        for note in checks.filter(status="r_failed")["note"].unique(maintain_order=True)[:MOST_NOTES]:
            found.append(f"R could not finish a check: {short(without_folders(note or ''), 300)}")
        if (checks["status"] == "not_run").all():
            found.append(f"Not checked against R. {without_folders(checks['note'][0] or '')}")
    return found


def remarks(fits: pl.DataFrame, n_segments: int) -> list[str]:
    """A line for each status among these fits, with its commonest note."""
    lines = []
    for (status,), alike in fits.group_by("status", maintain_order=True):
        notes = alike["note"].drop_nulls()
        who = "The fit" if n_segments == 1 else f"The fit for “{short(alike['segment'][0], 60)}”"
        if len(alike) > 1:
            who = f"In {len(alike):,} of {n_segments:,} segments, the fit"
        opening = f"{who} {STATUSES[status]}." if status in STATUSES else ""
        if status == "ok" and n_segments > 1:
            opening = f"{count(len(notes), 'segment')} with a note, such as:"
        if len(notes) or status != "ok":
            lines.append(f"{opening} {notes.mode().min() or ''!s}".strip())
    return lines
