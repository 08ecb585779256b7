-- A value of the given type, from its text to the label that a fit gives it. Blank is null.
create or replace macro ebpipe_label(text, type) as case
    when text is null then null
    when type in ('DOUBLE', 'FLOAT') and not regexp_matches(text, '\de')
        then nullif(regexp_replace(text, '\.0$', ''), 'nan')
    when regexp_matches(type, '^(VARCHAR|ENUM|BOOLEAN|DATE|U?(TINY|SMALL|BIG|HUGE)?INT)')
        then nullif(regexp_replace(text, '^[\s\pZ]+|[\s\pZ]+$', '', 'g'), '')
    else error('Cannot tell which label the ' || type || ' ' || text || ' has. Give it as text.')
end
