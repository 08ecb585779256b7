-- Whether an analysis with this data set or query may read the data set `name`. A mention in a query counts.
create or replace macro ebpipe_reads(dataset, query, name) as coalesce(
    dataset = name,
    regexp_matches(replace(query, '""', '"'), '(^|[^\pL\d_])' || regexp_escape(name) || '($|[^\pL\d_])', 'i'),
    false
)
