"""Species curves with intervals. The peers bootstrap theirs, and ebpipe uses the delta method."""

import numpy as np

from benchmarks.harness import Timing, time_python, time_r
from ebpipe.methods.species import species

EFFORT = np.linspace(0.05, 1, 20)


def _against(peer, package, code):
    """The estimators differ, so they agree if the peer's curve is inside the recommended interval."""
    rng = np.random.default_rng(1)
    counts = rng.poisson(rng.lognormal(0, 1.5, 5000))
    counts = counts[counts > 0]
    seconds, fit = time_python(lambda: species(counts, t=EFFORT))
    peer_seconds, total = time_r(code, [package], counts=counts, t=EFFORT)
    curve = fit.curves["new_species"]
    lower, upper = (curve[name][curve["estimator"] == "recommended"] for name in ("lower", "upper"))
    agrees = bool(np.all((lower <= total - len(counts)) & (total - len(counts) <= upper)))
    job = f"`species`, {len(counts):,} species, curves with intervals"
    note = "six curves by the delta method; the peer bootstraps one"
    return Timing(job, seconds, "20x", peer, peer_seconds, agrees, note)


def against_preseq():
    code = """
        set.seed(1)
        x <- sort(unique(counts))
        curve <- preseqR::preseqR.rSAC.bootstrap(cbind(x, tabulate(counts)[x]))
        interval <- cbind(curve$lb(1 + t), curve$ub(1 + t))
        curve$f(1 + t)
    """
    return _against("preseqR.rSAC.bootstrap", "preseqR", code)


def against_inext():
    code = """
        size <- round(sum(counts) * (1 + t))
        curve <- iNEXT::iNEXT(counts, size = size)$iNextEst$size_based
        curve$qD[match(size, curve$m)]
    """
    return _against("iNEXT", "iNEXT", code)


JOBS = [against_preseq, against_inext]
