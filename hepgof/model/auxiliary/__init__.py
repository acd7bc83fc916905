"""What other measurements say about the nuisances."""
