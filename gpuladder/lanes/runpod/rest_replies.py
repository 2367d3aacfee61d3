"""The replies of RunPod's REST API, as far as we read them."""

from datetime import datetime

from gpuladder.core.costs import Bill
from gpuladder.core.records import Machine, Record, Status, Stock
from gpuladder.lanes.runpod.api import as_machine, as_member, as_stock
from gpuladder.lanes.runpod.types import GpuType

_STATUS: dict[str, Status] = {"RUNNING": "running", "EXITED": "stopped", "ERROR": "failed"}


class _Gpu(Record):
    id: str
    count: int = 1


class _Endpoint(Record):
    host: str
    port: int


class _Ssh(Record):
    direct: _Endpoint | None = None


class _Volume(Record):
    size: float


class _NetworkMount(Record):
    volume_id: str


class _Mounts(Record):
    persistent: _Volume | None = None
    network: list[_NetworkMount] | None = None


class _Membership(Record):
    id: str
    rank: int | None = None
    ip: str | None = None


class Pod(Record):
    id: str
    name: str
    status: str
    cost: float
    disk: float = 0
    gpu: _Gpu | None = None
    env: dict[str, str] | None = None
    ssh: _Ssh | None = None
    mounts: _Mounts | None = None
    created_at: datetime | None = None
    started_at: datetime | None = None
    cluster: _Membership | None = None

    def as_machine(self) -> Machine:
        direct = self.ssh.direct if self.ssh else None
        pod = as_machine(
            pod_id=self.id,
            name=self.name,
            status=_STATUS.get(self.status, "starting"),
            gpu_id=self.gpu.id if self.gpu else None,
            gpu_count=self.gpu.count if self.gpu else 0,
            cost=self.cost,
            volume_gb=self.mounts.persistent.size if self.mounts and self.mounts.persistent else 0,
            env=self.env or {},
            started=self.started_at or self.created_at,
            ssh=(direct.host, direct.port) if direct else None,
            container_disk_gb=self.disk,
            network_volume=self.mounts.network[0].volume_id if self.mounts and self.mounts.network else None,
        )
        return as_member(pod, self.env or {}, it.id, it.rank, it.ip) if (it := self.cluster) else pod


class Variables(Record):
    env: dict[str, str]


class StopTime(Record):
    stop_at: datetime | None = None


class _Pagination(Record):
    has_next_page: bool = False
    next_cursor: str | None = None


class Page(Record):
    pagination: _Pagination | None = None


class Pods(Page):
    pods: list[Pod]


class Account(Record):
    id: str


class Balance(Record):
    balance_amount: float
    billing_mode: str


class _PlaceStock(Record):
    id: str
    availability: str = ""


class Stocked(Record):
    availability: str = ""
    data_centers: list[_PlaceStock] = []

    @property
    def by_data_center(self) -> dict[str, Stock]:
        return {place.id: as_stock(place.availability) for place in self.data_centers}


class _GpuType(Stocked):
    id: str
    memory: float
    secure: bool
    community: bool
    price: dict[str, float | None]
    max_count: dict[str, int] = {}

    def as_gpu_type(self) -> GpuType:
        offered = {"secure": self.secure, "community": self.community}
        prices = {cloud.upper(): price for cloud in offered if offered[cloud] and (price := self.price.get(cloud))}
        return GpuType(self.id, self.memory, prices, {cloud.upper(): n for cloud, n in self.max_count.items() if n})


class GpuCatalog(Record):
    gpus: list[_GpuType]


class _Range(Record):
    min: int
    max: int


class _CpuPrice(Record):
    secure_per_vcpu: float


class _CpuType(Stocked):
    id: str
    vcpu: _Range
    ram_gb_per_vcpu: float
    price: _CpuPrice


class CpuCatalog(Record):
    cpus: list[_CpuType]


class Charge(Record):
    start_time: datetime
    end_time: datetime
    total_amount: float
    disk_amount: float

    def as_bill(self, pod_id: str, share: float = 1) -> Bill:
        start, end = self.start_time.timestamp(), self.end_time.timestamp()
        return Bill(pod_id, start, end, self.total_amount * share, self.disk_amount * share)


class _Bill(Charge):
    pod_id: str


class Bills(Record):
    records: list[_Bill]


class Problem(Record):
    detail: str = ""
    errors: list[str] = []
