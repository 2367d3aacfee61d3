"""`cli.inventory` of the first release."""

from dataclasses import dataclass, field

from gpuladder.api import inventory
from gpuladder.api.inventory import Entry
from gpuladder.core.records import Machine
from gpuladder.engine.backend import Backend
from gpuladder.engine.state import StackState
from gpuladder.lanes.opened import Lanes
from gpuladder.lanes.settings import Settings

__all__ = ["Entry", "Inventory", "take_inventory"]


@dataclass
class Inventory:
    settings: Settings
    states: list[StackState]
    entries: list[Entry] = field(default_factory=list)
    pods: list[Machine] | None = None
    failures: dict[str, str] = field(default_factory=dict)

    orphans = inventory.Inventory.orphans


def take_inventory(backend: Backend, lanes: Lanes) -> Inventory:
    found = inventory.take_inventory(backend, lanes)
    _, pods = found.shared_account or (None, None)
    return Inventory(found.settings, found.states, found.entries, pods, found.errors)
