-- One row per analysis and segment: its effects, shape and predictor. The pooled prior has a null segment.
-- The JSON is read before it is unnested, or each segment would get a copy of all of it.
with analyses as materialized (
    select
        analysis,
        case
            when json_exists(model, '$.arguments.count') then 'poisson'
            when json_exists(model, '$.arguments.successes') then 'binomial'
            when json_exists(model, '$.arguments.df') then 't'
            else 'normal'
        end as likelihood,
        coalesce(json_array_length(model, '$.arguments.by'), 0) as by_columns,
        from_json(model -> 'covariates', '[{"column": "varchar", "levels": ["varchar"], "factors": ["json"]}]')
            as covariates,
        list_append(
            map_entries((model -> 'models')::map(varchar, json)),
            {'key': null, 'value': model -> 'pooled'}
        ) as entries
    from main.scorers
),

models as (select * exclude (entries), unnest(entries) as entry from analyses)

select
    analysis,
    entry.key as segment,
    * exclude (analysis, entry),
    case
        when by_columns < 2 then [entry.key]
        else list_transform(split(entry.key, ' / '), lambda part: regexp_replace(part, '\\(.)', '\1', 'g'))
    end as labels,
    (entry.value ->> 'shape')::bigint as shape_id,
    (entry.value ->> 'predictor')::bigint as predictor_id,
    from_json(
        entry.value,
        '{"location": {"mean": "double", "variance": "double", "anchor": ["double"]},
          "scale": {"mean": "double", "variance": "double", "anchor": ["double"]},
          "spike": {"mean": "double"}}'
    ) as effects
from models
where json_type(entry.value) = 'OBJECT'
