"""Shapes of priors: conjugate, unimodal, spline and free."""
