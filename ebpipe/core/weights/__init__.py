"""Priors that are weights on fixed components: the solver, and what `npmle` and `ash` build on it."""
