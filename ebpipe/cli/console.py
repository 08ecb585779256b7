"""Tables and progress for a person at a terminal. Data goes to stdout, and all else to stderr."""

import logging
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

QUIET_SECONDS = 2.0  # in a log, work shorter than this needs no commentary


def say(message: str) -> None:
    print(message, file=sys.stderr)


def say_excerpt(excerpt: str | None) -> None:
    """The part of an error that may quote a user's data. It is shown here, and stored nowhere."""
    for line in (excerpt or "").splitlines():
        say(f"  {_cell(line.expandtabs())}")


def aligned(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """A plain table, with numbers to the right."""
    numeric = [any(_is_number(row[i]) for row in rows) for i in range(len(header))]
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(len(row[i]) for row in cells) for i in range(len(header))]
    cells.insert(1, ["-" * min(width, shutil.get_terminal_size().columns // 2) for width in widths])
    pad = [str.rjust if right else str.ljust for right in numeric]
    return "\n".join(
        "  ".join(pad[i](cell, widths[i]) for i, cell in enumerate(row)).rstrip() for row in cells
    )


@contextmanager
def progress(*, debug: bool) -> Iterator[None]:
    """Show the pipeline's log: as a spinner at a terminal, and as lines elsewhere."""
    spinner = None
    if sys.stderr.isatty() and not debug:
        from rich.console import Console
        from rich.text import Text

        spinner = Console(stderr=True).status("Starting")
        spinner.start()
    started = time.monotonic()

    class Show(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if spinner and record.levelno == logging.INFO:
                spinner.update(Text(record.getMessage()))
            elif debug or record.levelno > logging.INFO or time.monotonic() - started > QUIET_SECONDS:
                say(self.format(record))

    log, handler = logging.getLogger("ebpipe"), Show()
    log.setLevel(logging.DEBUG if debug else logging.INFO)
    log.propagate = False
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        if spinner:
            spinner.stop()


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _cell(value: Any) -> str:
    text = "" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)[1:-1]  # no escape code reaches the terminal
