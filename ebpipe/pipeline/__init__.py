"""The plain steps of a run: ingest, aggregate, estimate, validate and publish."""
