-- One row per distinct observation. `observations` holds the columns that play a role in the fit.
select observations.*, count(*) as __repeats
from observations
group by all
