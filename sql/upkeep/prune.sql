-- A dropped analysis goes whole, and so do the data sets that only such analyses used.
create temporary table dropped as
select analysis from history.analyses group by analysis having arg_max(outcome, run_id) = 'dropped';

create temporary table unused as
select datasets.dataset
from (select distinct dataset from history.datasets) as datasets
join history.analyses on ebpipe_reads(analyses.dataset, analyses.query, datasets.dataset)
group by datasets.dataset
having bool_and(analyses.analysis in (from dropped));

delete from history.analyses where analysis in (from dropped);
delete from history.datasets where dataset in (from unused);

-- Keep each analysis's last `keep` fits with the outcomes since, its published fit, and its last outcome.
-- Fits that were rejected or held do not push out published ones, by which the gate judges.
delete from history.analyses
where (analysis, run_id) not in (
    select analysis, run_id from main.analyses
    union all
    select analysis, run_id
    from history.analyses
    window later as (partition by analysis order by run_id desc rows between unbounded preceding and 1 preceding)
    qualify
        count(*) filter (outcome in ('published', 'rejected', 'held')) over later < getvariable('keep')
        or (
            outcome in ('published', 'dropped')
            and count(*) filter (outcome = 'published') over later < getvariable('keep')
        )
        or count(*) over later = 0
);

create temporary view kept as select analysis, run_id from ebpipe.history.analyses;
delete from history.files where (analysis, run_id) not in (from kept);
delete from history.fits where (analysis, run_id) not in (from kept);
delete from history.parameters where (analysis, run_id) not in (from kept);
delete from history.priors where (analysis, run_id) not in (from kept);
delete from history.scorers where (analysis, run_id) not in (from kept);
delete from history.validations where (analysis, run_id) not in (from kept);
delete from history.backtests where (analysis, run_id) not in (from kept);
delete from history.diagnostics where (analysis, run_id) not in (from kept);

-- Keep each data set as it is now, and as a kept fit read it. A query may have read any of them.
delete from history.datasets
where (dataset, run_id) not in (
    select dataset, max(run_id) from history.datasets group by dataset
    union all
    select datasets.dataset, max(datasets.run_id)
    from history.datasets
    join history.analyses
        on datasets.run_id <= analyses.run_id and coalesce(analyses.dataset, datasets.dataset) = datasets.dataset
    where analyses.outcome in ('published', 'rejected', 'held')
    group by datasets.dataset, analyses.run_id
);

delete from history.loads
where (dataset, path) not in (select dataset, unnest(loaded_paths) from history.datasets);

delete from history.stamps
where sha256 not in (select sha256 from history.loads)
    or (source, run_id) not in (select source, max(run_id) from history.stamps group by source);

-- Keep the last run, so that no id is used twice, and the last `keep` that ended early.
delete from history.runs
where run_id not in (
    select run_id from history.analyses
    union all select run_id from history.datasets
    union all select run_id from history.loads
    union all select max(run_id) from history.runs
    union all (select run_id from history.runs where message is not null order by run_id desc limit getvariable('keep'))
);
