"""Summaries of finished runs."""
