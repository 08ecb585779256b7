-- What the spellings of one label share: spacing and Unicode form aside, and a date as ISO writes it.
create or replace macro ebpipe_tidy(label) as list_transform(
    [trim(regexp_replace(regexp_replace(translate(
        nfc_normalize(label),
        '０１２３４５６７８９ＡＢＣＤＥＦＧＨＩＪＫＬＭＮＯＰＱＲＳＴＵＶＷＸＹＺａｂｃｄｅｆｇｈｉｊｋｌｍｎｏｐｑｒｓｔｕｖｗｘｙｚ',
        '0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz'
    ), '[\x{200b}\x{feff}]', '', 'g'), '[\s\pZ]+', ' ', 'g'))],
    lambda _text: coalesce(
        case when regexp_matches(_text, '^\d{4}\D|\pL.*\b\d{4}$') then try_strptime(
            regexp_replace(regexp_replace(_text, '[ T]00:00:00$', ''), '[-/., ]+', ' ', 'g'),
            ['%Y %m %d', '%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y']
        )::date::varchar end,
        _text
    )
)[1]
