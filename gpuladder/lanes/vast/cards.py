"""Vast.ai's names for the cards that gpuladder knows, and what each may be expected to cost."""

from dataclasses import replace

from gpuladder.core.gpus import Card, known_card

# A card shows a little less than its nominal memory.
LEAST_MB_PER_GB = 900

# For each card: Vast.ai's names, and dollars for each GPU-hour that a verified host is unlikely to exceed. Those are
# estimates, shown only until a search has answered.
_TABLE: dict[str, tuple[tuple[str, ...], float]] = {
    "B300": (("B300",), 9.0),
    "B200": (("B200",), 7.0),
    "H200": (("H200",), 4.5),
    "H100": (("H100 SXM",), 3.0),
    "H100-NVL": (("H100 NVL",), 3.0),
    "H100-PCIe": (("H100 PCIE",), 2.6),
    "A100": (("A100 SXM4", "A100 SXM"), 1.6),
    "A100-PCIe": (("A100 PCIE",), 1.4),
    "A100-40": (("A100 SXM4", "A100 SXM", "A100 PCIE"), 1.0),
    "RTX-PRO-6000": (("RTX PRO 6000 S", "RTX PRO 6000 WS", "RTX PRO 6000"), 1.8),
    "L40S": (("L40S",), 1.0),
    "L40": (("L40",), 0.9),
    "L4": (("L4",), 0.45),
    "A40": (("A40",), 0.6),
    "A10": (("A10",), 0.4),
    "A10G": (("A10g",), 0.4),
    "A6000": (("RTX A6000",), 0.6),
    "A5000": (("RTX A5000",), 0.35),
    "A4500": (("RTX A4500",), 0.25),
    "A4000": (("RTX A4000",), 0.2),
    "RTX-6000-Ada": (("RTX 6000Ada",), 0.9),
    "RTX-5000-Ada": (("RTX 5000Ada",), 0.6),
    "RTX-4000-Ada": (("RTX 4000Ada",), 0.3),
    "RTX-2000-Ada": (("RTX 2000Ada",), 0.25),
    "RTX-6000": (("Q RTX 6000",), 0.3),
    "RTX-5090": (("RTX 5090",), 0.9),
    "RTX-5080": (("RTX 5080",), 0.35),
    "RTX-4090": (("RTX 4090",), 0.6),
    "RTX-4080": (("RTX 4080",), 0.3),
    "RTX-3090": (("RTX 3090",), 0.3),
    "V100-32GB": (("Tesla V100",), 0.45),
    "V100-16GB": (("Tesla V100",), 0.3),
    "T4": (("Tesla T4",), 0.2),
}
SOLD = {known_card(name): row for name, row in _TABLE.items()}


def names_of(card: Card) -> tuple[str, ...]:
    """A card that gpuladder does not know goes by the name that the user gave, as Vast.ai's command takes it."""
    return SOLD[card][0] if card in SOLD else (card.name.replace("_", " "),)


def estimate_of(card: Card) -> float | None:
    return SOLD[card][1] if card in SOLD else None


def card_of(name: str, memory_mb: float) -> Card:
    """Vast.ai has one name for cards that differ in memory."""
    named = [card for card, (names, _) in SOLD.items() if name in names]
    fitting = [card for card in named if (card.memory_gb or 0) * LEAST_MB_PER_GB <= memory_mb]
    unknown = replace(Card(name), memory_gb=round(memory_mb / 1024))
    return max(fitting, key=lambda card: card.memory_gb or 0, default=unknown)
