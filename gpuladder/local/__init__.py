"""This computer: its clock, files, keys, git and HTTP client."""
