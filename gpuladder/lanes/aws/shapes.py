"""The instance types that we rent, and the quotas that they count against.

The prices are approximate on-demand ones of us-east-1, for when the Price List cannot be read. No live list has been
compared with them."""

from dataclasses import dataclass

from gpuladder.core.gpus import A100, A100_40, B200, H100, H200, L4, L40S, NO_GPU, RTX_PRO_6000, Card, Gpus, known_card


@dataclass(frozen=True)
class Quota:
    """A limit on running vCPUs in one region."""

    code: str
    name: str

    def __str__(self) -> str:
        return f'the quota "{self.name}" ({self.code})'


# By the first letter of an instance type, on demand and spot.
_QUOTAS = {
    "g": (
        Quota("L-DB2E81BA", "Running On-Demand G and VT instances"),
        Quota("L-3819A6DF", "All G and VT Spot Instance Requests"),
    ),
    "p": (Quota("L-417A185B", "Running On-Demand P instances"), Quota("L-7212CCBC", "All P Spot Instance Requests")),
}
_STANDARD_QUOTAS = (
    Quota("L-1216C47A", "Running On-Demand Standard instances"),
    Quota("L-34B43A08", "All Standard Spot Instance Requests"),
)


@dataclass(frozen=True)
class Shape:
    instance_type: str
    gpus: Gpus
    cpus: int
    memory_gb: int
    built_in_price: float

    def quota(self, spot: bool) -> Quota:
        return _QUOTAS.get(self.instance_type[0], _STANDARD_QUOTAS)[spot]


def _family(family: str, card: Card, gb_per_cpu: int, *sizes: tuple[int, int, float]) -> list[Shape]:
    """Each size is its vCPUs, its GPUs and its price."""
    return [
        Shape(f"{family}.{_size_name(cpus)}", Gpus(card, count), cpus, cpus * gb_per_cpu, price)
        for cpus, count, price in sizes
    ]


def _cpu_family(family: str, gb_per_cpu: int, price_per_cpu: float) -> list[Shape]:
    sizes = ((cpus, 0, round(cpus * price_per_cpu, 4)) for cpus in (2, 4, 8, 16, 32, 48, 64, 96, 128))
    return _family(family, NO_GPU, gb_per_cpu, *sizes)


def _size_name(cpus: int) -> str:
    return {2: "large", 4: "xlarge"}.get(cpus, f"{cpus // 4}xlarge")


_T4, _A10G = known_card("T4"), known_card("A10G")
SHAPES = {
    shape.instance_type: shape
    for shape in (
        *_family("g4dn", _T4, 4, (4, 1, 0.526), (8, 1, 0.752), (16, 1, 1.204), (32, 1, 2.176), (64, 1, 4.352)),
        *_family("g4dn", _T4, 4, (48, 4, 3.912)),
        *_family("g5", _A10G, 4, (4, 1, 1.006), (8, 1, 1.212), (16, 1, 1.624), (32, 1, 2.448), (64, 1, 4.096)),
        *_family("g5", _A10G, 4, (48, 4, 5.672), (96, 4, 8.144), (192, 8, 16.288)),
        *_family("g6", L4, 4, (4, 1, 0.8048), (8, 1, 0.9776), (16, 1, 1.3232), (32, 1, 2.0144), (64, 1, 3.3968)),
        *_family("g6", L4, 4, (48, 4, 4.6016), (96, 4, 6.6752), (192, 8, 13.3504)),
        *_family("g6e", L40S, 8, (4, 1, 1.861), (8, 1, 2.2421), (16, 1, 3.0042), (32, 1, 4.5286), (64, 1, 7.5772)),
        *_family("g6e", L40S, 8, (48, 4, 10.4926), (96, 4, 15.0656), (192, 8, 30.1312)),
        *_family("g7e", RTX_PRO_6000, 8, (8, 1, 3.3631), (16, 1, 3.9982), (32, 1, 5.2682)),
        Shape("g7e.12xlarge", Gpus(RTX_PRO_6000, 2), 48, 512, 8.2861),
        Shape("g7e.24xlarge", Gpus(RTX_PRO_6000, 4), 96, 1024, 16.5722),
        Shape("g7e.48xlarge", Gpus(RTX_PRO_6000, 8), 192, 2048, 33.1443),
        Shape("p4d.24xlarge", Gpus(A100_40, 8), 96, 1152, 21.9576),
        Shape("p4de.24xlarge", Gpus(A100, 8), 96, 1152, 27.4471),
        Shape("p5.4xlarge", Gpus(H100, 1), 16, 256, 6.88),
        Shape("p5.48xlarge", Gpus(H100, 8), 192, 2048, 55.04),
        Shape("p5en.48xlarge", Gpus(H200, 8), 192, 2048, 63.296),
        Shape("p6-b200.48xlarge", Gpus(B200, 8), 192, 2048, 113.9328),
        *_cpu_family("c6i", 2, 0.0425),
        *_cpu_family("m6i", 4, 0.048),
        *_cpu_family("r6i", 8, 0.063),
    )
}


def shapes_with(*, gpus: bool) -> list[Shape]:
    return [shape for shape in SHAPES.values() if bool(shape.gpus.count) == gpus]
