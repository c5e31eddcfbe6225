"""Metrics, intervals, comparisons and validation."""
