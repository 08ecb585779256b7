"""Empirical Bayes: table in, better table out.

`fit` takes a table. Each method is also a function on arrays, such as `p_adjust` or `gamma_poisson`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ebpipe.catalog import METHODS
from ebpipe.core.errors import InputError as InputError

if TYPE_CHECKING:
    from ebpipe.analysis.result import Result as Result
    from ebpipe.analysis.result import fit as fit
    from ebpipe.methods.robbins import robbins as robbins


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line starts at once and no method pays for another's imports.
    if name in METHODS:
        return METHODS[name].hook(name)
    if name in ("fit", "Result"):
        return getattr(importlib.import_module("ebpipe.analysis.result"), name)
    raise AttributeError(f"module 'ebpipe' has no attribute '{name}'")


def __dir__() -> list[str]:
    return ["InputError", "Result", "fit", *METHODS]
