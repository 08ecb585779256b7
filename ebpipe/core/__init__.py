"""Likelihoods, mixtures and Bayes' rule, on arrays. Knows numpy, scipy and numba alone."""
