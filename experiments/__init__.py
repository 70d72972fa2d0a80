"""Simulation studies, one folder per paper."""
