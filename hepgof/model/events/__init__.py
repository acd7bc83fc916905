"""A reference of simulated events."""
