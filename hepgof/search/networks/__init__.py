"""NPLM with neural networks."""
