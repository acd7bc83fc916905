"""Scans of many windows for an excess or a deficit."""
