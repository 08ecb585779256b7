"""What is known of a table before it is read, and what is said of it afterwards."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from ebpipe.core.errors import InputError, require
from ebpipe.files.options import ReadOptions


@dataclass(frozen=True)
class Request:
    options: ReadOptions
    numbers: Mapping[str, str]  # each column's role, or "" if that is not known
    labels: frozenset[str]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, options: ReadOptions, numbers: Collection[str], labels: Collection[str]) -> "Request":
        roles = numbers if isinstance(numbers, Mapping) else dict.fromkeys(numbers, "")
        named = options.wide if isinstance(options.wide, tuple) else ()
        by_key = {key(name): role for name, role in roles.items()}
        return cls(options, by_key, frozenset(map(key, [*labels, *named])) - by_key.keys())

    def role(self, name: str) -> str | None:
        return self.numbers.get(key(name))

    def is_label(self, name: str) -> bool:
        return key(name) in self.labels

    def found_in(self, names: Iterable[str]) -> int:
        """How many of the columns that have a role are among these."""
        return len({*self.numbers, *self.labels}.intersection(map(key, names)))

    def note(self, sentence: str) -> None:
        if sentence not in self.notes:  # a file may be read twice
            self.notes.append(sentence)

    def note_lines(self, lines: Collection[int], what: str, unit: str = "line") -> None:
        if lines:
            self.note(f"Left out {listed(lines, unit)}, as {what}.")

    def choose(self, kind: str, names: Sequence[str], likely: Sequence[str] = ()) -> str:
        """The part of a file that `sheet` names, or else the only likely one."""
        require(names, f"it holds no {kind}.")
        sheet = self.options.sheet
        choices = likely or names
        if sheet is not None:
            named = [name for name in names if key(name) == key(str(sheet))]
            numbered = [name for n, name in enumerate(names, 1) if str(n) == str(sheet)]
            choices = (named or numbered) if isinstance(sheet, str) else (numbered or named)
        if len(choices) != 1:
            shown = ", ".join(f"'{name}'" for name in (choices or names)[:30])
            cause = f"more than one {kind} could be meant" if choices else f"it has no {kind} {sheet!r}"
            raise InputError(f"{cause}. Choose with `sheet`, from: {shown}.")
        if len(names) > 1:
            self.note(f"Read the {kind} '{choices[0]}', of {len(names)}.")
        return choices[0]


def key(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def listed(lines: Collection[int], unit: str = "line") -> str:
    """Such as 'lines 1 to 3, 7'."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(sorted(lines)), lambda p: p[1] - p[0])]
    shown = ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs[:12])
    more = sum(map(len, runs[12:]))
    return f"{unit}{'s' * (len(lines) > 1)} {shown}" + f" and {more:,} more" * bool(more)
