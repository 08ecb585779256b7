-- A new row's post_mean and post_sd under a stored beta prior.
create or replace macro score_binomial(analysis, segment, successes, trials, covariates := null) as list_transform(
    [{
        'priors': ebpipe_priors(analysis, 'binomial', segment, covariates),
        'x': try_cast(successes as double),
        'n': try_cast(trials as double)
    }],
    lambda r: case
        when r.priors is not null and r.x between 0 and r.n and r.n <= 2 ** 53
            and r.x = floor(r.x) and r.n = floor(r.n)
            and (r.priors[1].spread < 1e100 or r.x in (0, r.n)) -- all or nothing rules out a mixed row
        then {
            'post_mean': (r.priors[1].mean + r.priors[1].spread * r.x) / (1 + r.priors[1].spread * r.n),
            'post_sd': sqrt(
                (r.priors[2].mean + r.priors[2].spread * r.x)
                * (1 - r.priors[2].mean + r.priors[2].spread * (r.n - r.x))
                * r.priors[2].spread / (1 + r.priors[2].spread * (r.n + 1))
            ) / (1 + r.priors[2].spread * r.n)
        }
    end
)[1]
