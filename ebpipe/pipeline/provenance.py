"""Hashes and versions: what a result traces to, and what tells whether anything has changed."""

import hashlib
import json
import platform
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
FITTING_CODE = ("core", "methods", "analysis", "files", "validation", "r_reference", "pipeline")


def now() -> datetime:
    return datetime.now(UTC).replace(tzinfo=None)


def hash_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_hash(*folders: str) -> str:
    found = (path for folder in folders for path in sorted((PACKAGE / folder).rglob("*.*")))
    sources = [path for path in found if path.suffix in (".py", ".R")]
    return hash_of(python_packages(), *map(file_hash, sources))


@cache
def python_packages() -> str:
    return ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "numba", "polars", "duckdb"))


def versions(behind_checks: Iterable[str]) -> dict[str, str | None]:
    """The version columns of `runs`. R's are gathered from those that each check recorded."""
    named = sorted({part for listed in behind_checks for part in listed.split(", ")})
    return {
        "ebpipe_version": version("ebpipe"),
        "python_version": platform.python_version(),
        "python_packages": python_packages(),
        "r_version": next((part[2:] for part in named if part.startswith("R ")), None),
        "r_packages": ", ".join(part for part in named if not part.startswith("R ")) or None,
    }
