-- One row per prior of every published fit, beside the prior of the fit before.
with good_fits as (
    select analysis, run_id, lag(run_id) over (partition by analysis order by run_id) as previous_run_id
    from history.analyses
    where outcome = 'published' and analysis in (select analysis from main.analyses)
),

components as (
    select *, sum(weight * mean) over (partition by analysis, segment, run_id) as centre
    from history.priors
    where weight > 0
),

moments as (
    select
        analysis,
        segment,
        run_id,
        min(centre) as mean,
        sqrt(sum(weight * (sd * sd + (mean - centre) * (mean - centre)))) as sd
    from components
    group by analysis, segment, run_id
)

select
    good_fits.analysis,
    new.segment,
    new.mean as prior_mean,
    new.sd as prior_sd,
    old.mean as previous_mean,
    old.sd as previous_sd,
    (new.mean - old.mean) / nullif(old.sd, 0) as mean_shift,
    new.sd / nullif(old.sd, 0) as sd_ratio,
    good_fits.run_id,
    good_fits.previous_run_id,
    runs.finished_at as fitted_at
from good_fits
join history.runs using (run_id)
join moments as new using (analysis, run_id)
left join moments as old
    on old.analysis = good_fits.analysis
    and old.run_id = good_fits.previous_run_id
    and old.segment = new.segment
order by good_fits.analysis, new.segment, good_fits.run_id
