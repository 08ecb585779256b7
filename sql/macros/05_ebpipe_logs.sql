-- Logarithms that keep their digits where the textbook forms cancel.
-- No macro or view calls if(), which is stored in a form that DuckDB 1 cannot read.
create or replace macro ebpipe_log1p(z) as case when z < 1e-15 then z else ln(1 + z) * (z / ((1 + z) - 1)) end;

create or replace macro ebpipe_times_log(n, p) as
    case when n = 0 then 0 when p > 0 then n * ln(p) else '-inf'::double end;

create or replace macro ebpipe_stirling_tail(y) as y * (1 / 12 - y * y * (1 / 360 - y * y / 1260));

-- The sum of log(1 + j step) over j < n.
create or replace macro ebpipe_log_rising(step, n) as case
    when n <= 1 or step = 0 then 0
    when step > 0.01 then lgamma(1 / step + n) - lgamma(1 / step) + n * ln(step)
    else (1 / step + n - 0.5) * ebpipe_log1p(n * step) - n
        + ebpipe_stirling_tail(step / (1 + n * step)) - ebpipe_stirling_tail(step)
end
