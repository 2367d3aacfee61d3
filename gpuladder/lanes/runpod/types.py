"""What RunPod rents, and at what price for its disks. It imports no API client, since every command loads it."""

from dataclasses import dataclass, field

from gpuladder.core.records import Stock

CLOUDS = ("SECURE", "COMMUNITY")
# For the container's disk and the pod's own volume alike.
RUNNING_DOLLARS_PER_GB_HOUR = 0.10 / 730


@dataclass(frozen=True)
class GpuType:
    id: str
    memory_gb: float | None
    # Dollars per GPU-hour, by cloud. A cloud that does not offer the card is left out.
    prices: dict[str, float]
    # By cloud: the most GPUs that one host has, and the stock of the count that was asked about.
    most: dict[str, int] = field(default_factory=dict)
    stock: dict[str, Stock] = field(default_factory=dict)
    # Secure Cloud's stock by data centre, which only REST tells.
    data_centers: dict[str, Stock] = field(default_factory=dict)


@dataclass(frozen=True)
class CpuType:
    id: str
    least_cpus: int
    most_cpus: int
    memory_gb_per_cpu: float
    price_per_cpu: float
    stock: Stock | None = None
    data_centers: dict[str, Stock] = field(default_factory=dict)
