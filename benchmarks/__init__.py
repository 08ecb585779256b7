"""Timings of ebpipe beside its peers. Run them with `./run python -m benchmarks`."""
