-- One row per loaded file.
select * from history.loads
