"""The null hypothesis: samples, references, nuisances, auxiliary fits and toys."""
