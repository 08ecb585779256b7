"""Marginal maximum likelihood for a conjugate prior, shared by the gamma, beta and normal methods.

Each prior has a level η, the link of its mean, and a dispersion φ ≥ 0. At φ = 0 it is a point mass.
"""
