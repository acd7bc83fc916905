"""Model-independent searches, in torch."""
