-- One row per fitted number.
select parameters.* exclude (run_id), parameters.run_id
from history.parameters
semi join main.analyses using (analysis, run_id)
order by analysis, parameters.rowid
