-- A new row's post_mean and post_sd under a stored prior of normal kernels and points.
create or replace macro score_normal(analysis, segment, estimate, se, covariates := null) as list_transform(
    [{
        'priors': ebpipe_priors(analysis, 'normal', segment, covariates),
        'x': try_cast(estimate as double),
        's': try_cast(se as double)
    }],
    lambda r: case
        when r.priors is not null and abs(r.x) <= 1e150 and r.s between 1e-150 and 1e150
        then ebpipe_score(r.priors, 'normal', r.x, r.s, -2 * ln(r.s))
    end
)[1]
