"""What both of RunPod's APIs do for us, and how their refusals are read."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol

import requests

from gpuladder.core.errors import CloudError, CredentialsError, GpuladderError, OutcomeUnknownError, TryElsewhereError
from gpuladder.core.gpus import card_named
from gpuladder.core.reaper_only import CEILING_OPTION
from gpuladder.core.records import Machine, Marker, Status, Stock, Volume, node_name
from gpuladder.lanes.runpod.types import RUNNING_DOLLARS_PER_GB_HOUR, GpuType

MARKER_PREFIX = "GPULADDER_"
# On the members of a cluster, which RunPod names itself and gives no stop time.
NAME_VARIABLE, CEILING_VARIABLE = "GPULADDER_GROUP_NAME", "GPULADDER_GROUP_CEILING"
STOPPED_DOLLARS_PER_GB_HOUR = 0.20 / 730


def as_stock(word: str | None) -> Stock:
    """Both APIs say nothing where there is none."""
    levels: dict[str, Stock] = {"high": "high", "medium": "medium", "none": "none"}
    return levels.get((word or "none").lower(), "low")


@dataclass(frozen=True)
class PodSpec:
    name: str
    gpu_id: str
    gpu_count: int
    cloud: str
    image: str
    min_cuda: str
    start_command: str
    env: dict[str, str]
    container_disk_gb: int
    volume_gb: int
    volume_path: str
    # In place of a volume of the pod's own.
    network_volume: Volume | None = None
    # Set for a pod with no GPU, which gets exactly `cpus`. A GPU pod gets at least these.
    cpu_id: str | None = None
    cpus: int | None = None
    memory_gb: float | None = None
    # When RunPod itself is to stop it. Only a create over REST can carry this.
    stop_at: int | None = None
    # Of the account's login to a private image's registry.
    registry_id: str | None = None

    @property
    def args(self) -> str:
        """As JSON, since plain text would replace only the image's CMD, and be handed to its ENTRYPOINT."""
        return json.dumps({"entrypoint": ["bash", "-c"], "cmd": [self.start_command]})


class Listing(NamedTuple):
    pods: list[Machine]
    # False where the account may have clusters whose members this API does not show as such.
    is_whole: bool = True


class Transport(Protocol):
    def account(self) -> str | None:
        """The user's id, where the API tells it."""

    def balance(self) -> float: ...

    def gpu_types(self, count: int, min_cuda: str) -> list[GpuType]:
        """With the stock of pods that have so many, on hosts that run that CUDA."""

    def pods(self) -> Listing: ...

    def pod(self, pod_id: str) -> Machine | None:
        """None also for a pod that the key may not see."""

    def create(self, spec: PodSpec) -> Machine: ...

    def stop(self, pod_id: str) -> None: ...

    def resume(self, pod_id: str, gpu_count: int) -> None: ...

    def resume_without_gpus(self, pod_id: str) -> bool:
        """False where the API cannot ask for that."""

    def set_variable(self, pod_id: str, name: str, value: str) -> None:
        """Resets the container, so it is for a stopped pod."""

    def terminate(self, pod_id: str) -> None: ...


