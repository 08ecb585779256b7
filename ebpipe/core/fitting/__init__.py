"""Optimisers, samplers, bins and grids, which every shape of prior shares."""
