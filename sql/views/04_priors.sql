-- One row per support point or component of a prior.
select priors.* exclude (run_id), priors.run_id
from history.priors
semi join main.analyses using (analysis, run_id)
order by analysis, priors.rowid
