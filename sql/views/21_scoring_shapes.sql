-- One row per shape of an analysis, as kernels. A kernel is a gamma, beta or normal, or a point.
-- Its spread is 1 / shape, 1 / (alpha + beta), or a variance. `rest` is 1 - mean, with all its digits.
with shapes as (
    select analysis, method, generate_subscripts(stored, 1) - 1 as shape_id, unnest(stored) as stored
    from (select analysis, model ->> 'method' as method, model -> '$.shapes[*]' as stored from main.scorers)
),

parsed as (
    select
        * exclude (stored),
        unnest(from_json(stored, '{"spike": "double", "se_power": "double", "se_unit": "double"}')),
        from_json(
            json_array(stored -> 'prior', stored -> 'averaged'),
            '[{"family": "varchar", "weight": ["double"], "at": ["double"], "mean": ["double"], "sd": ["double"],
               "shape": ["double"], "rate": ["double"], "alpha": ["double"], "beta": ["double"]}]'
        ) as mixtures,
        ['atom', 'normal', 'gamma', 'beta'] as kernel_families
    from shapes
),

reduced as (
    select
        *,
        list_transform(mixtures, lambda p: case when p.family in kernel_families then list_transform(
            list_transform(list_zip(p.weight, p."at", p.mean, p.sd, p.shape, p.rate, p.alpha, p.beta), lambda k: {
                'weight': k[1],
                'mean': coalesce(k[2], k[3], k[5] / k[6], k[7] / (k[7] + k[8])),
                'rest': coalesce(1 - k[2], k[8] / (k[7] + k[8])),
                'spread': case when k[4] > 0 then k[4] ** 2 when k[5] > 0 then 1 / k[5]
                    when least(k[7], k[8]) > 0 then 1 / (k[7] + k[8]) else 0 end,
                'widens': k[4] is not null or coalesce(k[5], least(k[7], k[8]), 0) > 0
            }),
            lambda k: struct_insert(k, is_spike := coalesce(k.spread = 0 and k.mean = spike, false))
        ) end) as kernels
    from parsed
)

select
    analysis,
    shape_id,
    se_power,
    se_unit,
    mixtures[2] is not null as is_averaged,
    is_averaged and method in ('auto', 'hierarchical') as is_bayesian,
    kernels[1] as fitted_kernels,
    kernels[2] as averaged_kernels
from reduced
