"""The gamma, beta and normal priors, against MASS, VGAM and metafor. Both sides fit the prior alone."""

from functools import partial

import numpy as np
import polars as pl
from scipy import special

import ebpipe
from benchmarks.harness import Timing, time_python, time_r

METHODS = ("gamma_poisson", "beta_binomial", "normal")


def draw(method, n, level=0.0, spread=1.0):
    rng = np.random.default_rng(1)
    if method == "gamma_poisson":
        exposure, shape = rng.uniform(0.1, 3, n), 2 / spread**2
        count = rng.poisson(exposure * rng.gamma(shape, np.exp(level) / shape, n))
        return {"count": count, "exposure": exposure}
    if method == "beta_binomial":
        trials, mean, strength = rng.integers(1, 61, n), special.expit(level - 1), 7 / spread**2
        theta = rng.beta(mean * strength, (1 - mean) * strength, n)
        return {"successes": rng.binomial(trials, theta), "trials": trials}
    se = rng.uniform(0.5, 2, n)
    return {"estimate": rng.normal(level, np.hypot(se, spread)), "se": se}


def fitter(method, roles, segment=None):
    table = pl.DataFrame(roles if segment is None else roles | {"segment": segment})
    by = {} if segment is None else {"by": "segment"}
    return partial(ebpipe.fit, table, method, **{role: role for role in roles}, **by)


def against_r(method, n, goal, peer, code):
    """`code` gives the log-likelihood and the prior's mean."""
    roles = draw(method, n)
    seconds, result = time_python(fitter(method, roles))
    r_seconds, (log_likelihood, mean) = time_r(code, [peer.split("::")[0]], **roles)
    fit = result.segment_fits[0]
    gain, found = fit.log_likelihood - log_likelihood, fit.parameters["prior_mean"]
    agrees = bool(-1e-4 < gain < 0.01 and abs(found.value - mean) < 0.02 * found.se)
    return Timing(
        f"{method}, {n:,} rows", seconds, goal, peer, r_seconds, agrees, f"log-likelihood {gain:+.1g}"
    )


def gamma_poisson(n=1_000_000):
    code = "r <- MASS::glm.nb(count ~ offset(log(exposure))); unname(c(r$twologlik / 2, exp(coef(r))))"
    return against_r("gamma_poisson", n, "100x", "MASS::glm.nb", code)


def beta_binomial(n=100_000):
    code = """
        r <- VGAM::vglm(cbind(successes, trials - successes) ~ 1, VGAM::betabinomial)
        p <- unname(plogis(VGAM::coefvlm(r)))
        c(sum(VGAM::dbetabinom(successes, trials, p[1], p[2], log = TRUE)), p[1])
    """
    return against_r("beta_binomial", n, "200x", "VGAM::vglm", code)


def normal(n=500):
    code = "r <- metafor::rma(estimate, sei = se, method = 'ML'); c(logLik(r), r$beta)"
    return against_r("normal", n, "", "metafor::rma", code)


def ten_million_rows():
    fit = fitter("normal", draw("normal", 10_000_000))
    return Timing("normal, 10,000,000 rows, with intervals", time_python(lambda: fit().rows)[0], "2 s")


def default_intervals(method):
    fit = fitter(method, draw(method, 100_000))
    plugin, default = time_python(lambda: fit(intervals="plugin").rows)[0], time_python(lambda: fit().rows)[0]
    return Timing(f"{method}, 100,000 rows, default intervals", default, "0.5x", "plug-in intervals", plugin)


def segments(method, count=10_000):
    rng, segment = np.random.default_rng(2), np.repeat(np.arange(count), 100)
    roles = draw(
        method, len(segment), rng.normal(0, 0.5, count)[segment], rng.lognormal(0, 0.3, count)[segment]
    )
    fit = fitter(method, roles, segment)
    seconds = time_python(lambda: fit().rows)[0]
    return Timing(f"{method}, {count:,} segments of 100 rows, with intervals", seconds, "5 s")


JOBS = [
    gamma_poisson,
    beta_binomial,
    normal,
    ten_million_rows,
    *(partial(job, method) for job in (default_intervals, segments) for method in METHODS),
]
