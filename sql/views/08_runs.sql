-- One row per run.
select * from history.runs
