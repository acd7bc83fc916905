"""The simulation at any value of the nuisances, event by event."""
