"""The machine types that Compute Engine sells, and where."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    accelerator: str
    name: str
    memory_mib: int
    metric: str
    zones: tuple[str, ...]
    refused_disks: tuple[str, ...]


@dataclass(frozen=True)
class Shape:
    card: Card
    gpus: int
    local_ssds: int = 0
    on_demand: bool = True


def _zones(**letters: str) -> tuple[str, ...]:
    return tuple(f"{region.replace('_', '-')}-{letter}" for region in letters for letter in letters[region])


_AI_ZONES = ("europe-west4-ai1a",)

L4 = Card(
    "nvidia-l4",
    "NVIDIA L4",
    23034,
    "NVIDIA_L4_GPUS",
    _zones(us_central1="abc", us_east1="bc", us_east4="ac", europe_west4="abc"),
    ("pd-standard", "hyperdisk-balanced"),
)
_A100_40 = Card(
    "nvidia-tesla-a100",
    "NVIDIA A100-SXM4-40GB",
    40960,
    "NVIDIA_A100_GPUS",
    _zones(us_central1="abcf", us_east1="b", us_west1="b", europe_west4="ab"),
    ("hyperdisk-balanced",),
)
_A100_80 = Card(
    "nvidia-a100-80gb",
    "NVIDIA A100-SXM4-80GB",
    81920,
    "NVIDIA_A100_80GB_GPUS",
    _zones(us_central1="ac", us_east4="c", us_east5="a", europe_west4="a", asia_southeast1="c"),
    ("hyperdisk-balanced",),
)
_H100 = Card(
    "nvidia-h100-80gb",
    "NVIDIA H100 80GB HBM3",
    81559,
    "NVIDIA_H100_GPUS",
    _zones(us_central1="abc", us_east4="abc", us_west1="ab", europe_west4="bc") + _AI_ZONES,
    ("pd-standard",),
)
_HYPERDISK_ONLY = ("pd-standard", "pd-balanced", "pd-ssd")
_H200 = Card(
    "nvidia-h200-141gb",
    "NVIDIA H200",
    143771,
    "NVIDIA_H200_GPUS",
    _zones(us_central1="b", europe_west4="a"),
    _HYPERDISK_ONLY,
)
_B200 = Card("nvidia-b200", "NVIDIA B200", 183359, "NVIDIA_B200_GPUS", _zones(us_central1="b"), _HYPERDISK_ONLY)
_RTX_PRO = Card(
    "nvidia-rtx-pro-6000",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition",
    97887,
    "NVIDIA_RTX_PRO_6000_GPUS",
    _zones(us_central1="bcf", europe_west4="a"),
    _HYPERDISK_ONLY,
)
_CARDS = (L4, _A100_40, _A100_80, _H100)
# A region lists no quota for these.
_NEWER_CARDS = (_H200, _B200, _RTX_PRO)
CARDS = (*_CARDS, *_NEWER_CARDS)
ZONES = sorted({"europe-west2-b", *(zone for card in CARDS for zone in card.zones)})
NO_CARD = Card("", "", 0, "CPUS", tuple(ZONES), ("hyperdisk-balanced",))

SHAPES = {
    **{f"g2-standard-{cpus}": Shape(L4, 1) for cpus in (4, 8, 12, 16, 32)},
    **{f"g2-standard-{12 * gpus}": Shape(L4, gpus) for gpus in (2, 4, 8)},
    **{f"a2-highgpu-{gpus}g": Shape(_A100_40, gpus) for gpus in (1, 2, 4, 8)},
    **{f"a2-ultragpu-{gpus}g": Shape(_A100_80, gpus, gpus) for gpus in (1, 2, 4, 8)},
    **{f"a3-highgpu-{gpus}g": Shape(_H100, gpus, 2 * gpus, on_demand=gpus == 8) for gpus in (1, 2, 4, 8)},
    "a3-ultragpu-8g": Shape(_H200, 8, 32, on_demand=False),
    "a4-highgpu-8g": Shape(_B200, 8, 32, on_demand=False),
    **{f"g4-standard-{48 * gpus}": Shape(_RTX_PRO, gpus) for gpus in (1, 2, 4, 8)},
    **{f"e2-standard-{cpus}": Shape(NO_CARD, 0) for cpus in (2, 4, 8, 16, 32)},
    **{f"e2-highmem-{cpus}": Shape(NO_CARD, 0) for cpus in (2, 4, 8, 16)},
    **{
        f"n2-{kind}-{cpus}": Shape(NO_CARD, 0)
        for kind in ("standard", "highmem")
        for cpus in (2, 4, 8, 16, 32, 48, 64, 80, 96, 128)
    },
}

GLOBAL_METRIC = "GPUS_ALL_REGIONS"
DISK_METRIC = "SSD_TOTAL_GB"
# On-demand H100s and L4s draw on this one. A refusal names it, but a region does not list it.
_FAMILY_METRIC = "GPUS_PER_GPU_FAMILY"


def metric_of(card: Card, *, preemptible: bool) -> str:
    if preemptible:
        return f"PREEMPTIBLE_{card.metric}"
    return _FAMILY_METRIC if card in (_H100, L4, *_NEWER_CARDS) else card.metric


_GPU_METRICS = [metric_of(card, preemptible=spot) for spot in (False, True) for card in _CARDS]
# A region still lists the L4's older quota, on which nothing draws.
QUOTA_METRICS = list(dict.fromkeys([GLOBAL_METRIC, DISK_METRIC, L4.metric, *_GPU_METRICS]))
REGIONAL_METRICS = [metric for metric in QUOTA_METRICS if metric not in (GLOBAL_METRIC, _FAMILY_METRIC)]

DEEP_LEARNING_PROJECT = "deeplearning-platform-release"
DEEP_LEARNING_FAMILIES = [
    f"{flavour}-cu129-ubuntu-{release}-nvidia-580"
    for flavour in ("common", "pytorch-2-9")
    for release in ("2204", "2404")
]


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]
