"""The command line. Each command's module loads only when it is called, so that help is instant."""

import importlib
import os
import sys
from collections.abc import Sequence

from ebpipe.cli.console import say, say_excerpt
from ebpipe.cli.parser import parse
from ebpipe.core.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Exit status: 0 done; 1 an analysis failed, or was held or rejected; 2 bad usage or input."""
    arguments = parse(argv)
    module, function = arguments.handler.split(":")
    try:
        if module != "query":  # DuckDB alone needs no help
            from ebpipe.core.machine import suit_libraries

            suit_libraries()  # before they are imported
        return getattr(importlib.import_module(f"ebpipe.cli.{module}"), function)(arguments) or 0
    except KeyboardInterrupt:
        print("Stopped. The warehouse holds its last whole result.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as head, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:
        if arguments.debug:
            raise
        is_worded = isinstance(error, OSError) or hasattr(error, "excerpt")
        hint = "" if is_worded else f" ({type(error).__name__}; run with --debug to see where)"
        say(f"error: {error}{hint}")
        say_excerpt(getattr(error, "excerpt", None))
        return 2 if isinstance(error, InputError) else 1
