"""Binned, EDF, spacing and classifier tests."""
