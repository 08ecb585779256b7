create or replace macro ebpipe_dot(a, b) as case when len(a) > 0 then list_dot_product(a, b) else 0 end;

-- A linear predictor's mean and variance, as polynomials in the trend's basis, which takes the places past `size`.
-- `design` is a row's with a basis of 0. Null coefficients stand for no predictor, and a null covariance for no error.
create or replace macro ebpipe_linear(coefficients, covariance, effect, design, size) as list_transform(
    [list_transform(design, lambda _value, _i: _value - coalesce(effect.anchor[_i], 0))],
    lambda _apart: list_transform(
        [list_transform(covariance, lambda _line: list_dot_product(_line, _apart))],
        lambda _pull: {
            'mean': ebpipe_dot(coefficients, design) + coalesce(effect.mean, 0),
            'slopes': coefficients[size + 1:],
            'variance': case
                when _pull is null then 0 else ebpipe_dot(_pull, _apart) + coalesce(effect.variance, 0)
            end,
            'pull': _pull[size + 1:],
            'covariance': list_transform(covariance[size + 1:], lambda _line: _line[size + 1:])
        }
    )[1]
)[1];

create or replace macro ebpipe_mean_at(linear, basis) as linear.mean + ebpipe_dot(linear.slopes, basis);

create or replace macro ebpipe_variance_at(linear, basis) as greatest(0, linear.variance
    + 2 * ebpipe_dot(linear.pull, basis)
    + ebpipe_dot(list_transform(linear.covariance, lambda _line: list_dot_product(_line, basis)), basis));

-- u and each |u - knot|³, for a trend in precision.
create or replace macro ebpipe_basis(trend, log_precision) as list_transform(
    [least(1, greatest(0, (log_precision - trend.low) / (trend.high - trend.low)))],
    lambda _u: list_prepend(_u, list_transform(trend.knots, lambda _knot: abs(_u - _knot) ** 3))
)[1]
