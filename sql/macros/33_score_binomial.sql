-- A new row's post_mean and post_sd under a stored prior of beta kernels and points.
create or replace macro score_binomial(analysis, segment, successes, trials, covariates := null) as list_transform(
    [{
        'priors': ebpipe_priors(analysis, 'binomial', segment, covariates),
        'x': try_cast(successes as double),
        'n': try_cast(trials as double)
    }],
    lambda r: case
        when r.priors is not null and r.x between 0 and r.n and r.n <= 2 ** 53
            and r.x = floor(r.x) and r.n = floor(r.n)
        then ebpipe_score(r.priors, 'binomial', r.x, r.n, ln(greatest(r.n, 1e-300)))
    end
)[1]
