"""Reads the metrics that a command writes, in the formats of the common trainers."""
