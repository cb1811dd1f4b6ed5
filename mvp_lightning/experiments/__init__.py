"""Sweeps, reports and gate analysis."""
