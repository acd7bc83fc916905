"""Data-quality monitoring."""
