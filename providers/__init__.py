"""Dynamic providers, and one package per lane."""
