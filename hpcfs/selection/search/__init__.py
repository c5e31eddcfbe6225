"""Base classes and utilities for subset searches."""
