"""`cli.inventory` of the first release."""

from gpuladder.api.inventory import Entry, Inventory, take_inventory

__all__ = ["Entry", "Inventory", "take_inventory"]
