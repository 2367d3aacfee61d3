"""The bodies of REST v2, in both directions."""

import time
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from sandbox.runpod.catalog import MAX_GPUS, CpuType, GpuType
from sandbox.runpod.cluster import Cluster
from sandbox.runpod.pod import Membership, Pod, PortMapping
from sandbox.site import parse_rfc3339, rfc3339

Json = dict[str, Any]
CudaVersion = Annotated[str, Field(pattern=r"^\d+\.\d+$")]

_ACTIONS = {
    "PROVISIONING": ["stop", "terminate"],
    "STARTING": ["stop", "terminate"],
    "RUNNING": ["stop", "restart", "terminate"],
    "EXITED": ["start", "terminate"],
    "ERROR": ["start", "terminate"],
    "TERMINATED": [],
}
_STATUS = {"CREATED": "PROVISIONING", "RESTARTING": "STARTING", "PAUSED": "EXITED", "DEAD": "ERROR"}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _optional_is_not_nullable(cls, given: Any) -> Any:
        for key, value in given.items() if isinstance(given, dict) else ():
            if value is None and key != "registry":
                raise ValueError(f"{key} must not be null")
        return given


class PersistentMount(Body):
    size: int = Field(ge=10)
    path: str


class NetworkMount(Body):
    volume_id: str
    path: str


class Mounts(Body):
    persistent: PersistentMount | None = None
    network: list[NetworkMount] = Field(default=[], max_length=1)


class Gpu(Body):
    id: str
    count: int = Field(default=1, ge=1)
    allowed_cuda_versions: list[CudaVersion] = []
    min_cuda_version: CudaVersion | None = None
    min_ram_per_gpu: int | None = Field(default=None, ge=1)
    min_vcpu_count_per_gpu: int | None = Field(default=None, ge=1)


class Cpu(Body):
    id: str = Field(min_length=1)
    vcpu_count: int = Field(ge=2)


class CreateRegistry(Body):
    name: str = Field(min_length=1)
    username: str = Field(min_length=1)
    password: str = Field(min_length=1)


class CreateVolume(Body):
    name: str = Field(min_length=1)
    size: int = Field(ge=10, le=4096)
    data_center: str = Field(min_length=1)
    type: Literal["STANDARD", "HIGH_PERFORMANCE"] = "STANDARD"


class Container(Body):
    args: str | None = None
    disk: int | None = Field(default=None, ge=1)
    env: dict[str, str] | None = None
    image: str | None = None
    ports: list[str] | None = None
    registry: str | None = None
    mounts: Mounts = Mounts()
    global_networking: bool = False
    template_id: str | None = Field(default=None, min_length=1)
    stop_at: Annotated[float, BeforeValidator(lambda text: parse_rfc3339(str(text)))] | None = None


class CreatePod(Container):
    name: str = Field(min_length=1)
    cloud: Literal["SECURE", "COMMUNITY"] = "SECURE"
    gpu: Gpu | None = None
    cpu: Cpu | None = None
    data_center_ids: list[str] = []
    start_jupyter: bool = False
    start_ssh: bool = False

    @model_validator(mode="after")
    def _has_an_image(self) -> Self:
        if self.image is None and self.template_id is None:
            raise ValueError("image is required unless templateId is set")
        return self


class ClusterCompute(Body):
    gpu_type_id: str = Field(min_length=1)
    gpu_count_per_pod: int = Field(ge=1)
    pod_count: int = Field(ge=2, le=250)


class CreateCluster(Container):
    name: str = Field(min_length=1)
    type: Literal["APPLICATION", "TRAINING", "SLURM", "RAY"]
    compute: ClusterCompute
    data_center_ids: list[str] = []
    start_jupyter: bool = False
    start_ssh: bool = False

    @model_validator(mode="after")
    def _has_no_field_of_a_single_pod(self) -> Self:
        if extra := self.model_fields_set & {"registry", "global_networking", "template_id", "stop_at"}:
            raise ValueError(f"unexpected property {to_camel(min(extra))}")
        return self


class UpdatePod(Container):
    name: str | None = Field(default=None, min_length=1)
    locked: bool | None = None


class PodAction(Body):
    action: Literal["start", "stop", "restart", "terminate"]


def status_of(pod: Pod) -> str:
    if pod.status == "RUNNING" and not (pod.booted or pod.bad_host):
        return "STARTING"
    return _STATUS.get(pod.status, pod.status)


def actions_of(pod: Pod) -> list[str]:
    return _ACTIONS[status_of(pod)]


