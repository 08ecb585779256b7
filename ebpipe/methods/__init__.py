"""One estimator a file, on arrays. `ebpipe.catalog` says how a table reaches them."""
