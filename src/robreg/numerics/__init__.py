"""Losses, scales, factorisations, mergeable summaries and solvers. Nothing here knows about tables."""
