"""Minimisers, random streams and other mathematics that knows nothing of references."""
