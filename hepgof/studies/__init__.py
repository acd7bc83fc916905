"""Sensitivity, closure, network selection, and where the data differ."""
