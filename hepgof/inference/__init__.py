"""Calibration, toys, p-values and results."""
