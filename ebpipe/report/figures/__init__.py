"""Every figure, in the order shown. Each says which columns or curves it needs; none names a method."""

from ebpipe.report.figures import checks, estimates, frequencies, priors, risks, species, testing, updates

CHARTS = (
    estimates.raw_to_shrunk,
    estimates.shrinkage_curve,
    estimates.beside_penalties,
    priors.prior,
    updates.joint_posterior,
    updates.areas,
    frequencies.frequencies,
    risks.risk_curves,
    risks.stein_risk,
    species.new_species,
    species.abundances,
    testing.sorted_p_values,
    testing.null_share,
    testing.histogram,
    testing.local_fdr,
    checks.segments,
    checks.backtest,
    checks.python_against_r,
    checks.drift,
)
