-- One row per quantity compared with R.
select validations.* exclude (run_id), validations.run_id
from history.validations
semi join main.analyses using (analysis, run_id)
order by analysis, validations.rowid
