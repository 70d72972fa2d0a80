"""Fitting: one objective, and the ways to climb it."""
