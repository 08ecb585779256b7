"""Errors planted where a real one would be, in the fit or in the scoring: validation must fail."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import ebpipe
from ebpipe.analysis import outputs, posterior, ranks
from ebpipe.analysis import result as results
from ebpipe.core import batches
from ebpipe.core.decisions import losses
from ebpipe.core.families import Normals
from ebpipe.core.priors.bell import Bell
from ebpipe.core.priors.free import Kernels
from ebpipe.core.priors.unimodal import ScaleMixture
from ebpipe.core.slabs import Uniforms
from ebpipe.validation.validate import validate

rng = np.random.default_rng(1)
GROUP, SE, X = np.arange(240) % 6, np.exp(rng.normal(0, 0.2, 240)), rng.normal(size=240)
THETA = rng.normal(0, 1, 240)
TABLE = pl.DataFrame(
    {
        "y": 1.5 * GROUP + THETA + SE * rng.normal(size=240),
        "centred": THETA + SE * rng.normal(size=240),
        "sloped": THETA + 2 * X + SE * rng.normal(size=240),
        "se": SE,
        "x": X,
        "group": GROUP,
        "count": rng.poisson(3 * np.exp(THETA / 2)),
    }
)
SEGMENTS = {"estimate": "y", "se": "se", "by": "group"}
CENTRED = {"estimate": "centred", "se": "se"}


def failures(method, table=TABLE, **arguments):
    checks = validate(ebpipe.fit(table, method, **arguments))
    return set(checks.filter(status="fail")["quantity"])


@pytest.fixture
def plant(monkeypatch):
    """Replace a function by `wrong(right, *arguments)`."""

    def replaced(owner, name, wrong):
        right = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: wrong(right, *given, **named))

    return replaced


def rolled(items):
    return [*items[1:], items[0]]


def narrowed(normals, factor):
    return Normals(normals.mean, normals.sd * factor)


@pytest.mark.parametrize(
    ("method", "pooling", "quantity"),
    [
        ("normal", "partial", "root mean square over segments"),
        ("auto", "partial", "root mean square over segments"),
        ("auto", "none", "root mean square over segments"),
        ("normal", "none", "log_likelihood"),
    ],
)
def test_a_fit_that_gives_each_segment_its_neighbours_prior(plant, method, pooling, quantity):
    plant(results, "fit_each", lambda right, *given: rolled(right(*given)))
    assert quantity in failures(method, **SEGMENTS, pooling=pooling, intervals="none")


def test_scoring_that_gives_each_segment_its_neighbours_prior(plant):
    plant(batches, "stacked", lambda right, models: right(rolled(models)))
    assert "post_mean" in failures("normal", **SEGMENTS)


@pytest.mark.parametrize(
    ("method", "arguments", "quantity"),
    [
        ("normal", SEGMENTS, "post_mean"),
        ("gamma_poisson", {"count": "count"}, "post_mean"),  # by way of a frequency table
        ("james_stein", CENTRED, "post_mean"),
        ("p_adjust", {"z": "y"}, "p"),
    ],
)
def test_results_joined_to_the_wrong_rows(plant, method, arguments, quantity):
    plant(results, "attach", lambda right, table, observed, found: right(table, observed, found.reverse()))
    assert quantity in failures(method, **arguments)


def test_results_on_a_row_that_was_set_aside(plant):
    plant(results, "output_frame", lambda right, *given: right(*given).fill_null(strategy="forward"))
    table = TABLE.with_columns(TABLE["se"].clone().scatter(5, None))
    assert failures("normal", table, **CENTRED) == {"row_status"}


@pytest.mark.parametrize("wrong", [lambda level: 1 - level, lambda level: 1 - 2 * (1 - level)])
def test_rank_intervals_at_the_wrong_level(plant, wrong):
    plant(
        ranks, "rank_columns", lambda right, *given, level, **more: right(*given, level=wrong(level), **more)
    )
    assert failures("normal", **CENTRED, top=10) == {"rank_lower", "rank_upper"}


def test_an_expected_loss_that_adds_the_sd(plant):
    def with_sd(right, *given, **named):
        columns = right(*given, **named)
        return columns | {
            "expected_loss": columns["expected_loss"] - columns["post_sd"] ** 2 + columns["post_sd"]
        }

    plant(outputs, "summarise", with_sd)
    assert failures("normal", **CENTRED, loss="squared") == {"expected_loss"}


def test_an_action_with_the_costs_exchanged(plant):
    plant(losses, "_linear_costs", lambda right, loss: right(loss)[::-1])
    assert failures("normal", **CENTRED, loss={"under": 3, "over": 1}) == {"action", "expected_loss"}


def test_scoring_that_narrows_the_intervals_of_segments(plant):
    plant(
        posterior,
        "quantiles",
        lambda right, p, levels: right(replace(p, components=narrowed(p.components, 0.85)), levels),
    )
    assert {"post_lower", "post_upper"} <= failures("normal", **SEGMENTS)


@pytest.mark.parametrize(("method", "owner"), [("normal", Bell), ("auto", Kernels)])
def test_a_fit_that_narrows_the_intervals_of_segments(plant, method, owner):
    def too_sure(right, *given):
        """Three quarters of the prior's sd make the intervals about 15% narrower."""
        shape = right(*given)
        slabs, middle = shape.draws.components, shape.averaged.mean
        means = np.where(slabs.sd > 0, middle + 0.75 * (slabs.mean - middle), slabs.mean)
        draws = replace(shape.draws, components=Normals(means, 0.75 * slabs.sd))
        return replace(shape, draws=draws, averaged=draws.averaged())

    plant(owner, "shape", too_sure)
    found = failures(method, **SEGMENTS)
    assert found & {"mean posterior sd", "distance between posterior means", "coverage of the intervals"}


def test_scoring_with_uniform_components_that_are_too_narrow(plant):
    plant(Uniforms, "given", lambda right, self, data: right(self.map(lambda end: 0.8 * end), data))
    assert "post_sd" in failures("ash", **CENTRED, components="uniform")


def test_a_fit_with_uniform_components_that_are_too_narrow(plant):
    plant(
        ScaleMixture,
        "prior",
        lambda right, self, weights: right(replace(self, scales=0.8 * self.scales), weights),
    )
    assert "post_sd, fitted again" in failures("ash", **CENTRED, components="uniform", intervals="plugin")


def test_draws_of_uniform_components_that_are_too_narrow(plant):
    def too_narrow(right, *given):
        draws = right(*given)
        return replace(draws, components=draws.components.map(lambda end: 0.7 * end))

    plant(Kernels, "draw", too_narrow)
    assert "coverage of the intervals" in failures("ash", **CENTRED, components="uniform")


def test_a_coefficient_with_the_wrong_sign(plant):
    def flipped(right, *given):
        (fit,) = right(*given)
        model, location = fit.model, fit.model.predictor.location
        predictor = replace(model.predictor, location=location._replace(coefficients=-location.coefficients))
        return [replace(fit, model=replace(model, predictor=predictor))]

    plant(results, "fit_each", flipped)
    assert "coef:x" in failures("auto", estimate="sloped", se="se", covariates="x", intervals="none")
