"""Smooth densities: spline bases, and the fits that rest on them."""
