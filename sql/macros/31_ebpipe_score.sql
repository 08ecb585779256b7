-- post_mean and post_sd under what `ebpipe_priors` gives, for the value x with the exposure, trials or se n.
create or replace macro ebpipe_score(model, likelihood, x, n, log_precision) as list_transform(
    list_transform([ebpipe_basis(model.trend, log_precision)], lambda _basis: list_transform(
        list_transform(model.priors, lambda _prior: {'kernels': _prior.kernels, 'place': {
            'pivot': model.pivot,
            'keeps_strength': model.keeps_strength,
            'shift': ebpipe_mean_at(_prior.location, _basis),
            'stretch': exp(ebpipe_mean_at(_prior.scale, _basis) + ebpipe_variance_at(_prior.scale, _basis) / 2),
            'variance': ebpipe_variance_at(_prior.location, _basis),
            'spike_odds': model.spike_odds,
            'unit': (n / model.se_unit) ** model.se_power
        }}),
        lambda _at: ebpipe_moments(
            ebpipe_updated(ebpipe_moved(_at.kernels, likelihood, _at.place), likelihood, x, n, len(_at.kernels) = 1)
        )
    )),
    lambda _moments: case
        when _moments[1] is not null then {'post_mean': _moments[1].mean, 'post_sd': _moments[-1].sd}
    end
)[1]
