"""Consensus selection, the default method."""
