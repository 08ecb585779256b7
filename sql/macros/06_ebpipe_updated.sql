-- A kernel's log evidence, less what all kernels share, for the value x with the exposure, trials or se n.
create or replace macro ebpipe_evidence(k, likelihood, x, n) as case likelihood
    when 'normal' then -((x - k.mean) * (x - k.mean) / (k.spread + n * n) + ln(k.spread + n * n)) / 2
    when 'poisson' then ebpipe_times_log(x, k.mean) + ebpipe_log_rising(k.spread, x)
        - case when k.spread = 0 then k.mean * n else (1 / k.spread + x) * ebpipe_log1p(k.spread * k.mean * n) end
    else ebpipe_times_log(x, k.mean) + ebpipe_times_log(n - x, k.rest) + case
        when k.spread = 0 then 0
        else ebpipe_log_rising(k.spread / k.mean, x) + ebpipe_log_rising(k.spread / k.rest, n - x)
            - ebpipe_log_rising(k.spread, n)
    end
end;

-- Each kernel's posterior. A lone kernel rules nothing out.
create or replace macro ebpipe_updated(kernels, likelihood, x, n, is_alone) as list_transform(kernels, lambda _k: {
    'log_weight': case
        when is_alone then 0
        else ebpipe_times_log(1, _k.weight) + ebpipe_evidence(_k, likelihood, x, n)
    end,
    'mean': case likelihood
        when 'normal' then _k.mean + _k.spread / (_k.spread + n * n) * (x - _k.mean)
        when 'poisson' then _k.mean * (1 + _k.spread * x) / (1 + _k.spread * _k.mean * n)
        else (_k.mean + _k.spread * x) / (1 + _k.spread * n)
    end,
    'variance': case likelihood
        when 'normal' then _k.spread / (_k.spread + n * n) * n * n
        when 'poisson' then _k.mean * (1 + _k.spread * x) / (1 + _k.spread * _k.mean * n)
            * (_k.spread * _k.mean / (1 + _k.spread * _k.mean * n))
        else (_k.mean + _k.spread * x) / (1 + _k.spread * n) * (_k.rest + _k.spread * (n - x)) / (1 + _k.spread * n)
            * _k.spread / (1 + _k.spread * (n + 1))
    end
})
