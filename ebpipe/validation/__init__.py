"""Checks of each fit against R."""
