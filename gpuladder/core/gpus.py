"""The cards that we know, and the shapes in which GCP sells them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    name: str
    memory_gb: float | None = None
    runpod_id: str | None = None
    # The card's part of a GCP rung's name.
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
    name.lower().replace("_", "-"): card for card in CARDS for name in (card.name, card.runpod_id, card.rung) if name
}


def card_named(name: str) -> Card:
    """Any other name is taken for a RunPod GPU id, which the lane checks against RunPod's catalog."""
    return _BY_NAME.get(name.strip().lower().replace("_", "-"), Card(name.strip(), None, name.strip()))


def holds(memory_gb: float | None, needed_gb: float | None) -> bool:
    if memory_gb is None or needed_gb is None:
        return True
    # The driver and the CUDA context leave 38 GB of an A100-40.
    return needed_gb <= (38 if memory_gb == A100_40.memory_gb else memory_gb)


@dataclass(frozen=True)
class Shape:
    machine_type: str
    card: Card
    count: int
    # Dollars an hour in us-central1, autumn 2026; None where GCP does not sell it on demand.
    on_demand: float | None
    spot: float

    @property
    def local_ssd(self) -> bool:
        return self.card in (A100, H100)

    def price(self, model: str) -> float:
        """Flex-start's price is unconfirmed, so the highest known one stands in for it."""
        return self.spot if model == "SPOT" else self.on_demand or round(_H100_ON_DEMAND * self.count, 2)


_H100_ON_DEMAND = 88.49 / 8

# Prices of the larger shapes are scaled from the published ones.
SHAPES = {
    shape.machine_type: shape
    for shape in (
        Shape("g2-standard-4", L4, 1, 0.71, 0.42),
        *(Shape(f"g2-standard-{n}", L4, 1, 0.56 + 0.0365 * n, 0.34 + 0.022 * n) for n in (8, 12, 16, 32)),
        *(Shape(f"g2-standard-{12 * n}", L4, n, 1.0 * n, 0.6 * n) for n in (2, 4, 8)),
        *(Shape(f"a2-highgpu-{n}g", A100_40, n, 3.67 * n, 2.2 * n) for n in (1, 2, 4, 8)),
        *(Shape(f"a2-ultragpu-{n}g", A100, n, 5.07 * n, 3.04 * n) for n in (1, 2, 4, 8)),
        *(Shape(f"a3-highgpu-{n}g", H100, n, None, 6.6 * n) for n in (1, 2, 4)),
        Shape("a3-highgpu-8g", H100, 8, 88.49, 52.96),
    )
}

# Where each card is sold in the default region. Zones that a user names are tried as given.
DEFAULT_ZONES = {
    card: tuple(f"us-central1-{letter}" for letter in letters)
    for card, letters in {L4: "abc", A100_40: "abcf", A100: "ac", H100: "abc"}.items()
}


def shape_for(card: Card, count: int) -> Shape | None:
    return next((shape for shape in SHAPES.values() if (shape.card, shape.count) == (card, count)), None)


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


FAMILY_METRIC = "GPUS_PER_GPU_FAMILY"
# A balanced boot disk counts against this one.
DISK_METRIC = "SSD_TOTAL_GB"


def quota_metric(card: Card, model: str) -> str:
    """The regional quota that a VM draws on. Spot and flex-start draw on the preemptible one, if there is any."""
    if card in (H100, L4) and model == "STANDARD":
        # This one is named in errors, but is missing from a region's list of quotas.
        return FAMILY_METRIC
    name = {L4: "L4", A100_40: "A100", A100: "A100_80GB", H100: "H100"}[card]
    return f"{'' if model == 'STANDARD' else 'PREEMPTIBLE_'}NVIDIA_{name}_GPUS"
