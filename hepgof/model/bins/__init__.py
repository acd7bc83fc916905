"""The one binned likelihood."""
