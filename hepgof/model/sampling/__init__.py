"""Drawing pseudo-data from a pool of events, the same on any device."""
