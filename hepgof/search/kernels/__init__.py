"""NPLM with Gaussian kernels."""
