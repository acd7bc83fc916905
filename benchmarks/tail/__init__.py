"""Far tails against exact ones and against brute force, and their cost."""
