"""A run on several nodes."""
