"""Judging models on labelled rows: metrics, residuals, cross-validation and aggregation."""
