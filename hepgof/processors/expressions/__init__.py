"""One small language for cuts, features and weights, in every file format. Nothing in it runs Python."""
