"""Probability distributions with parameters, evaluated for many toys at once."""