class RetiredError(CloudError):
    """GraphQL has been retired, or no longer has a field that we ask for. It acted on nothing in the request."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"{reason}. Set `runpodApi` to auto or rest.")
        self.reason = reason


class UnknownRefusalError(CloudError):
    """RunPod refused the request with a message that we do not recognise."""


class NoSuchPodError(CloudError):
    """The pod is gone, or hidden from this key. Only a listing of pods can tell which."""


@dataclass(frozen=True)
class Access:
    base_url: str
    team: str
    key: str

    def __repr__(self) -> str:
        return f"Access({self.base_url})"

    @property
    def headers(self) -> dict[str, str]:
        return {"X-Team-Id": self.team} if self.team else {}


_NO_CAPACITY = (
    "no longer any instances available",
    "does not have the resources",
    "no instances currently available",
    "could not find any pods",
    "not enough free gpus",
)
_NO_SUCH_POD = ("pod not found", "does not exist")
FIX_KEY = "Export a RUNPOD_API_KEY that may read and write pods, and read the catalog."


def refusal_in(message: str, access: Access, code: str = "") -> GpuladderError:
    """The error for a refusal. It goes by the message, since some codes are undocumented and two cases share one."""
    text = message.replace(access.key, "[key]")[:400]
    lower = text.lower()
    if code == "SUPPLY_CONSTRAINT" or any(part in lower for part in _NO_CAPACITY):
        return TryElsewhereError("no-capacity", text)
    if "spending limit" in lower:
        return TryElsewhereError("spend-limit", text)
    if code == "INSUFFICIENT_BALANCE" or "balance is too low" in lower:
        return CloudError(f"RunPod: {text}")
    if code == "POD_NOT_FOUND" or any(part in lower for part in _NO_SUCH_POD):
        return NoSuchPodError(f"RunPod: {text}")
    if "unauthorized" in lower:
        return CredentialsError(f"RunPod answered {text!r}. {FIX_KEY}")
    if code == "INTERNAL_SERVER_ERROR" or "something went wrong" in lower:
        return OutcomeUnknownError(f"RunPod: {text}")
    return UnknownRefusalError(f"RunPod refused the request: {text}")


def check_status(reply: requests.Response) -> None:
    """The answers that mean the same on both APIs, whatever their body."""
    if reply.status_code == 401:
        raise CredentialsError(f"RunPod does not accept the API key (HTTP 401). {FIX_KEY}")
    if reply.status_code == 402:
        raise CloudError("RunPod: the account's balance is too low (HTTP 402). Add funds.")
    if reply.status_code == 403 and "error code: 1010" in reply.text:
        raise CloudError("Cloudflare, in front of RunPod, blocked us (403, error 1010). The key is not the cause.")
    if reply.status_code >= 500:
        raise OutcomeUnknownError(f"RunPod answered HTTP {reply.status_code}")


def as_machine(
    *,
    pod_id: str,
    name: str,
    status: Status,
    gpu_id: str | None,
    gpu_count: int,
    cost: float,
    volume_gb: float,
    env: dict[str, str],
    started: datetime | None,
    ssh: tuple[str, int] | None,
    container_disk_gb: float = 0,
    network_volume: str | None = None,
) -> Machine:
    """Of a pod's env only our marker is kept: the rest is its owner's secrets."""
    return Machine(
        id=pod_id,
        name=name,
        status=status,
        gpu_type=card_named(gpu_id).name if gpu_id else "",
        gpu_count=gpu_count,
        cost_per_hour=cost,
        disk_cost_per_hour=volume_gb * STOPPED_DOLLARS_PER_GB_HOUR,
        running_disk_cost_per_hour=(volume_gb + container_disk_gb) * RUNNING_DOLLARS_PER_GB_HOUR,
        volume=network_volume,
        stop_erases=not (gpu_count or volume_gb or network_volume),
        marker=Marker.read({key.lower(): value for key, value in env.items()}, MARKER_PREFIX.lower()),
        host=ssh[0] if ssh else None,
        port=ssh[1] if ssh else None,
        started=int(started.timestamp()) if started else 0,
    )


def as_member(pod: Machine, env: dict[str, str], cluster_id: str, rank: int | None, address: str | None) -> Machine:
    name = env.get(NAME_VARIABLE, pod.name)
    member = {
        "name": node_name(name, rank) if rank is not None and NAME_VARIABLE in env else name,
        "rank": rank,
        "private_ip": address and address.partition("/")[0],
        "interconnect": "the cluster's own network",
        "stop_erases": True,
        "options": {"cluster": cluster_id, CEILING_OPTION: env.get(CEILING_VARIABLE, "")},
    }
    return pod.model_copy(update=member)


def cluster_of(pod: Machine) -> str | None:
    return (pod.options or {}).get("cluster")
