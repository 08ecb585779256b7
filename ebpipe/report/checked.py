"""How much of a published result R has checked."""

import polars as pl

from ebpipe.validation.verdicts import columns_checked


def of_columns(checks: pl.DataFrame) -> str:
    """To follow a tally of the comparisons. Empty for a fit of format 1, whose checks do not say."""
    checked, published = columns_checked(checks)
    return f"; {checked} of {published} published column{'s' * (published > 1)} checked" if published else ""
