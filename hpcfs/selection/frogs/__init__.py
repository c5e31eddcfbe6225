"""Shuffled frog leaping, and other searches that grow small subsets."""
