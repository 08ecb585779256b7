-- One row per test of whether a model fits.
select diagnostics.* exclude (run_id), diagnostics.run_id
from history.diagnostics
semi join main.analyses using (analysis, run_id)
order by analysis, diagnostics.rowid
