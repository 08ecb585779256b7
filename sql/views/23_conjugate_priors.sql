-- One row per analysis and segment, with its prior if that is one kernel. The pooled prior has a null segment.
with placed as (
    select
        *,
        len(predictor.terms) + 1 as size,
        case when is_averaged then averaged_kernels else fitted_kernels end as sd_kernels,
        list_transform([fitted_kernels, sd_kernels], lambda kernels: case
            when len(kernels) = 1 and se_power = 0 then ebpipe_moved(kernels, likelihood, {
                'pivot': coalesce(predictor.pivot, 0),
                'keeps_strength': coalesce(predictor.keeps_strength, true),
                'shift': coalesce(effects.location.mean, 0),
                'stretch': exp(coalesce(effects.scale.mean, 0)),
                'variance': 0,
                'spike_odds': 0,
                'unit': 1
            })[1]
        end) as priors
    from scoring_segments
    join scoring_shapes using (analysis, shape_id)
    left join scoring_predictors using (analysis, predictor_id)
)

select
    analysis,
    segment,
    likelihood,
    by_columns,
    covariates::struct("column" varchar, levels varchar[])[] as covariates,
    labels,
    case when size > 1 then {
        'terms': predictor.terms,
        'centre': predictor.centre[:size - 1],
        'coefficients': predictor.plugin[2:size],
        'averaged_coefficients': predictor.location.coefficients[2:size],
        'covariance': list_transform(predictor.location.covariance[:size], lambda line: line[:size])
    } end as regression,
    is_averaged,
    priors[1]::struct(mean double, spread double) as fitted,
    priors[2]::struct(mean double, spread double) as averaged
from placed
