"""Several regions, each with its own model, under one fit of the nuisances that they share."""
