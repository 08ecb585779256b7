-- One row per analysis: what its last run did, and the age and validation of its published fit.
with latest as (
    select analysis, method, outcome, message, run_id, finished_at
    from history.analyses
    join history.runs using (run_id)
    qualify row_number() over (partition by analysis order by run_id desc) = 1
),

published as (
    select analysis, run_id, n_rows, finished_at
    from main.analyses
    join history.runs using (run_id)
),

-- Those of a fit that has just been rejected, else those of the published one.
checks as (
    select latest.analysis, validations.status
    from latest
    left join published using (analysis)
    join history.validations
        on validations.analysis = latest.analysis
        and validations.run_id = case latest.outcome when 'rejected' then latest.run_id else published.run_id end
)

select
    analysis,
    latest.method,
    latest.outcome,
    latest.message,
    latest.run_id as last_run_id,
    latest.finished_at as last_run_at,
    published.run_id,
    published.finished_at as fitted_at,
    published.n_rows,
    count(*) filter (checks.status in ('pass', 'python_better')) as checks_passed,
    count(*) filter (checks.status = 'fail') as checks_failed,
    count(*) filter (checks.status = 'r_failed') as checks_unfinished
from latest
left join published using (analysis)
left join checks using (analysis)
group by all
order by analysis
