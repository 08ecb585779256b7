"""The figures and sentences of a result in memory, which the page shares."""

import io
import re
from importlib.resources import files

import numpy as np
import polars as pl
import pytest
from scipy import stats

import ebpipe
from ebpipe.report import words
from ebpipe.report.notebook import study_of
from ebpipe.report.section import describe

rng = np.random.default_rng(0)
N = 400
YEARS, TRIALS, SE = rng.uniform(1, 5, N), rng.integers(5, 40, N), rng.uniform(0.5, 1.5, N)
THETA = rng.normal(0, 3, N) * (rng.random(N) < 0.3)
TABLE = pl.DataFrame(
    {
        "count": rng.poisson(rng.gamma(2, 0.5, N) * YEARS),
        "exposure": YEARS,
        "successes": rng.binomial(TRIALS, rng.beta(3, 5, N)),
        "trials": TRIALS,
        "estimate": rng.normal(THETA, SE),
        "se": SE,
        "z": rng.normal(THETA),
        "by": rng.choice(["a", "b", "c"], N, p=[0.2, 0.5, 0.3]),
        "observed": rng.choice(["asks", "looks"], N, p=[0.7, 0.3]),
    }
)
STATES = {
    "prior": {"buyer": 0.2, "browser": 0.8},
    "likelihood": {"buyer": {"asks": 0.9, "looks": 0.1}, "browser": {"asks": 0.3, "looks": 0.7}},
}
SHRUNK = {"From raw to shrunk", "The shrinkage curve"}
WITH_PRIOR = SHRUNK | {"The prior", "Observed and fitted", "Risk curves"}


def fit(method, roles, table=TABLE, **options):
    return ebpipe.fit(table, method, **{role: role for role in roles.split()}, **options)


def panel(result, title):
    figure = result.plot()
    return figure.axes[[text.get_text() for text in figure.texts[::2]].index(title)]


def line(axes, label):
    return next(line for line in axes.lines if line.get_label() == label).get_xydata().T


@pytest.mark.parametrize(
    ("method", "roles", "options", "titles"),
    [
        ("robbins", "count", {}, SHRUNK),
        ("gamma_poisson", "count exposure by", {}, WITH_PRIOR | {"Segment by segment"}),
        ("hierarchical", "count", {}, WITH_PRIOR | {"The joint posterior of shape and rate"}),
        ("g_model", "successes trials", {}, WITH_PRIOR),
        ("auto", "count exposure by", {}, WITH_PRIOR | {"Segment by segment"}),
        ("auto", "estimate se", {}, WITH_PRIOR),
        ("ash", "estimate se", {"components": "uniform"}, WITH_PRIOR),
        ("james_stein", "z", {}, SHRUNK | {"Risk curves"}),
        (
            "tweedie",
            "z",
            {},
            {"From raw to shrunk", "The shrinkage curve, beside ridge and lasso", "Observed and fitted"},
        ),
        ("species", "count", {}, {"Species still to be found", "Observed and fitted"}),
        ("q_value", "estimate se", {}, {"Sorted p-values", "The share with no effect"}),
        ("local_fdr", "z", {}, {"The z-values and their null", "The local false discovery rate"}),
        ("bayes", "observed", STATES, {"Bayes' rule as areas"}),
    ],
)
def test_each_method_gets_its_fields_figures(method, roles, options, titles):
    pictures = describe(study_of(fit(method, roles, **options))).pictures
    assert {picture.title for picture in pictures if picture.address} == titles
    assert len(pictures) == len(titles)


@pytest.mark.parametrize(
    ("method", "columns"),
    [
        ("gamma_poisson", {"count": [3]}),
        ("gamma_poisson", {"count": [0] * 50}),
        ("beta_binomial", {"successes": [0, 5, 0] * 20, "trials": [5, 5, 0] * 20}),
        ("normal", {"estimate": THETA * 1e-9, "se": SE * 1e-9}),
        ("normal", {"z": [*THETA, 1e6]}),
        ("p_adjust", {"p": [0.0, 1.0, None]}),
        ("species", {"count": [1, 1]}),
    ],
)
def test_odd_tables_are_drawn_and_described(method, columns):
    section = describe(study_of(fit(method, " ".join(columns), pl.DataFrame(columns))))
    assert section.pictures and all(picture.address for picture in section.pictures)
    assert not re.search(r"\b(nan|inf|None)\b", section.finding)


