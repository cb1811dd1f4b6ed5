"""Migrations: they turn what earlier releases stored into the present format. No other code knows of older ones."""

FORMAT = 5
"""The format that this release writes, in packs, dialect packs, checkpoints and run directories."""
