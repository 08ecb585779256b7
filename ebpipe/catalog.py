"""The vocabulary and the methods: what the command line, `ebpipe.toml` and Python all work from.

Importing this module is cheap. A method's own module loads when it is first used.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ebpipe.methods.hooks import Hooks

ROLES = {
    "count": "Poisson counts",
    "exposure": "time at risk, or the expected count from a tariff",
    "successes": "binomial successes",
    "trials": "binomial trials",
    "estimate": "normal measurements",
    "se": "their standard errors",
    "df": "their degrees of freedom, for a t likelihood",
    "z": "test statistics, normal with se 1",
    "p": "p-values",
    "species": "what was seen, with one row for each sighting",
    "observed": "named observations, taken in turn",
    "frequency": "how many units the row stands for",
    "by": "a fit for each segment",
    "covariates": "what the prior's mean depends on",
    "id": "what identifies a row from one run to the next",
    "later_count": "a later period's count, to test against",
    "later_exposure": "a later period's exposure",
    "later_successes": "a later period's successes",
    "later_trials": "a later period's trials",
    "later_estimate": "a later period's estimate",
    "later_se": "a later period's standard error",
}
LIST_ROLES = ("observed", "by", "covariates", "id")  # these name one or more columns
LABEL_ROLES = ("species", "observed", "by", "id")

# The roles that make up a kind of data. One in brackets may be left out.
POISSON = "count [exposure]"
BINOMIAL = "successes trials"
NORMAL = "estimate se"
NORMAL_OR_T = "estimate se [df]"
TESTS = ("p", "z", NORMAL_OR_T)


@dataclass(frozen=True)
class Method:
    """A catalog entry, for `ebpipe/methods/<name>.py` and `r_reference/<name>.R`.

    The estimator takes roles as arrays and options as keywords, and returns a `Fit`. Its signature is
    the only list of its options. The module may also define `HOOKS`.
    """

    name: str
    summary: str
    inputs: tuple[str, ...]
    has_posterior: bool = False
    function: str = ""  # the estimator's name, if not the method's
    result_curve: str = ""  # the curve that is the result, for a method that has none for each row
    is_bayesian: bool = False  # post_mean is that of the posterior that gives the interval

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(f"ebpipe.methods.{self.name}")

    @property
    def estimator(self) -> Callable[..., Any]:
        estimator: Callable[..., Any] = getattr(self.module, self.function or self.name)
        return estimator

    @property
    def hooks(self) -> "Hooks":
        from ebpipe.methods.hooks import Hooks  # here, as it loads numpy

        return getattr(self.module, "HOOKS", Hooks())

    @property
    def learns_prior(self) -> bool:
        return bool(self.hooks.form or self.hooks.fit_segments)


ANY_DATA = (POISSON, BINOMIAL, NORMAL_OR_T, "z")
METHODS = {
    method.name: method
    for method in (
        Method(
            "auto",
            "the default: a prior of any shape, with a trend in precision",
            ANY_DATA,
            True,
            is_bayesian=True,
        ),
        Method("robbins", "Robbins' formula for counts, with no prior", (POISSON,)),
        Method("gamma_poisson", "rates from counts and exposure: a gamma prior", (POISSON,), True),
        Method(
            "hierarchical",
            "rates, fully Bayesian: a gamma prior with a hyperprior",
            (POISSON,),
            True,
            is_bayesian=True,
        ),
        Method("beta_binomial", "proportions: a beta prior", (BINOMIAL,), True),
        Method("james_stein", "James-Stein shrinkage", (NORMAL, "z", BINOMIAL)),
        Method("normal", "measurements with standard errors: a normal prior", (NORMAL, "z"), True),
        Method("tweedie", "Tweedie's formula on a fitted density", ("z", NORMAL, POISSON)),
        Method("g_model", "a smooth prior, by Efron's g-modelling", (POISSON, BINOMIAL, NORMAL, "z"), True),
        Method("npmle", "any prior: the nonparametric maximum likelihood estimate", ANY_DATA, True),
        Method("ash", "effects, many of them near zero: adaptive shrinkage", (NORMAL_OR_T, "z"), True),
        Method(
            "species",
            "unseen species, coverage and richness",
            ("count", "species"),
            result_curve="new_species",
        ),
        Method("p_adjust", "adjusted p-values, as R's p.adjust", TESTS, function="adjust_tests"),
        Method("q_value", "Storey's q-values", TESTS),
        Method("local_fdr", "local false discovery rates, with an empirical null", TESTS),
        Method("bayes", "Bayes' rule with a prior that you give", (*ANY_DATA, "observed"), True),
    )
}