def test_baseball_runs_from_raw_to_shrunk_to_what_happened():
    later = {"later_successes": "later_hits", "later_trials": "later_at_bats"}
    path = str(files("ebpipe") / "demo" / "baseball.csv")
    result = ebpipe.fit(path, "james_stein", successes="hits", trials="at_bats", id="player", **later)
    axes = panel(result, "From raw to shrunk")
    clemente = [dots.get_ydata()[-1] for dots in axes.lines[-3:]]
    assert clemente == pytest.approx([18 / 45, result.rows["post_mean"][0], 127 / 367])
    assert axes.texts[0].get_text() == "Clemente"
    assert words.helped(result.backtest).long == (
        "On the later period, the estimates had 73% less error than the raw values, "
        "but 7.5% more than one average for all."
    )


def test_the_prior_its_risk_and_its_frequencies_match_their_closed_forms():
    result = fit("normal", "z")
    mean, sd = (result.parameters.filter(name=name)["value"][0] for name in ("prior_mean", "prior_sd"))
    prior, frequencies, risks = result.plot().axes[2:]
    x, density = line(prior, "Prior")
    assert density == pytest.approx(stats.norm.pdf(x, mean, sd))
    x, fitted = line(frequencies, "Fitted")
    assert fitted == pytest.approx(N * (x[1] - x[0]) * stats.norm.pdf(x, mean, np.hypot(sd, 1)))
    theta, error = line(risks, "Shrunk")
    kept = sd**2 / (sd**2 + 1)
    assert error == pytest.approx(np.hypot(kept, (1 - kept) * (theta - mean)), rel=1e-4)


def test_the_fitted_frequencies_follow_a_trend():
    exposure = np.tile([1, 8], N)
    count = np.random.default_rng(1).poisson(np.where(exposure == 1, 8, 1))
    table = pl.DataFrame({"count": count, "exposure": exposure})
    x, fitted = line(
        panel(fit("gamma_poisson", "count exposure", table, trend=True), "Observed and fitted"), "Fitted"
    )
    assert fitted == pytest.approx(N * (stats.poisson.pmf(x, 1) + stats.poisson.pmf(x, 8)), abs=N / 20)


def test_p_values_of_the_largest_segment_meet_the_line_at_the_last_discovery():
    result = fit("p_adjust", "z by", fdr=0.1)
    rows = result.rows.filter(by="b")
    axes = panel(result, "Sorted p-values")
    rank, p = line(axes, "Discoveries")
    assert (rank[-1], p[-1]) == (rows["discovery"].sum(), rows.filter("discovery")["p"].max())
    assert line(axes, "BH line at 10%")[:, -1] == pytest.approx([len(rows), 0.1])
    assert f"“b”, of {len(rows)} tests, {rank[-1]:.0f} stand out" in words.finding(study_of(result))


def test_named_states_in_words():
    said = words.finding(study_of(fit("bayes", "observed", **STATES)))
    assert said == "On seeing “asks”, the chance of “buyer” goes from 20% to 43%."


def test_a_result_shows_in_a_notebook_and_saves_whatever_its_labels():
    table = pl.DataFrame({"name": ["$\\frac$", "<i>", "c"], "POST_MEAN": [1.0, 5, 9], "by": "<script>$^$"})
    result = ebpipe.fit(table, "normal", z="post_mean", by="by")
    figure, svg = result.plot(), io.BytesIO()
    figure.savefig(svg, format="svg")
    assert figure._repr_png_().startswith(b"\x89PNG")
    shown = result._repr_html_()
    assert "the average true value is 5" in shown and "<img" in shown
    assert "<script>" not in shown and "could not be drawn" not in shown
