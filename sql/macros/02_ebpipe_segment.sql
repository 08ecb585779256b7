-- A segment as a list of labels, from one value or from a list with a value for each `by` column.
create or replace macro ebpipe_segment(value, by_columns) as case
    when by_columns = 0 then ['all']
    when by_columns = 1 and not ends_with(typeof(value), ']')
        then [coalesce(ebpipe_label(value::varchar, typeof(value)), '(missing)')]
    when by_columns > 1 and ends_with(typeof(value), '[]') and len(try_cast(value as varchar[])) = by_columns
        then list_transform(try_cast(value as varchar[]), lambda _part:
            coalesce(ebpipe_label(_part, rtrim(typeof(value), '[]')), '(missing)')
        )
    when by_columns = 1 then error('The analysis has one `by` column: give one value as the segment.')
    else error('The analysis has ' || by_columns || ' `by` columns: give a list of that many as the segment.')
end
