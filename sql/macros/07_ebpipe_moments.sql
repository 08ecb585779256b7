-- The mean and sd of a mixture of updated kernels; null if every one rules the row out.
create or replace macro ebpipe_moments(parts) as list_transform([parts], lambda _parts: list_transform(
    [list_max(list_transform(_parts, lambda _p: _p.log_weight))],
    lambda _peak: case when isfinite(_peak) then list_transform(
        [list_transform(_parts, lambda _p: exp(_p.log_weight - _peak))],
        lambda _weights: list_transform(
            [list_dot_product(_weights, list_transform(_parts, lambda _p: _p.mean)) / list_sum(_weights)],
            lambda _mean: {'mean': _mean, 'sd': sqrt(
                list_dot_product(
                    _weights, list_transform(_parts, lambda _p: _p.variance + (_p.mean - _mean) * (_p.mean - _mean))
                ) / list_sum(_weights)
            )}
        )[1]
    )[1] end
)[1])[1]
