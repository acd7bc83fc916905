"""A reference of histograms, with one reader for each kind of source."""
