"""Good-Turing frequencies: how often a species seen x times will be seen in another such sample."""

import numpy as np

from ebpipe.core.arrays import Columns
from ebpipe.core.species.table import Abundances


def good_turing(table: Abundances) -> Columns:
    """Gale and Sampson's (1995) simple Good-Turing, for a table with two or more different counts.

    Turing's (x + 1) y(x + 1) / y(x) is used for as long as it differs significantly from the same formula
    on a power law fitted to y, and the power law from there on.
    """
    x, y = table.x, table.y
    neighbours = np.concatenate([[0], x, [2 * x[-1] - x[-2]]])
    log_density = np.log(2 * y / (neighbours[2:] - neighbours[:-2]))  # y, spread over the gaps beside x
    log_x = np.log(x / x[0]) - np.log(x / x[0]).mean()
    slope = log_x @ log_density / (log_x @ log_x)
    smoothed = x * np.exp((slope + 1) * np.log1p(1 / x))

    y_next = np.append(np.where(np.diff(x) == 1, y[1:], 0), 0)
    turing = (x + 1) * y_next / y
    se = (x + 1) / y * np.sqrt(y_next * (1 + y_next / y))
    distinct = np.logical_and.accumulate((y_next > 0) & (np.abs(turing - smoothed) > 1.96 * se))
    adjusted = np.where(distinct, turing, smoothed)
    # The table's species share what the unseen ones, and any beyond the table, leave.
    share = (x @ y - table.seen(1)) / table.sightings
    return {
        "count": x,
        "species": y,
        "smoothed_species": np.exp(log_density.mean() + slope * log_x),
        "turing_count": np.where(y_next > 0, turing, np.nan),
        "adjusted_count": adjusted,
        "probability": share * adjusted / (adjusted @ y),
    }
