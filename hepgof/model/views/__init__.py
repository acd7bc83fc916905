"""The ways in which a method reads any model's toys."""
