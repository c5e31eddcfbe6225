"""Rankers and embedded methods."""
