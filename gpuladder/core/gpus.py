"""The GPU cards that gpuladder knows, and the names that people give them."""

import difflib
import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Card:
    name: str
    memory_gb: float | None = None
    # As NVIDIA's driver reports it.
    full_name: str | None = None
    # Its part in a rung's name, as in `spot_a100_80`.
    rung: str = ""
    # NVIDIA's compute capability.
    capability: float | None = field(default=None, compare=False)
    # What people type for it, the most exact first. Cards that are alike share a name.
    typed_as: tuple[str, ...] = field(default=(), compare=False)
    has_arm_host: bool = field(default=False, compare=False)

    @property
    def has_bf16(self) -> bool:
        return (self.capability or 0) >= 8

    @property
    def least_cuda(self) -> tuple[int, int]:
        """The oldest CUDA that can drive it."""
        capability = self.capability or 0
        if capability == 10.3:
            return 12, 9
        return (12, 8) if capability >= 10 else (11, 8) if capability >= 8.9 else (11, 1)


def _card(typed_as: str, memory_gb: float, capability: float, full_name: str, *, arm: bool = False) -> Card:
    """A card that goes by the driver's name for it, as a cloud reports it."""
    names = tuple(typed_as.split())
    return Card(full_name, memory_gb, full_name, names[0].lower().replace("-", "_"), capability, names, arm)


NO_GPU = Card("none", None, None, "cpu")
L4 = Card("L4", 24, "NVIDIA L4", "l4", 8.9, ("L4",))
A100_40 = Card("A100-40", 40, None, "a100_40", 8.0, ("A100-40GB", "A100-SXM4-40GB", "A100-PCIe-40GB"))
A100 = Card("A100", 80, "NVIDIA A100-SXM4-80GB", "a100_80", 8.0, ("A100-SXM", "A100-SXM4", "A100"))
H100 = Card("H100", 80, "NVIDIA H100 80GB HBM3", "h100_80", 9.0, ("H100-SXM", "H100-SXM5", "H100"))
H200 = Card("H200", 141, "NVIDIA H200", "h200", 9.0, ("H200", "H200-SXM"))
B200 = Card("B200", 180, "NVIDIA B200", "b200", 10.0, ("B200",))
L40S = Card("L40S", 48, "NVIDIA L40S", "l40s", 8.9, ("L40S",))
RTX_PRO_6000 = _card("RTX-PRO-6000", 96, 12.0, "NVIDIA RTX PRO 6000 Blackwell Server Edition")
# Those with a short name of their own, which `gpuType` takes on every lane.
CARDS = (L4, A100_40, A100, H100, H200, B200, L40S)
KNOWN_CARDS = (
    *CARDS,
    RTX_PRO_6000,
    _card("A100-PCIe A100", 80, 8.0, "NVIDIA A100 80GB PCIe"),
    _card("H100-PCIe H100", 80, 9.0, "NVIDIA H100 PCIe"),
    _card("H100-NVL", 94, 9.0, "NVIDIA H100 NVL"),
    _card("GH200", 96, 9.0, "NVIDIA GH200 480GB", arm=True),
    _card("GB200", 186, 10.0, "NVIDIA GB200", arm=True),
    _card("B300", 270, 10.3, "NVIDIA B300 SXM6 AC"),
    _card("V100-16GB V100", 16, 7.0, "Tesla V100-SXM2-16GB"),
    _card("V100-32GB V100", 32, 7.0, "Tesla V100-SXM2-32GB"),
    _card("T4", 16, 7.5, "Tesla T4"),
    _card("RTX-6000", 24, 7.5, "Quadro RTX 6000"),
    _card("A10", 24, 8.6, "NVIDIA A10"),
    _card("A10G", 24, 8.6, "NVIDIA A10G"),
    _card("A30", 24, 8.0, "NVIDIA A30"),
    _card("A40", 48, 8.6, "NVIDIA A40"),
    _card("A4000", 16, 8.6, "NVIDIA RTX A4000"),
    _card("A4500", 20, 8.6, "NVIDIA RTX A4500"),
    _card("A5000", 24, 8.6, "NVIDIA RTX A5000"),
    _card("A6000", 48, 8.6, "NVIDIA RTX A6000"),
    _card("L40", 48, 8.9, "NVIDIA L40"),
    _card("RTX-2000-Ada", 16, 8.9, "NVIDIA RTX 2000 Ada Generation"),
    _card("RTX-4000-Ada", 20, 8.9, "NVIDIA RTX 4000 Ada Generation"),
    _card("RTX-5000-Ada", 32, 8.9, "NVIDIA RTX 5000 Ada Generation"),
    _card("RTX-6000-Ada", 48, 8.9, "NVIDIA RTX 6000 Ada Generation"),
    _card("RTX-3090", 24, 8.6, "NVIDIA GeForce RTX 3090"),
    _card("RTX-4080", 16, 8.9, "NVIDIA GeForce RTX 4080"),
    _card("RTX-4090", 24, 8.9, "NVIDIA GeForce RTX 4090"),
    _card("RTX-5080", 16, 12.0, "NVIDIA GeForce RTX 5080"),
    _card("RTX-5090", 32, 12.0, "NVIDIA GeForce RTX 5090"),
)

_BY_NAME = {name.lower().replace("_", "-"): card for card in CARDS for name in (card.name, card.full_name) if name} | {
    card.rung.replace("_", "-"): card for card in CARDS
}


def card_named(name: str) -> Card:
    """One of CARDS. Any other name becomes a card of unknown memory, for a lane to look up in its own catalog."""
    return _BY_NAME.get(name.strip().lower().replace("_", "-"), Card(name.strip(), None, name.strip()))


def _bare(name: str) -> str:
    """A card's name without its maker's brands, its punctuation and the unit of its memory."""
    return re.sub(r"nvidia|geforce|tesla|quadro|rtx|[\s_-]|(?<=\d)(?<!a10)gi?b?$", "", name.lower())


def _spellings(card: Card) -> set[str]:
    names = [*card.typed_as, *(f"{name}-{card.memory_gb:g}" for name in card.typed_as), card.full_name or card.name]
    return set(map(_bare, names))


_SPELLINGS = {card: _spellings(card) for card in KNOWN_CARDS}


def cards_typed_as(text: str) -> tuple[Card, ...]:
    """Every known card that a person may mean, such as both forms of the H100. It is empty for an unknown name."""
    bare = _bare(text.strip())
    return tuple(card for card, spellings in _SPELLINGS.items() if bare in spellings)


def known_card(name: str) -> Card:
    """What is known of the card that a rung or a machine has. Of several by that name, it is the first."""
    return NO_GPU if name == NO_GPU.name else next(iter(cards_typed_as(name)), card_named(name))


def nearest_cards(text: str) -> list[str]:
    names = {_bare(name): name for card in KNOWN_CARDS for name in card.typed_as}
    return [names[close] for close in difflib.get_close_matches(_bare(text[:80]), names, cutoff=0.3)]


def has_enough_memory(memory_gb: float | None, needed_gb: float | None) -> bool:
    """True also where either amount is unknown."""
    if memory_gb is None or needed_gb is None:
        return True
    # The driver and the CUDA context leave 38 GB of an A100-40.
    return needed_gb <= (38 if memory_gb == A100_40.memory_gb else memory_gb)


def gpus_text(count: int, name: str) -> str:
    return f"{count} x {name}" if count else "no GPU"


@dataclass(frozen=True)
class Gpus:
    card: Card
    count: int

    def __str__(self) -> str:
        return gpus_text(self.count, self.card.name)
