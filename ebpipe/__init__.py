"""Empirical Bayes: table in, better table out.

`fit` takes a table, and `read` reads one. Each method is also a function on arrays, such as `p_adjust`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ebpipe.catalog import METHODS
from ebpipe.core.errors import InputError as InputError

if TYPE_CHECKING:
    from ebpipe.analysis.result import Result as Result
    from ebpipe.analysis.result import fit as fit
    from ebpipe.files.read import read as read
    from ebpipe.methods.ash import ash as ash
    from ebpipe.methods.auto import auto as auto
    from ebpipe.methods.bayes import bayes as bayes
    from ebpipe.methods.beta_binomial import beta_binomial as beta_binomial
    from ebpipe.methods.g_model import g_model as g_model
    from ebpipe.methods.gamma_poisson import gamma_poisson as gamma_poisson
    from ebpipe.methods.hierarchical import hierarchical as hierarchical
    from ebpipe.methods.james_stein import james_stein as james_stein
    from ebpipe.methods.local_fdr import local_fdr as local_fdr
    from ebpipe.methods.normal import normal as normal
    from ebpipe.methods.npmle import npmle as npmle
    from ebpipe.methods.p_adjust import p_adjust as p_adjust
    from ebpipe.methods.q_value import q_value as q_value
    from ebpipe.methods.robbins import robbins as robbins
    from ebpipe.methods.species import species as species
    from ebpipe.methods.tweedie import tweedie as tweedie


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line starts at once and no method pays for another's imports.
    if name in METHODS:
        return getattr(METHODS[name].module, name)
    if name in ("fit", "Result"):
        return getattr(importlib.import_module("ebpipe.analysis.result"), name)
    if name == "read":
        return importlib.import_module("ebpipe.files.read").read
    raise AttributeError(f"module 'ebpipe' has no attribute '{name}'")


def __dir__() -> list[str]:
    return ["InputError", "Result", "fit", "read", *METHODS]
