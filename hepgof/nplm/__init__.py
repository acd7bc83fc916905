"""The New Physics Learning Machine, in torch."""
