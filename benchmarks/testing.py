"""Multiple testing: p_adjust, q_value and local_fdr."""

import numpy as np
import polars as pl
from scipy import special

import ebpipe
from benchmarks.harness import Timing, time_python, time_r
from ebpipe.methods.local_fdr import local_fdr
from ebpipe.methods.p_adjust import p_adjust


def z_values(n):
    rng = np.random.default_rng(1)
    return rng.normal(size=n) * np.where(rng.random(n) < 0.1, 3, 1)


def p_values(n):
    return 2 * special.ndtr(-np.abs(z_values(n)))


def benjamini_hochberg():
    from statsmodels.stats.multitest import fdrcorrection

    p = p_values(10**7)
    seconds, ours = time_python(lambda: p_adjust(p, "BH"))
    peer_seconds, (_, theirs) = time_python(lambda: fdrcorrection(p))
    agrees = np.abs(ours - theirs).max() < 1e-12
    return Timing("BH, 1e7 p-values", seconds, "3x", "statsmodels", peer_seconds, agrees)


def hommel():
    p = p_values(10**4)
    seconds, ours = time_python(lambda: p_adjust(p, "hommel"))
    peer_seconds, theirs = time_r('p.adjust(p, "hommel")', p=p)
    agrees = np.abs(ours - theirs).max() < 1e-12
    note = "a better algorithm than p.adjust's; R's hommel package, not timed here, has it too"
    return Timing("Hommel, 1e4 p-values", seconds, "200x", "p.adjust", peer_seconds, agrees, note)


def local_fdr_against_locfdr():
    z = z_values(10**6)
    seconds, fit = time_python(lambda: local_fdr(z))
    peer_seconds, theirs = time_r('locfdr::locfdr(z, plot = 0)$fp0["mlest", ]', ["locfdr"], z=z)
    ours = [fit.parameters[name].value for name in ("null_mean", "null_sd", "pi0")]
    agrees = np.allclose(ours, theirs, rtol=0, atol=1e-4)
    return Timing("`local_fdr`, 1e6 z-values", seconds, "4x", "locfdr", peer_seconds, agrees, "the same null")


def _through_fit(method, role, values):
    table = pl.DataFrame({role: values})
    seconds, _ = time_python(lambda: ebpipe.fit(table, method, **{role: role}).rows)
    return Timing(f"`{method}`, 1e7 rows", seconds, "2 s")


def q_value_at_scale():
    return _through_fit("q_value", "p", p_values(10**7))


def local_fdr_at_scale():
    return _through_fit("local_fdr", "z", z_values(10**7))


JOBS = [benjamini_hochberg, hommel, local_fdr_against_locfdr, q_value_at_scale, local_fdr_at_scale]
