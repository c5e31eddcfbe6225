"""Scores and rankings of single features."""
