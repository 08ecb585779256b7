-- The priors of the rows that have this segment and these covariates, up to their precision; null if they can have
-- none. The first gives post_mean and the last post_sd.
-- Arguments are read only where no table is in scope, or a caller's column could be taken for one of ours.
create or replace macro ebpipe_priors(analysis_name, wanted, segment_value, covariate_values) as (
    with given as (
        select lower(analysis_name) as _name, segment_value as _segment, to_json(covariate_values) as _values
    ),

    keyed as (
        select given.*, known.*, ebpipe_segment(_segment, known.by_columns) as labels
        from given
        left join (select distinct analysis, likelihood, by_columns, covariates from scoring_segments) as known
            on lower(known.analysis) = _name
    ),

    chosen as (
        select
            keyed.*,
            case when own.analysis is not null then own when twin.found is not null then twin.found else pooled end
                as model,
            ebpipe_terms(_values, keyed.covariates) as terms
        from keyed
        left join scoring_segments as own on own.analysis = keyed.analysis and own.labels = keyed.labels
        left join (
            select
                analysis,
                list_transform(labels, lambda _part: ebpipe_tidy(_part)) as labels,
                arg_min(scoring_segments, segment) as found
            from scoring_segments
            where segment is not null
            group by all
        ) as twin on twin.analysis = keyed.analysis
            and twin.labels = list_transform(keyed.labels, lambda _part: ebpipe_tidy(_part))
        left join scoring_segments as pooled on pooled.analysis = keyed.analysis and pooled.segment is null
    ),

    centred as (
        select
            chosen.*,
            shapes.* exclude (analysis),
            predictor,
            len(predictor.terms) + 1 as size,
            list_prepend(1, list_transform(predictor.centre, lambda centre, i:
                coalesce(list_filter(flatten(terms), lambda pair: pair.key = predictor.terms[i])[1].value, 0) - centre
            )) as design
        from chosen
        left join scoring_shapes as shapes on shapes.analysis = chosen.analysis and shapes.shape_id = model.shape_id
        left join scoring_predictors as moves
            on moves.analysis = chosen.analysis and moves.predictor_id = model.predictor_id
    )

    select case
        when analysis is null then error('No analysis named ' || coalesce(_name, 'null') || ' has a prior.')
        when likelihood != wanted then error(analysis || ' was fitted to ' || likelihood || ' data.')
        when model.analysis is null or list_count(terms) < len(terms) then null
        when fitted_kernels is null or (is_averaged and averaged_kernels is null)
            then error('The prior of ' || analysis || ' is not conjugate. Use `ebpipe score`.')
        else {
            'pivot': coalesce(predictor.pivot, 0),
            'keeps_strength': coalesce(predictor.keeps_strength, true),
            'trend': predictor.trend,
            'spike_odds': coalesce(model.effects.spike.mean, 0),
            'se_power': se_power,
            'se_unit': se_unit,
            'priors': list_transform(
                case when is_bayesian then [true] when is_averaged then [false, true] else [false] end,
                lambda _is_averaged: {
                    'kernels': case when _is_averaged then averaged_kernels else fitted_kernels end,
                    'location': ebpipe_linear(
                        case when _is_averaged then predictor.location.coefficients else predictor.plugin end,
                        case when _is_averaged then predictor.location.covariance end,
                        model.effects.location, design, size
                    ),
                    'scale': ebpipe_linear(
                        predictor.scale.coefficients,
                        case when _is_averaged then predictor.scale.covariance end,
                        model.effects.scale, design, size
                    )
                }
            )
        }
    end
    from centred
)
