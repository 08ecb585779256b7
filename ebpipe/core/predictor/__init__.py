"""What moves a prior from row to row: covariates, the trend in precision and segments."""
