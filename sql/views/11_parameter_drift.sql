-- One row per fitted number of every published fit, beside its value in the fit before.
with good_fits as (
    select analysis, run_id, lag(run_id) over (partition by analysis order by run_id) as previous_run_id
    from history.analyses
    where outcome = 'published' and analysis in (select analysis from main.analyses)
),

paired as (
    select good_fits.*, new.segment, new.name, new.value, new.se, old.value as previous_value
    from good_fits
    join history.parameters as new using (analysis, run_id)
    left join history.parameters as old
        on old.analysis = good_fits.analysis
        and old.run_id = good_fits.previous_run_id
        and old.segment = new.segment
        and old.name = new.name
)

select
    analysis,
    segment,
    name,
    value,
    previous_value,
    -- A boundary fit's shape may be infinite both times.
    case when value = previous_value then 0 else value - previous_value end as change,
    change / nullif(se, 0) as change_in_se,
    run_id,
    previous_run_id,
    runs.finished_at as fitted_at
from paired
join history.runs using (run_id)
order by analysis, segment, name, run_id
