"""The null hypothesis, ready to draw toys, behind one interface."""
