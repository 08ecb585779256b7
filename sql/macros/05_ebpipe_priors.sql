-- A new row's fitted prior and its averaged prior, as a list of two; null if the row can have none.
-- Arguments are read only where no table is in scope, or a caller's column could be taken for one of ours.
create or replace macro ebpipe_priors(analysis_name, wanted, segment_value, covariate_values) as (
    with given as (
        select lower(analysis_name) as _name, segment_value as _segment, to_json(covariate_values) as _values
    ),

    keyed as (
        select given.*, known.*, ebpipe_segment(_segment, known.by_columns) as labels
        from given
        left join (select distinct analysis, likelihood, by_columns, covariates from conjugate_priors) as known
            on lower(known.analysis) = _name
    ),

    chosen as (
        select
            keyed.*,
            case when own.analysis is not null then own when twin.found is not null then twin.found else pooled end
                as model,
            ebpipe_terms(_values, keyed.covariates) as terms
        from keyed
        left join conjugate_priors as own on own.analysis = keyed.analysis and own.labels = keyed.labels
        left join (
            select
                analysis,
                list_transform(labels, lambda _part: ebpipe_tidy(_part)) as labels,
                arg_min(conjugate_priors, segment) as found
            from conjugate_priors
            where segment is not null
            group by all
        ) as twin on twin.analysis = keyed.analysis
            and twin.labels = list_transform(keyed.labels, lambda _part: ebpipe_tidy(_part))
        left join conjugate_priors as pooled on pooled.analysis = keyed.analysis and pooled.segment is null
    ),

    centred as (
        select
            *,
            list_transform(model.regression.terms, lambda term, i:
                coalesce(list_filter(flatten(terms), lambda pair: pair.key = term)[1].value, 0)
                - model.regression.centre[i]
            ) as design
        from chosen
    )

    select case
        when analysis is null then error('No analysis named ' || coalesce(_name, 'null') || ' has a prior.')
        when likelihood != wanted then error(analysis || ' was fitted to ' || likelihood || ' data.')
        when model.analysis is null or list_count(terms) < len(terms) then null
        when model.fitted is null or model.averaged is null
            then error('The prior of ' || analysis || ' is not conjugate. Use `ebpipe score`.')
        when design is null then [model.fitted, model.averaged]
        when not model.is_averaged then [moved, moved]
        else [moved, ebpipe_moved(
            model.averaged,
            likelihood,
            list_dot_product(model.regression.averaged_coefficients, design),
            list_dot_product(list_prepend(1, design), list_transform(
                model.regression.covariance, lambda line: list_dot_product(line, list_prepend(1, design))
            ))
        )]
    end
    from (
        select
            *,
            ebpipe_moved(model.fitted, likelihood, list_dot_product(model.regression.coefficients, design), 0) as moved
        from centred
    )
)
