"""The error that users see, and the words for a near miss."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and, where it can, the fix.

    The message may be stored, reported and logged, so of a user's data it gives only line numbers and the
    values of role columns. Anything else that helps, such as a line's text, is `excerpt`, for the terminal.
    """

    def __init__(self, message: str, excerpt: str | None = None) -> None:
        super().__init__(message)
        self.excerpt = excerpt


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    by_folded = {choice.casefold(): choice for choice in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.5)
    guess = f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""
    choices = list(by_folded.values())
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    choose = f"Choose from: {listed or 'none'}."
    if kind == "column":  # in a file with no header, the names are a row of data
        return InputError(f"Unknown column '{name}'.{guess}", choose)
    return InputError(f"Unknown {kind} '{name}'.{guess} {choose}")
