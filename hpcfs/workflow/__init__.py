"""Job configuration, tasks and results."""
