"""A reference that is a distribution or a function."""
