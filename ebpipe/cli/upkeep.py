"""The commands that look after a warehouse: `serve`, `status`, `export` and `prune`."""
