-- One row per analysis: its latest good fit, and all that the fit traces to.
select analysis, * exclude (analysis, outcome, message)
from history.analyses
where outcome in ('published', 'dropped')
qualify row_number() over (partition by analysis order by run_id desc) = 1 and outcome = 'published'
order by analysis
