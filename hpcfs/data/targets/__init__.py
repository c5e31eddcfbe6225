"""Prediction targets: classes, a continuous value or a survival time."""
