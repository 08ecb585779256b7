-- Keep each analysis's last `keep` fits with the outcomes since, its published fit, and its last outcome.
delete from history.analyses
where (analysis, run_id) not in (
    select analysis, run_id from main.analyses
    union all
    select analysis, run_id
    from history.analyses
    window later as (partition by analysis order by run_id desc rows between unbounded preceding and 1 preceding)
    qualify
        count(*) filter (outcome in ('published', 'rejected')) over later < getvariable('keep')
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

-- Keep each data set as it is now, and as a kept fit read it. A query may have read any of them.
delete from history.datasets
where (dataset, run_id) not in (
    select dataset, max(run_id) from history.datasets group by dataset
    union all
    select datasets.dataset, max(datasets.run_id)
    from history.datasets
    join history.analyses
        on datasets.run_id <= analyses.run_id and coalesce(analyses.dataset, datasets.dataset) = datasets.dataset
    where analyses.outcome in ('published', 'rejected')
    group by datasets.dataset, analyses.run_id
);

delete from history.loads
where (dataset, path) not in (select dataset, unnest(loaded_paths) from history.datasets);

delete from history.stamps
where sha256 not in (select sha256 from history.loads)
    or (source, run_id) not in (select source, max(run_id) from history.stamps group by source);

delete from history.runs
where run_id not in (
    select run_id from history.analyses
    union all select run_id from history.datasets
    union all select run_id from history.loads
);
