"""Sound fits pass, and every published column is accounted for."""

import numpy as np
import polars as pl
import pytest

import ebpipe
from ebpipe.validation.validate import unchecked
from ebpipe.validation.verdicts import columns_checked
from tests.support import assert_r_agrees, r_eval

rng = np.random.default_rng(2)
N = 300
SIZE, GROUP, X = rng.integers(5, 60, N), np.arange(N) % 10, rng.normal(size=N)
LEVEL = rng.normal(0, 0.5, 10)[GROUP] + 0.3 * X + rng.normal(0, 0.3, N)
TABLE = pl.DataFrame(
    {
        "events": rng.poisson(SIZE * np.exp(LEVEL - 1)),
        "won": rng.binomial(SIZE, 1 / (1 + np.exp(-LEVEL))),
        "size": SIZE,
        "post_mean": LEVEL + 2 * rng.normal(size=N) / np.sqrt(SIZE),  # an input with a result's name
        "se": 2 / np.sqrt(SIZE),
        "df": np.full(N, 6),
        "stat": rng.normal(size=N) + 5 * (np.arange(N) < 15),
        "seen": rng.choice(["asks", "leaves"], N),
        "group": GROUP,
        "x": X,
    }
)
RATES = {"count": "events", "exposure": "size"}
SHARES = {"successes": "won", "trials": "size"}
MEANS = {"estimate": "post_mean", "se": "se"}
DECISIONS = {"top": 5, "threshold": 0.3}
AUDIT = {"audit": 1, "pass": [{"above": 0.5, "constant": 3}, {"up_to": 0.6, "slope": 1}]}
STATES = {
    "observed": "seen",
    "likelihood": {"buyer": {"asks": 0.9, "leaves": 0.1}, "browser": {"asks": 0.3, "leaves": 0.7}},
    "actions": {"greet": {"buyer": 0, "browser": 1}, "wait": {"buyer": 2, "browser": 0}},
}


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("auto", MEANS | DECISIONS | {"by": "group", "covariates": "x", "loss": "absolute"}),
        ("auto", SHARES | DECISIONS | {"loss": AUDIT}),
        ("gamma_poisson", RATES | DECISIONS | {"by": "group", "loss": "squared"}),
        ("ash", MEANS | DECISIONS | {"df": "df", "loss": {"under": 3, "over": 1}}),
        ("ash", MEANS | {"components": "point_laplace", "se_power": 1, "intervals": "plugin"}),
        ("bayes", RATES | {"prior": {"shape": 2, "rate": 3}}),
        ("bayes", STATES),
        ("robbins", {"count": "events"}),
        ("james_stein", MEANS | {"by": "group"}),
        ("tweedie", {"z": "stat"}),
        ("p_adjust", {"z": "stat"}),
        ("q_value", MEANS),
        ("local_fdr", {"estimate": "stat", "se": "se", "df": "df"}),
    ],
)
def test_every_published_column_is_compared(method, arguments):
    unusable = TABLE.clear(1).with_columns(group=pl.lit(3, pl.Int64))
    result = ebpipe.fit(pl.concat([TABLE[:9], unusable, TABLE[9:]]), method, **arguments)
    published = result.rows.columns[TABLE.width :]
    checks = assert_r_agrees(result)
    assert set(published) <= set(checks.filter(status="pass")["quantity"])
    assert columns_checked(checks) == (len(published), len(published))
    assert columns_checked(unchecked(result, "R is away.")) == (0, len(published))


def test_a_column_that_r_cannot_check_says_why():
    checks = assert_r_agrees(
        ebpipe.fit({"x": [0, 1, 2], "n": [9e6, 1e6, 2e5]}, "gamma_poisson", count="x", frequency="n", top=9)
    )
    assert "too long" in checks.filter(quantity="prob_top", status="not_run")["note"].item()
    assert columns_checked(checks) == (7, 11)


def test_the_curve_of_species_is_its_published_frame():
    result = ebpipe.fit(TABLE, "species", count="events")
    checks = assert_r_agrees(result)
    assert {"new_species", "se", "lower", "upper"} <= set(checks.filter(status="pass")["quantity"])
    assert columns_checked(checks) == (4, result.rows.width)


@pytest.mark.parametrize(
    ("method", "roles", "model", "link"),
    [
        ("gamma_poisson", RATES, "events ~ x + offset(log(size)) + (1 | group), family = nbinom2", np.log),
        (
            "beta_binomial",
            SHARES,
            "cbind(won, size - won) ~ x + (1 | group), family = betabinomial",
            lambda p: np.log(p / (1 - p)),
        ),
    ],
)
def test_pooled_segments_agree_with_glmmtmb(method, roles, model, link):
    """Its segments share one dispersion, and their sd is a point estimate: that is worth a part of an se."""
    r = r_eval(
        f"""nbinom2 <- glmmTMB::nbinom2; betabinomial <- glmmTMB::betabinomial
        fit <- glmmTMB::glmmTMB({model}, data = as.data.frame(table))
        centre <- predict(fit, data.frame(x = mean(table$x), size = 1, group = 0:9), se.fit = TRUE)
        list(level = centre$fit, se = centre$se.fit, slope = unname(coef(summary(fit))$cond["x", 1:2]))""",
        table={name: TABLE[name].to_numpy() for name in ("events", "won", "size", "x", "group")},
    )
    result = ebpipe.fit(TABLE, method, **roles, by="group", covariates="x")
    levels = link(result.parameters.filter(name="prior_mean")["value"].to_numpy())
    slope, se = result.parameters.filter(name="coef:x").select("value", "se").row(0)
    assert np.abs((levels - r["level"]) / r["se"]).max() < 0.5
    assert slope == pytest.approx(r["slope"][0], abs=r["slope"][1] / 2)
    assert se == pytest.approx(r["slope"][1], rel=0.2)
