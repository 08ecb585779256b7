-- One row per analysis: what its last run did, and the age and validation of its published fit.
with attempts as (
    select analysis, method, outcome, analyses.message, run_id, coalesce(finished_at, started_at) as ended_at,
        project, case command when 'serve' then 'run' else command end as command
    from history.analyses
    join history.runs using (run_id)
),

latest as (
    from attempts
    qualify row_number() over (partition by analysis order by run_id desc) = 1 and outcome <> 'dropped'
),

projects as (
    select command, project, max(run_id) as run_id from attempts where command in ('run', 'demo') group by all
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
    latest.ended_at as last_run_at,
    published.run_id,
    published.finished_at as fitted_at,
    published.n_rows,
    count(*) filter (checks.status in ('pass', 'python_better')) as checks_passed,
    count(*) filter (checks.status = 'fail') as checks_failed,
    count(*) filter (checks.status = 'r_failed') as checks_unfinished,
    -- A run of format 1 does not name its project, so any later one may be the same.
    exists (
        from projects
        where projects.run_id > latest.run_id
            and projects.command = latest.command
            and coalesce(projects.project = latest.project, true)
    ) as left_project
from latest
left join published using (analysis)
left join checks using (analysis)
group by analysis, latest.method, latest.outcome, latest.message, latest.run_id, latest.ended_at, latest.command,
    latest.project, published.run_id, published.finished_at, published.n_rows
order by analysis
