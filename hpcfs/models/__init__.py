"""Predictors, their calibration and the model file."""
