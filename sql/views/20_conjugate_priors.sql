-- One row per analysis and segment, as the scoring macros need it. The pooled prior has a null segment.
-- A prior is its mean and a spread: 1 / shape, 1 / (alpha + beta), or a variance. One point has spread 0,
-- and a prior that is not conjugate has none.
with models as (
    select
        analysis,
        case
            when json_exists(model, '$.arguments.count') then 'poisson'
            when json_exists(model, '$.arguments.successes') then 'binomial'
            when json_exists(model, '$.arguments.df') then 't'
            else 'normal'
        end as likelihood,
        coalesce(json_array_length(model, '$.arguments.by'), 0) as by_columns,
        from_json(model -> 'covariates', '[{"column": "varchar", "levels": ["varchar"]}]') as covariates,
        unnest(list_append(
            map_entries((model -> 'models')::map(varchar, json)),
            {'key': null, 'value': model -> 'pooled'}
        )) as entry
    from main.scorers
),

parsed as (
    select
        * exclude (entry),
        entry.key as segment,
        case
            when by_columns < 2 then [entry.key]
            else list_transform(split(entry.key, ' / '), lambda part: regexp_replace(part, '\\(.)', '\1', 'g'))
        end as labels,
        (entry.value ->> 'se_power')::double as se_power,
        from_json(
            entry.value -> 'regression',
            '{"terms": ["varchar"], "centre": ["double"], "coefficients": ["double"],
              "averaged_coefficients": ["double"], "covariance": [["double"]]}'
        ) as regression,
        from_json(
            json_array(entry.value -> 'prior', entry.value -> 'averaged'),
            '[{"family": "varchar", "weight": ["double"], "at": ["double"], "mean": ["double"], "sd": ["double"],
               "shape": ["double"], "rate": ["double"], "alpha": ["double"], "beta": ["double"]}]'
        ) as mixtures
    from models
    where json_type(entry.value) = 'OBJECT'
),

reduced as (
    select
        * exclude (mixtures, se_power),
        mixtures[2] is not null as is_averaged,
        list_transform([mixtures[1], coalesce(mixtures[2], mixtures[1])], lambda p: case
            when se_power != 0 then null
            -- All or nothing is the limit of a beta as its strength vanishes.
            when likelihood = 'binomial' and p."at" = [0, 1] then {'mean': p.weight[2], 'spread': 1e100}
            when len(p.weight) > 1 then null
            when p.family = 'atom' then {'mean': p."at"[1], 'spread': 0}
            when p.family = 'normal' then {'mean': p.mean[1], 'spread': p.sd[1] ** 2}
            when p.family = 'gamma' then {'mean': p.shape[1] / p.rate[1], 'spread': 1 / p.shape[1]}
            when p.family = 'beta' then {
                'mean': p.alpha[1] / (p.alpha[1] + p.beta[1]), 'spread': 1 / (p.alpha[1] + p.beta[1])
            }
        end) as priors
    from parsed
)

select analysis, segment, * exclude (analysis, segment, priors), priors[1] as fitted, priors[2] as averaged
from reduced
