"""The GPU cards that gpuladder knows, and the names that people give them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    name: str
    memory_gb: float | None = None
    # As NVIDIA's driver reports it.
    full_name: str | None = None
    # Its part in a rung's name, as in `spot_a100_80`.
    rung: str = ""


L4 = Card("L4", 24, "NVIDIA L4", "l4")
A100_40 = Card("A100-40", 40, None, "a100_40")
A100 = Card("A100", 80, "NVIDIA A100-SXM4-80GB", "a100_80")
H100 = Card("H100", 80, "NVIDIA H100 80GB HBM3", "h100_80")
H200 = Card("H200", 141, "NVIDIA H200")
B200 = Card("B200", 180, "NVIDIA B200")
L40S = Card("L40S", 48, "NVIDIA L40S")
CARDS = (L4, A100_40, A100, H100, H200, B200, L40S)

_BY_NAME = {
    name.lower().replace("_", "-"): card for card in CARDS for name in (card.name, card.full_name, card.rung) if name
}


def card_named(name: str) -> Card:
    """A name that is not in the table becomes a card of unknown memory, for a lane to look up in its own catalog."""
    return _BY_NAME.get(name.strip().lower().replace("_", "-"), Card(name.strip(), None, name.strip()))


def has_enough_memory(memory_gb: float | None, needed_gb: float | None) -> bool:
    """True also where either amount is unknown."""
    if memory_gb is None or needed_gb is None:
        return True
    # The driver and the CUDA context leave 38 GB of an A100-40.
    return needed_gb <= (38 if memory_gb == A100_40.memory_gb else memory_gb)


@dataclass(frozen=True)
class Gpus:
    card: Card
    count: int

    def __str__(self) -> str:
        return f"{self.count} x {self.card.name}"
