"""The machine types in which GCP sells each card, their prices, and the quota that they draw on."""

from dataclasses import dataclass

from gpuladder.core.gpus import A100, A100_40, H100, L4, Card


@dataclass(frozen=True)
class Shape:
    """One machine type."""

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
