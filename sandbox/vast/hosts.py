"""The cards and hosts of the market. The prices are made up, near Vast's own."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sandbox.sections import Section, require_choice

DAY = 86_400


@dataclass(frozen=True)
class Card:
    smi_name: str
    memory_mib: int
    compute_cap: int
    tflops: float
    price: float


CARDS = {
    "RTX 3090": Card("NVIDIA GeForce RTX 3090", 24576, 860, 35, 0.18),
    "RTX 4090": Card("NVIDIA GeForce RTX 4090", 24564, 890, 82, 0.34),
    "RTX 5090": Card("NVIDIA GeForce RTX 5090", 32607, 1200, 108, 0.52),
    "L4": Card("NVIDIA L4", 23034, 890, 30, 0.30),
    "L40S": Card("NVIDIA L40S", 46068, 890, 90, 0.64),
    "A100 PCIE": Card("NVIDIA A100-PCIE-40GB", 40960, 800, 16, 0.62),
    "A100 SXM4": Card("NVIDIA A100-SXM4-80GB", 81920, 800, 16, 0.96),
    "H100 PCIE": Card("NVIDIA H100 PCIe", 81559, 900, 41, 1.74),
    "H100 SXM": Card("NVIDIA H100 80GB HBM3", 81559, 900, 54, 1.90),
    "H200": Card("NVIDIA H200", 143771, 900, 54, 2.60),
    "B200": Card("NVIDIA B200", 183359, 1000, 60, 4.20),
}


class Host(Section):
    """What Vast calls a machine. Its copies have the ids that follow its own."""

    id: PositiveInt
    copies: PositiveInt = 1
    gpu_name: str = "RTX 4090"
    gpus: int = Field(default=8, ge=1, le=16)
    # Dollars an hour for one GPU. The defaults are the card's price, and half of the price.
    price: PositiveFloat | None = None
    min_bid: PositiveFloat | None = None
    verified: bool = True
    datacenter: bool = True
    reliability: float = Field(default=0.997, ge=0, le=1)
    cuda: float = 13.0
    geolocation: str = "Texas, US"
    inet_down: NonNegativeFloat = 4000
    inet_up: NonNegativeFloat = 3000
    # Dollars a GB, and for storage a GB-month.
    inet_down_cost: NonNegativeFloat = 0.002
    inet_up_cost: NonNegativeFloat = 0.003
    storage_cost: NonNegativeFloat = 0.15
    disk_gb: PositiveFloat = 2000
    direct_ports: NonNegativeInt = 99
    ends_in_seconds: float = 90 * DAY

    @model_validator(mode="after")
    def _card_is_known(self) -> Self:
        require_choice("GPU", self.gpu_name, list(CARDS))
        return self

    @property
    def card(self) -> Card:
        return CARDS[self.gpu_name]

    @property
    def gpu_price(self) -> float:
        return self.price or self.card.price

    @property
    def gpu_min_bid(self) -> float:
        return self.min_bid or self.gpu_price / 2


# By the last two digits of a host's id: its price against the card's, and how it differs from a sound host.
_SOUND: dict[int, tuple[float, dict[str, Any]]] = {
    1: (1.00, {}),
    2: (1.05, {"geolocation": "Sweden, SE", "storage_cost": 0.2}),
    3: (1.10, {"geolocation": "Quebec, CA", "inet_down_cost": 0, "inet_up_cost": 0}),
    4: (1.20, {"geolocation": ", TW", "datacenter": False, "gpus": 2}),
}
_FLAWED: dict[int, tuple[float, dict[str, Any]]] = {
    11: (0.60, {"verified": False, "datacenter": False}),
    12: (0.70, {"reliability": 0.82}),
    13: (0.75, {"cuda": 11.4}),
    14: (0.80, {"inet_down": 18, "inet_up": 6}),
    15: (0.85, {"ends_in_seconds": 1200}),
    16: (0.88, {"direct_ports": 0}),
    17: (0.90, {"disk_gb": 12}),
    18: (0.95, {"storage_cost": 6}),
    19: (0.99, {"inet_down_cost": 0.5, "inet_up_cost": 0.5}),
}


def usual_hosts() -> list[Host]:
    """Every card has sound hosts. Two cards also have cheaper ones, each with one flaw."""
    return [
        Host.model_construct(id=100 * number + digits, gpu_name=name, price=round(card.price * factor, 4), **differs)
        for number, (name, card) in enumerate(CARDS.items(), start=1)
        for digits, (factor, differs) in (_SOUND | _FLAWED if name in ("RTX 4090", "H100 SXM") else _SOUND).items()
    ]
