-- For each covariate, its numeric terms as (key, value) pairs, or null if the given JSON has no usable value.
create or replace macro ebpipe_terms(given, covariates) as list_transform(covariates, lambda _c: list_transform(
    [list_filter(map_entries(given::map(varchar, json)), lambda _e: lower(_e.key) = lower(_c."column"))[1]],
    lambda _cell: case
        when len(_c.factors) > 0 then error(
            'The prior depends on the term ' || _c."column" || ', which SQL does not compute. Use `ebpipe score`.'
        )
        when _cell is null
            then error('The prior depends on ' || _c."column" || '. Pass covariates := {name: value, ...}.')
        when _c.levels is null then case
            when isfinite(try_cast(_cell.value ->> '$' as double))
                then [{'key': _c."column", 'value': (_cell.value ->> '$')::double}]
        end
        else list_transform(
            list_transform([ebpipe_label(_cell.value ->> '$', json_type(_cell.value))], lambda _given: case
                when _given in _c.levels then _given
                else list_filter(_c.levels, lambda _level: ebpipe_tidy(_level) = ebpipe_tidy(_given))[1]
            end),
            lambda _label: case when _label in _c.levels then list_transform(
                _c.levels, lambda _level: {'key': _c."column" || '=' || _level, 'value': (_level = _label)::double}
            ) end
        )[1]
    end
)[1])
