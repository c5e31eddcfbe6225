"""Data sets, their targets and folds."""
