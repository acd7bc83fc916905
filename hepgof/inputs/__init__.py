"""What the user states: events, histograms, nuisances, constraints and the reference."""
