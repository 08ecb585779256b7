"""Tweedie's formula: the posterior mean and variance from a smooth fit to the data's own density."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ebpipe.core.arrays import Array, Columns, map_blocks
from ebpipe.core.checks import frequencies, whole_options
from ebpipe.core.errors import require
from ebpipe.core.fit import Fit, Parameter
from ebpipe.core.fitting.lindsey import Lindsey, lindsey
from ebpipe.core.fitting.splines import Basis, natural_spline, polynomial
from ebpipe.core.likelihoods import Normal, Poisson, likelihood_of

# Distances are in standard errors.
GAP = 4.0  # rows this far apart say next to nothing about one another
MARGIN = np.sqrt(4.1)  # of empty bins beside a group; irrational, to keep rounded data off the edges
CELL = 0.05  # the narrowest bin
MOST_CELLS, BINS = 100_001, 101  # odd, so that no edge lies on a centre of symmetry
FEWEST_UNITS, SMALLEST_SHARE = 10, 0.005  # a smaller group is left as it is
DEGREES = (0, 2, 3, 4, 5, 7, 9, 12, 16)
MOST_DEGREE = 30
IN_UNITS = {"x", "post_mean", "post_sd", "lower", "upper"}  # the columns of curves that scale with θ

Design = Callable[[Array, int], Array]  # from points and the order of a derivative


@whole_options
def tweedie(
    z: ArrayLike | None = None,
    *,
    estimate: ArrayLike | None = None,
    se: ArrayLike | None = None,
    count: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    frequency: ArrayLike | None = None,
    degree: int | None = None,
) -> Fit:
    """Estimate E[θ | x] = x + se² (log f)'(x), or (x + 1) f(x + 1) / f(x) for counts.

    log f is fitted by Lindsey's method. Groups of rows with a wide gap between them are fitted apart,
    so an outlier keeps its value and bends nothing else.

    Parameters
    ----------
    z, estimate, se, count, exposure
        Normal or Poisson observations, with one `se` or one `exposure` for all.
    frequency
        How many units each row stands for.
    degree
        Degrees of freedom of the natural spline that is added to a normal's log density, or to a
        Conway-Maxwell-Poisson's. 0 is no spline. By default BIC chooses.

    Returns
    -------
    Fit
        The columns `post_mean` and `post_sd`, and the curves `shrinkage` and `histogram`.

    References
    ----------
    Efron (2011), Tweedie's formula and selection bias.

    Examples
    --------
    A normal prior of variance 3 keeps three quarters of each z.

    >>> z = 2 * special.ndtri(np.arange(0.5, 1000) / 1000)
    >>> (tweedie(z).columns["post_mean"] / z)[[0, -1]].round(2)
    array([0.75, 0.75])
    """
    data = likelihood_of({"z": z, "estimate": estimate, "se": se, "count": count, "exposure": exposure})
    units = frequencies(frequency, len(data))
    require(degree is None or 0 <= degree <= MOST_DEGREE, f"degree must be from 0 to {MOST_DEGREE}.")
    if isinstance(data, Poisson):
        require(
            data.exposure[0] > 0 and np.ptp(data.exposure) <= 1e-9 * data.exposure[0],
            "tweedie needs the same positive exposure in every row. Use gamma_poisson, g_model or npmle.",
        )
        counts, x, unit = True, data.count, 1 / data.exposure.max()
    else:
        assert isinstance(data, Normal)
        require(
            np.ptp(data.se) <= 1e-9 * data.se[0],
            "tweedie needs the same se in every row. Use normal, g_model, npmle or ash.",
        )
        counts, x, unit = False, data.estimate / data.se.max(), data.se.max()

    if frequency is None:
        ordered = np.sort(x)
    else:
        order = np.argsort(x)
        order = order[units[order] > 0]
        ordered, units = x[order], units[order]
    before = np.append(0, np.cumsum(units))
    ends = np.concatenate(
        [[0], np.flatnonzero(np.diff(_stabilised(ordered, counts)) > GAP) + 1, [len(ordered)]]
    )
    sizes = np.diff(before[ends])
    fitted = sizes >= max(FEWEST_UNITS, SMALLEST_SHARE * before[-1])
    fitted &= (ordered[ends[:-1]] < ordered[ends[1:] - 1]) & (np.abs(ordered[ends[:-1]]) < 1e12)
    groups = [
        _fit_group(ordered[start:stop], before[start : stop + 1], counts, degree)
        for start, stop in zip(ends[:-1][fitted], ends[1:][fitted], strict=True)
    ]
    if not groups:
        note = "Too few differing units lie together to fit a density: rows keep their values."
        columns = {"post_mean": x * unit, "post_sd": _noise(x, counts) * unit}
        return Fit(columns=columns, status="not_identified", note=note)

    curve, bins = map(_joined, zip(*groups, strict=True))
    # Just outside each group the curve returns to no shrinkage. One complex table saves a second search.
    outside = np.ravel([part["x"][[0, -1]] + [-1, 1] for part, _ in groups])
    nodes = np.append(curve["x"], outside)
    table = curve["post_mean"] - curve["x"] + 1j * curve["post_sd"] / _noise(curve["x"], counts)
    table, nodes = np.append(table, np.full(len(outside), 1j))[nodes.argsort()], np.sort(nodes)

    def score(rows: slice) -> Columns:
        found = np.interp(x[rows], nodes, table)
        return {
            "post_mean": (x[rows] + found.real) * unit,
            "post_sd": found.imag * _noise(x[rows], counts) * unit,
        }

    curve["density"] /= before[-1] * (1 if counts else unit)
    curves = {"shrinkage": curve, "histogram": bins}
    for columns in curves.values():
        columns |= {name: columns[name] * unit for name in columns.keys() & IN_UNITS}
    alone = int(sizes[~fitted].sum())
    return Fit(
        parameters={"degree": Parameter(groups[sizes[fitted].argmax()][1]["degree"][0].item())},
        columns=map_blocks(score, len(x)),
        curves=curves,
        note=f"{alone:,} of the units lie far from the rest, and keep their values." if alone else None,
    )


def _stabilised(x: Array, counts: bool) -> Array:
    """The scale on which the standard error is 1."""
    return 2 * np.sqrt(x) if counts else x


def _noise(x: Array, counts: bool) -> Array:
    return np.sqrt(np.maximum(x, 1)) if counts else np.ones(len(x))


def _joined(tables: Sequence[Columns]) -> Columns:
    numbered = [table | {"group": np.full(len(table["x"]), k)} for k, table in enumerate(tables, 1)]
    return {name: np.concatenate([table[name] for table in numbered]) for name in numbered[0]}


def _fit_group(x: Array, before: Array, counts: bool, degree: int | None) -> tuple[Columns, Columns]:
    """The shrinkage curve and the histogram of sorted x, with `before` units ahead of each."""
    n, low, high = before[-1] - before[0], x[0], x[-1]
    edges = _bin_edges(x, before, counts)
    centres, observed = (edges[:-1] + edges[1:]) / 2, np.diff(before[np.searchsorted(x, edges)])
    occupied = np.flatnonzero(observed)
    span = _stabilised(centres[occupied[0] : occupied[-1] + 1], counts)

    def fit(df: int) -> tuple[Lindsey, Design, int]:
        design = _design(low, high, natural_spline(span, df) if df else None, counts)
        return lindsey(observed, design(centres, 0), np.log(np.diff(edges))), design, df

    most = max(len(occupied) - 3, 0)
    tried = [df for df in DEGREES if df <= min(most, n / 10)] if degree is None else [min(degree, most)]
    best, design, df = min(map(fit, tried), key=lambda f: f[0].deviance + len(f[0].coefficients) * np.log(n))

    def log_f(at: Array, derivative: int = 0) -> Array:
        return np.asarray(design(at, derivative) @ best.coefficients[1:])

    at = np.clip(np.concatenate([edges, centres]), low, high)
    at = np.unique(np.floor(at) if counts else at)
    if counts:
        mean, following = (
            (at + k + 1) * np.exp(np.minimum(log_f(at + k + 1) - log_f(at + k), 50)) for k in (0, 1)
        )
        slope = np.clip(following, low, high) - np.clip(mean, low, high)
    else:
        mean, slope = at + log_f(at, 1), 1 + log_f(at, 2)
    # A true posterior mean never falls, so where the fit's would it is held level, outward from the mean.
    middle = np.abs(at - observed @ centres / n).argmin()
    mean[middle:] = np.maximum.accumulate(mean[middle:])
    mean[middle::-1] = np.minimum.accumulate(mean[middle::-1])
    mean = np.clip(mean, low, high)
    # The variance is the noise's times the slope. A slope under its own standard error cannot be believed.
    variance = np.maximum(slope, np.sqrt(2 / n)) * (mean if counts else 1)
    density = np.exp(best.coefficients[0] + log_f(at))
    curve = {"x": at, "post_mean": mean, "post_sd": np.sqrt(variance), "density": density}
    bins = {"x": centres, "lower": edges[:-1], "upper": edges[1:], "observed": observed}
    return curve, bins | {"fitted": best.fitted, "degree": np.full(len(centres), df)}


def _bin_edges(x: Array, before: Array, counts: bool) -> Array:
    """Fine cells, merged where the data are thin. Knots follow the bins, and so go where the data are."""
    low, high = _stabilised(x[[0, -1]], counts) + np.array([-MARGIN, MARGIN])
    cells = np.linspace(low, high, min(int((high - low) / CELL) | 1, MOST_CELLS) + 1)
    if counts:
        cells = np.unique(np.rint(np.maximum(cells, 0) ** 2 / 4)) - 0.5
        if len(cells) <= BINS:
            return cells
    weight = np.cbrt(np.diff(before[np.searchsorted(x, cells)]))
    through = np.append(0, np.cumsum(weight + weight.mean() * np.exp(-1)))
    nearest = np.interp(np.linspace(0, through[-1], BINS + 1), through, np.arange(len(cells)))
    return cells[np.unique(np.rint(nearest).astype(int))]


def _design(low: float, high: float, spline: Basis | None, counts: bool) -> Design:
    """A quadratic, or for counts x and log x!, and then the spline."""
    quadratic = polynomial(np.linspace(low - 1, high + 1, 3), 2)

    def design(x: Array, derivative: int) -> Array:
        if counts:
            # log x! less its tangent at the top, which x already spans.
            bend = special.gammaln(x + 1) - special.gammaln(high + 1) - (x - high) * np.log(high + 1)
            base = np.column_stack([x - high, bend]) / (high - low)
        else:
            base = quadratic(x, derivative)[:, 1 if spline else 0 :]  # a spline holds the straight line
        return np.column_stack([base, spline(_stabilised(x, counts), derivative)]) if spline else base

    return design
