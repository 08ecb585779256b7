-- A prior whose link(mean) is moved by `shift`, and is itself uncertain by `variance`.
create or replace macro ebpipe_moved(prior, likelihood, shift, variance) as list_transform(
    [exp(least(greatest(shift, -100), 100))],
    lambda _factor: case likelihood
        when 'normal' then {'mean': prior.mean + shift, 'spread': prior.spread + variance}
        when 'poisson' then {
            'mean': prior.mean * _factor,
            'spread': prior.spread + sign(prior.spread) * (1 + prior.spread) * least(variance, 4)
        }
        else {
            'mean': prior.mean * _factor / (prior.mean * _factor + (1 - prior.mean)),
            'spread': prior.spread + sign(prior.spread) * (1 + prior.spread) * least(variance, 4)
                * prior.mean * _factor * (1 - prior.mean) / (prior.mean * _factor + (1 - prior.mean)) ** 2
        }
    end
)[1]
