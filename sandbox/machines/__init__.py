"""Machines: a home folder, some processes and an SSH server each."""
