"""The setting `gpu`: cards by name or by size, each with a count, or none at all."""

import re
from dataclasses import dataclass, replace

from gpuladder.core.gpus import NO_GPU, Card, cards_typed_as, nearest_cards

MAX_GPUS = 16
FORMS = "H100, H100:2, A100,H100, 40GB+, 80GB+:4 or none"

_COUNTED = re.compile(r"(?:(?P<before>[0-9]{1,4})\s*[x*]\s*)?(?P<what>.*?)(?:\s*:\s*(?P<after>[0-9]{1,4}))?")
_SIZE = re.compile(r"([0-9]{1,4}(?:\.[0-9]+)?)\s*(?:gi?b?\s*\+?|\+)")


@dataclass(frozen=True)
class GpuChoice:
    """One item of the setting. It has either cards or a size."""

    cards: tuple[Card, ...] = ()
    least_memory_gb: float = 0
    # None leaves it to `gpuCount` and the intent.
    count: int | None = None


def parse_gpu(text: str) -> tuple[GpuChoice, ...]:
    """Raises ValueError with the fix. A count that only the last item has is for all of them."""
    items = [item for part in text.lower().split(",") if (item := part.strip(" \t[]\"'"))]
    if not items:
        raise ValueError(f"write it as {FORMS}")
    *others, last = choices = [_choice(item) for item in items]
    if others and any(choice.count == 0 for choice in choices):
        raise ValueError("`none` stands by itself")
    if all(choice.count is None for choice in others):
        return tuple(replace(choice, count=last.count) for choice in choices)
    return tuple(choices)


def _choice(item: str) -> GpuChoice:
    if item in ("none", "cpu"):
        return GpuChoice((NO_GPU,), count=0)
    parts = _COUNTED.fullmatch(item)
    if parts is None or (parts["before"] and parts["after"]) or ":" in parts["what"]:
        raise ValueError(f"write it as {FORMS}")
    count = int(given) if (given := parts["before"] or parts["after"]) else None
    if count is not None and not 1 <= count <= MAX_GPUS:
        raise ValueError(f"a count runs from 1 to {MAX_GPUS}; for a machine with no GPU, write none")
    if size := _SIZE.fullmatch(parts["what"]):
        return GpuChoice(least_memory_gb=float(size[1]), count=count)
    if cards := cards_typed_as(parts["what"]):
        return GpuChoice(cards, count=count)
    nearest = f" The nearest are {', '.join(names)}." if (names := nearest_cards(parts["what"])) else ""
    raise ValueError(f"no card is called {parts['what'][:80]!r}.{nearest} Write it as {FORMS}, with commas in a list")
