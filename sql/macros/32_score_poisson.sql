-- A new row's post_mean and post_sd under a stored prior of gamma kernels and points.
create or replace macro score_poisson(analysis, segment, count, exposure, covariates := null) as list_transform(
    [{
        'priors': ebpipe_priors(analysis, 'poisson', segment, covariates),
        'x': try_cast(count as double),
        'e': try_cast(exposure as double)
    }],
    lambda r: case
        when r.priors is not null and r.x between 0 and 2 ** 53 and r.x = floor(r.x)
            and r.e between 0 and 1e150 and (r.e > 0 or r.x = 0)
        then ebpipe_score(r.priors, 'poisson', r.x, r.e, ln(greatest(r.e, 1e-300)))
    end
)[1]
