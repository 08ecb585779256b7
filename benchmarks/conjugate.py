"""The gamma, beta and normal priors, against MASS, VGAM and metafor. Both sides fit the prior alone."""

from functools import partial

import numpy as np
import polars as pl

import ebpipe
from benchmarks.harness import Timing, frequencies, time_python, time_r

METHODS = ("gamma_poisson", "beta_binomial", "normal")


def draw(method, n):
    rng = np.random.default_rng(1)
    if method == "gamma_poisson":
        exposure = rng.uniform(0.1, 3, n)
        return {"count": rng.poisson(exposure * rng.gamma(2, 0.5, n)), "exposure": exposure}
    if method == "beta_binomial":
        trials = rng.integers(1, 61, n)
        return {"successes": rng.binomial(trials, rng.beta(2, 5, n)), "trials": trials}
    se = rng.uniform(0.5, 2, n)
    return {"estimate": rng.normal(0, np.hypot(se, 1)), "se": se}


def fitter(method, roles):
    return partial(ebpipe.fit, pl.DataFrame(roles), method, **{role: role for role in roles})


def against_r(method, roles, job, goal, peer, code):
    """`code` gives the log-likelihood and the prior's mean."""
    seconds, result = time_python(partial(fitter(method, roles), intervals="none"))
    r_seconds, (log_likelihood, mean) = time_r(code, [peer.split("::")[0]], **roles)
    fit = result.segment_fits[0]
    gain, found = fit.log_likelihood - log_likelihood, fit.parameters["prior_mean"]
    agrees = bool(-1e-4 < gain < 0.01 and abs(found.value - mean) < 0.02 * found.se)
    return Timing(f"{method}, {job}", seconds, goal, peer, r_seconds, agrees, f"log-likelihood {gain:+.1g}")


def gamma_poisson(n=1_000_000):
    code = "r <- MASS::glm.nb(count ~ offset(log(exposure))); unname(c(r$twologlik / 2, exp(coef(r))))"
    return against_r(
        "gamma_poisson", draw("gamma_poisson", n), f"{n:,} distinct rows", "100x", "MASS::glm.nb", code
    )


def beta_binomial(tabulated, n=100_000):
    """ebpipe groups equal rows by itself, and VGAM does not: only the frequency table is like for like."""
    code = """
        w <- if (is.numeric(frequency)) frequency else rep(1, length(trials))
        r <- VGAM::vglm(cbind(successes, trials - successes) ~ 1, VGAM::betabinomial, weights = w)
        p <- unname(plogis(VGAM::coefvlm(r)))
        c(sum(w * VGAM::dbetabinom(successes, trials, p[1], p[2], log = TRUE)), p[1])
    """
    roles, job = frequencies(draw("beta_binomial", n), tabulated)
    return against_r("beta_binomial", roles, job, "", "VGAM::vglm", code)


def normal(n=500):
    code = "r <- metafor::rma(estimate, sei = se, method = 'ML'); c(logLik(r), r$beta)"
    return against_r("normal", draw("normal", n), f"{n:,} rows", "", "metafor::rma", code)


def ten_million_rows():
    fit = fitter("normal", draw("normal", 10_000_000))
    return Timing("normal, 10,000,000 rows, with intervals", time_python(lambda: fit().rows)[0], "2 s")


def default_intervals(method):
    fit = fitter(method, draw(method, 100_000))
    plugin, default = time_python(lambda: fit(intervals="plugin").rows)[0], time_python(lambda: fit().rows)[0]
    return Timing(f"{method}, 100,000 rows, default intervals", default, "0.5x", "plug-in intervals", plugin)


JOBS = [
    gamma_poisson,
    partial(beta_binomial, tabulated=True),
    partial(beta_binomial, tabulated=False),
    normal,
    ten_million_rows,
    *(partial(default_intervals, method) for method in METHODS),
]
