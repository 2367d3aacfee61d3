"""Pulumi: its CLI, its state backends, and what the program and the providers need from it."""