def pod_json(pod: Pod, *, status: str | None = None) -> Json:
    """A mutation's reply gives `status`; a read leaves it out, and may meet the stale port."""
    ports = None if status else pod.read_ports()
    status = status or ("RUNNING" if ports else status_of(pod))
    ssh = next((port for port in ports or [] if port.private == 22 and port.type == "tcp"), None)
    settings = pod.settings
    volume = {"size": settings.volume_gb, "path": settings.mount_path}
    mounts: Json = {"persistent": volume} if settings.volume_gb else {}
    if pod.network_volume:
        mounts = {"network": [{"volumeId": pod.network_volume.id, "path": settings.mount_path}]}
    return {
        "id": pod.id,
        "name": pod.name,
        "status": status,
        "actions": _ACTIONS[status],
        "image": settings.image,
        "args": settings.args,
        "disk": max(settings.disk_gb, 1),
        "mounts": mounts,
        "ports": settings.ports,
        "env": settings.env,
        "registry": settings.registry,
        **({"gpu": {"id": pod.gpu_type, "count": pod.gpu_count}} if pod.gpu_count else {}),
        **({"cpu": {"id": pod.cpu.id, "vcpuCount": pod.vcpus, "memory": pod.memory_gb}} if pod.cpu else {}),
        "cloud": pod.cloud,
        "dataCenterId": pod.data_center,
        "cudaVersion": pod.cuda_version,
        "ssh": {
            # A reserved name, so that a client which falls back to the proxy reaches nobody.
            "proxy": _endpoint(f"{pod.id}-64410000", "ssh.runpod.invalid", 22),
            "direct": _endpoint("root", ssh.ip, ssh.public) if ssh else None,
        },
        "template": None,
        "cost": 0.0 if status in ("EXITED", "TERMINATED") else pod.cost_per_hour,
        "locked": pod.locked,
        "globalNetworking": {"enabled": False},
        "runtime": _runtime(pod, ports) if ports else None,
        "createdAt": rfc3339(pod.created_at),
        "startedAt": rfc3339(pod.started_at),
        **({"stopAt": rfc3339(pod.stop_at)} if pod.stop_at else {}),
        **({"cluster": _membership(pod.membership), "actions": []} if pod.membership else {}),
    }


def _membership(member: Membership) -> Json:
    if time.time() < member.rank_shown_at:
        return {"id": member.cluster_id, "rank": None}
    return {"id": member.cluster_id, "rank": member.rank, "ip": member.addresses[member.rank]}


def cluster_json(cluster: Cluster, pods: list[Pod]) -> Json:
    return {
        "id": cluster.id,
        "name": cluster.name,
        "type": cluster.type,
        "compute": cluster.compute,
        "pods": {"total": len(pods), "byStatus": dict(Counter(map(status_of, pods)))},
        "createdAt": rfc3339(cluster.created_at),
        **({"dataCenterId": pods[0].data_center} if pods else {}),
    }


def _endpoint(user: str, host: str, port: int) -> Json:
    return {"host": host, "port": port, "username": user, "command": f"ssh {user}@{host} -p {port}"}


def _runtime(pod: Pod, ports: list[PortMapping]) -> Json:
    return {
        "uptime": pod.uptime,
        "gpus": [{"util": pod.site.scenario.machines.gpu_utilization, "memoryUtil": 0}] * pod.gpu_count,
        "cpu": {"util": 0},
        "memory": {"util": 0},
        "ports": [vars(port) for port in ports],
    }


def gpu_type_json(gpu: GpuType) -> Json:
    return {
        "id": gpu.id,
        "name": gpu.display_name,
        "pool": None,
        "manufacturer": "NVIDIA",
        "memory": gpu.memory_gb,
        "secure": True,
        "community": True,
        "price": {"secure": gpu.secure_price, "community": gpu.community_price},
        "maxCount": {"secure": MAX_GPUS, "community": MAX_GPUS},
    }


def cpu_type_json(cpu: CpuType) -> Json:
    return {
        "id": cpu.id,
        "name": cpu.name,
        "group": cpu.id[:4].upper(),
        "vcpu": {"min": cpu.least_vcpus, "max": cpu.most_vcpus},
        "ramGbPerVcpu": cpu.ram_gb_per_vcpu,
        "price": {"securePerVcpu": cpu.price, "serverlessPerVcpu": cpu.price},
    }


def availability_json(places: list[str]) -> Json:
    listed = [{"id": place, "name": place, "availability": "HIGH"} for place in places]
    return {"availability": "HIGH", "dataCenters": listed} if places else {"availability": "NONE"}
