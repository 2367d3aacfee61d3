"""The machine types in which GCP sells each card, their built-in prices, and the quota that they draw on."""

from dataclasses import dataclass

from gpuladder.core.gpus import A100, A100_40, B200, H100, H200, L4, NO_GPU, RTX_PRO_6000, Card


@dataclass(frozen=True)
class Shape:
    """One machine type."""

    machine_type: str
    card: Card
    count: int
    # Dollars an hour in us-central1, autumn 2026; None where GCP does not sell it on demand.
    on_demand: float | None
    spot: float
    cpus: int = 0
    memory_gb: float = 0
    # Bundled with the type, and billed with it.
    ssd_gb: int = 0

    @property
    def local_ssd(self) -> bool:
        return self.ssd_gb > 0

    @property
    def family(self) -> str:
        """As the billing catalog names it."""
        return "a3ultra" if self.card == H200 else self.machine_type.partition("-")[0]

    @property
    def disk_type(self) -> str:
        """No one type suits every family."""
        return "hyperdisk-balanced" if self.card in _NEWER_CARDS else "pd-balanced"

    @property
    def needs_gvnic(self) -> bool:
        return self.card in (H100, *_NEWER_CARDS)

    def price(self, model: str) -> float:
        """Flex-start's price is unconfirmed, so the highest known one stands in for it."""
        return self.spot if model == "SPOT" else self.on_demand or round(_HIGHEST_PER_GPU[self.card] * self.count, 2)


_NEWER_CARDS = (H200, B200, RTX_PRO_6000)
_HIGHEST_PER_GPU = {H100: 88.49 / 8, H200: 84.81 / 8, B200: 90.22 / 8}
# Those that an intent or `gpuType` can have. Prices of the larger shapes are scaled from the published ones.
SHAPES = {
    shape.machine_type: shape
    for shape in (
        Shape("g2-standard-4", L4, 1, 0.71, 0.42, 4, 16),
        *(Shape(f"g2-standard-{n}", L4, 1, 0.56 + 0.0365 * n, 0.34 + 0.022 * n, n, 4 * n) for n in (8, 12, 16, 32)),
        *(Shape(f"g2-standard-{12 * n}", L4, n, 1.0 * n, 0.6 * n, 12 * n, 48 * n) for n in (2, 4, 8)),
        *(Shape(f"a2-highgpu-{n}g", A100_40, n, 3.67 * n, 2.2 * n, 12 * n, 85 * n) for n in (1, 2, 4, 8)),
        *(Shape(f"a2-ultragpu-{n}g", A100, n, 5.07 * n, 3.04 * n, 12 * n, 170 * n, 375 * n) for n in (1, 2, 4, 8)),
        *(Shape(f"a3-highgpu-{n}g", H100, n, None, 6.6 * n, 26 * n, 234 * n, 750 * n) for n in (1, 2, 4)),
        Shape("a3-highgpu-8g", H100, 8, 88.49, 52.96, 208, 1872, 6000),
    )
}
# Those that `gpu` chooses from. Spot is taken as 60% of the highest price.
ALL_SHAPES = SHAPES | {
    shape.machine_type: shape
    for shape in (
        Shape("a3-ultragpu-8g", H200, 8, None, 50.89, 224, 2952, 12000),
        Shape("a4-highgpu-8g", B200, 8, None, 54.13, 224, 3968, 12000),
        *(Shape(f"g4-standard-{48 * n}", RTX_PRO_6000, n, 4.5 * n, 2.7 * n, 48 * n, 180 * n) for n in (1, 2, 4, 8)),
        *(Shape(f"e2-standard-{n}", NO_GPU, 0, 0.0335 * n, 0.0201 * n, n, 4 * n) for n in (2, 4, 8, 16, 32)),
        *(Shape(f"e2-highmem-{n}", NO_GPU, 0, 0.0452 * n, 0.0271 * n, n, 8 * n) for n in (2, 4, 8, 16)),
        *(Shape(f"n2-standard-{n}", NO_GPU, 0, 0.0486 * n, 0.0291 * n, n, 4 * n) for n in (48, 64, 80, 96, 128)),
        *(Shape(f"n2-highmem-{n}", NO_GPU, 0, 0.0655 * n, 0.0393 * n, n, 8 * n) for n in (32, 48, 64, 80, 96)),
    )
}
DEFAULT_REGION = "us-central1"
# Where each card is sold in the default region, should the list of accelerators not say.
DEFAULT_ZONES = {
    card: tuple(f"{DEFAULT_REGION}-{letter}" for letter in letters)
    for card, letters in (
        *((L4, "abc"), (A100_40, "abcf"), (A100, "ac"), (H100, "abc")),
        *((H200, "b"), (B200, "b"), (RTX_PRO_6000, "bcf"), (NO_GPU, "abcf")),
    )
}
ACCELERATORS = {
    L4: "nvidia-l4",
    A100_40: "nvidia-tesla-a100",
    A100: "nvidia-a100-80gb",
    H100: "nvidia-h100-80gb",
    H200: "nvidia-h200-141gb",
    B200: "nvidia-b200",
    RTX_PRO_6000: "nvidia-rtx-pro-6000",
}
# The same for either type of boot disk.
DISK_DOLLARS_PER_GB_HOUR = 0.10 / 730


def shape_for(card: Card, count: int) -> Shape | None:
    return next((shape for shape in SHAPES.values() if (shape.card, shape.count) == (card, count)), None)


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


FAMILY_METRIC = "GPUS_PER_GPU_FAMILY"
# A balanced boot disk counts against this one.
DISK_METRIC = "SSD_TOTAL_GB"


def quota_metric(card: Card, model: str) -> str:
    """The regional quota that a VM draws on. Spot and flex-start draw on the preemptible one, if there is any."""
    if card == NO_GPU:
        return "CPUS" if model == "STANDARD" else "PREEMPTIBLE_CPUS"
    if card in (H100, L4, *_NEWER_CARDS) and model == "STANDARD":
        # This one is named in errors, but is missing from a region's list of quotas.
        return FAMILY_METRIC
    name = {A100_40: "A100", A100: "A100_80GB", H100: "H100"}.get(card, card.rung.upper())
    return f"{'' if model == 'STANDARD' else 'PREEMPTIBLE_'}NVIDIA_{name}_GPUS"
