-- One row per analysis that has a prior: its models as JSON, for scoring new rows.
select scorers.* exclude (run_id), scorers.run_id
from history.scorers
semi join main.analyses using (analysis, run_id)
order by analysis, scorers.rowid
