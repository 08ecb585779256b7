"""The DuckDB warehouse: a ledger that is replaced whole, and Parquet files that never change."""
