-- One row per estimator scored on held-out data.
select backtests.* exclude (run_id), backtests.run_id
from history.backtests
semi join main.analyses using (analysis, run_id)
order by analysis, backtests.rowid
