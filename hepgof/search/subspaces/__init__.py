"""A search for the few features, among many, in which the data differ."""
