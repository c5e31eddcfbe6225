"""Losses, and the solvers of penalized linear models."""
