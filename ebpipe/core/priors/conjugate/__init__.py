"""One gamma, beta or normal."""
