-- Format 2: fits accepted over the gate, the reader's notes, runs that ended early, the tests of a fit, and scorers
-- in the form of ebpipe/core/stored.py. Old rows keep their values, and old scorers their scores.
alter table history.loads add column notes varchar[];

alter table history.analyses add column notes varchar[];
alter table history.analyses add column accepted boolean;

alter table history.runs add column message varchar;
alter table history.runs add column project varchar;
alter table history.runs add column format integer default 1;
alter table history.runs alter column format set default 2;

create table history.diagnostics (
    run_id bigint not null,
    analysis varchar,
    segment varchar,
    test varchar,
    statistic double,
    p_value double,
    passed boolean,
    advice varchar
);

-- In format 1 each segment had a whole model. It becomes a shape, and its regression a predictor that only shifts.
create temporary table old_models as
select run_id, analysis, generate_subscripts(entries, 1) - 1 as shape, unnest(entries, recursive := true)
from (
    select run_id, analysis, list_filter(
        list_append(map_entries((model -> 'models')::map(varchar, json)), {'key': null, 'value': model -> 'pooled'}),
        lambda entry: json_type(entry.value) = 'OBJECT'
    ) as entries
    from history.scorers
);

create temporary table old_regressions as
select *, row_number() over (partition by run_id, analysis order by regression) - 1 as predictor
from (select distinct run_id, analysis, value -> 'regression' as regression from old_models)
where json_type(regression) = 'OBJECT';

update history.scorers
set model = json_object(
    'method', model -> 'method',
    'arguments', model -> 'arguments',
    'covariates', model -> 'covariates',
    'text_labels', model -> 'text_labels',
    'version', 2,
    'models', models,
    'pooled', pooled,
    'shapes', shapes,
    'predictors', coalesce(predictors, [])
)
from (
    select
        run_id,
        analysis,
        map_from_entries(list((key, {'shape': shape, 'predictor': predictor}) order by shape) filter (key is not null))
            as models,
        any_value({'shape': shape, 'predictor': predictor}) filter (key is null) as pooled,
        list(json_object(
            'prior', value -> 'prior', 'averaged', value -> 'averaged', 'spike', null, 'null', null,
            'se_power', value -> 'se_power', 'se_unit', 1.0, 'reaches_bounds', false
        ) order by shape) as shapes
    from (select *, value -> 'regression' as regression from old_models)
    left join old_regressions using (run_id, analysis, regression)
    group by run_id, analysis
) as shaped
left join (
    select run_id, analysis, list({
        'link': old.link,
        'pivot': 0.0,
        'keeps_strength': true,
        'terms': old.terms,
        'trend': null,
        'centre': old.centre,
        'plugin': list_prepend(0, old.coefficients),
        'location': {'coefficients': list_prepend(0, old.averaged_coefficients), 'covariance': old.covariance},
        'scale': {'coefficients': zeros, 'covariance': list_transform(zeros, lambda zero: zeros)}
    } order by predictor) as predictors
    from (
        select
            *,
            from_json(
                regression,
                '{"link": "varchar", "terms": ["varchar"], "centre": ["double"], "coefficients": ["double"],
                  "averaged_coefficients": ["double"], "covariance": [["double"]]}'
            ) as old,
            repeat([0.0], json_array_length(regression, '$.terms')::bigint + 1) as zeros
        from old_regressions
    )
    group by run_id, analysis
) as moved using (run_id, analysis)
where scorers.run_id = shaped.run_id and scorers.analysis = shaped.analysis;

drop table old_models;
drop table old_regressions;
