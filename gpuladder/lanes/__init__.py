"""The places that supply machines. Each lane is one package here, and one line in registry.py."""
