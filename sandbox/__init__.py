"""Loopback stand-ins for the clouds."""
