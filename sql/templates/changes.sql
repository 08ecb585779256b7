-- One row per input row whose action or discovery differs between the last two published fits.
-- Rows that share an id are matched in the order in which they come.
with old as (
    select {columns}, row_number() over (partition by {keys} order by __place) as __occurrence
    from (select *, row_number() over () as __place from {old_rows})
),

new as (
    select {columns}, row_number() over (partition by {keys} order by __place) as __occurrence
    from (select *, row_number() over () as __place from {new_rows})
)

select
    {ids},
    case when old.__occurrence is null then 'new' when new.__occurrence is null then 'gone' else 'changed' end
        as change,
    {decisions},
    {new_run_id}::bigint as run_id,
    {old_run_id}::bigint as previous_run_id
from new
full join old on {matched} and new.__occurrence = old.__occurrence
where {differs}
order by all
