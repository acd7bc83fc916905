"""Calibration, p-values, results and studies."""
