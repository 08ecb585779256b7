-- One row per analysis and segment.
select fits.* exclude (run_id), fits.run_id
from history.fits
semi join main.analyses using (analysis, run_id)
order by analysis, fits.rowid
