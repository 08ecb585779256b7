"""What a fit's diagnostics advise, said once however many segments it concerns."""

import polars as pl

from ebpipe.analysis.labels import POOLED

NAMED = 3


def advice(diagnostics: pl.DataFrame) -> list[str]:
    lines = []
    for (said,), tests in diagnostics.filter(~pl.col("passed")).group_by("advice", maintain_order=True):
        segments = tests["segment"].unique(maintain_order=True).to_list()
        where = ""
        if diagnostics["segment"].n_unique() > 1 and POOLED not in segments:
            more = f" and {len(segments) - NAMED} more" * (len(segments) > NAMED)
            where = f" in segment{'s' * (len(segments) > 1)} {', '.join(segments[:NAMED])}{more}"
        lines.append(f"Misfit{where}: {said}")
    return lines


def without_advice(fits: pl.DataFrame, diagnostics: pl.DataFrame) -> pl.DataFrame:
    """The fits, with what they have to say besides."""
    note = pl.col("note")
    for said in diagnostics["advice"].drop_nulls().unique():
        note = note.str.replace_all(said, "", literal=True)
    return fits.with_columns(
        note.str.strip_chars().replace("", None), pl.col("status").replace("misfit", "ok")
    )
