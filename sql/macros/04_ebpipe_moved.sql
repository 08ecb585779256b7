-- Kernels at a row's place, as in docs/model.md: shifted, stretched, widened by the shift's variance, and put in
-- the row's unit. A spike stays, and has its odds changed.
create or replace macro ebpipe_moved(kernels, likelihood, place) as list_transform(
    list_transform(kernels, lambda _k: struct_insert(_k, moved := case
        when _k.is_spike then _k.mean
        when likelihood = 'normal' then _k.mean + (place.shift + (place.stretch - 1) * (_k.mean - place.pivot))
        when _k.mean = 0 or (likelihood = 'binomial' and _k.rest = 0) then _k.mean
        else _k.mean * exp(least(100, greatest(-100, place.shift + (place.stretch - 1)
            * (ln(case when likelihood = 'binomial' then _k.mean / _k.rest else _k.mean end) - place.pivot))))
    end)),
    lambda _k: {
        'weight': case when _k.is_spike then _k.weight * exp(place.spike_odds) else _k.weight end,
        'mean': case when likelihood = 'binomial' then _k.moved / (_k.moved + _k.rest) else _k.moved * place.unit end,
        'rest': _k.rest / (_k.moved + _k.rest),
        'spread': case
            when _k.is_spike or not _k.widens then 0
            when likelihood = 'normal'
                then (_k.spread * place.stretch * place.stretch + place.variance) * place.unit * place.unit
            when likelihood = 'poisson' then _k.spread * place.stretch * place.stretch * (1 + least(place.variance, 4))
                + least(place.variance, 4)
            else list_transform(
                [_k.moved * _k.rest / (_k.moved + _k.rest) ** 2],
                lambda _pq: _k.spread * place.stretch * place.stretch
                    * case when place.keeps_strength then 1 else _pq / (_k.mean * _k.rest) end
                    * (1 + _pq * least(place.variance, 4)) + _pq * least(place.variance, 4)
            )[1]
        end
    }
)
