"""RunPod's GraphQL API. Every value travels as a variable; no query is ever built from text."""

import math
import re
from datetime import datetime
from typing import Any

from gpuladder.core.errors import CloudError, CredentialsError, OutcomeUnknownError, TryElsewhereError
from gpuladder.core.records import Machine, Record, Status
from gpuladder.lanes.runpod.api import (
    FIX_KEY,
    Access,
    Listing,
    NoSuchPodError,
    PodSpec,
    RetiredError,
    as_machine,
    as_stock,
    check_status,
    refusal_in,
)
from gpuladder.lanes.runpod.types import GpuType
from gpuladder.local.http import Http, M

_POD = """fragment pod on Pod {
  id name desiredStatus costPerHr gpuCount volumeInGb containerDiskInGb networkVolumeId env createdAt lastStartedAt
  machine { gpuTypeId }
  runtime { ports { ip isIpPublic privatePort publicPort type } }
}"""
ACCOUNT = "query { myself { id } }"
BALANCE = "query { myself { clientBalance } }"
STOCK = """query($secure: GpuLowestPriceInput!, $community: GpuLowestPriceInput!) { gpuTypes {
  id memoryInGb secureCloud securePrice communityCloud communityPrice
  maxGpuCountSecureCloud maxGpuCountCommunityCloud
  secure: lowestPrice(input: $secure) { stockStatus }
  community: lowestPrice(input: $community) { stockStatus }
} }"""
PODS = "query { myself { id currentSpendPerHr pods { adjustedCostPerHr ...pod } } }" + _POD
POD = "query($input: PodFilter!) { pod(input: $input) { ...pod } }" + _POD
CREATE = (
    "mutation($input: PodFindAndDeployOnDemandInput!) { podFindAndDeployOnDemand(input: $input) { ...pod } }" + _POD
)
STOP = "mutation($input: PodStopInput!) { podStop(input: $input) { id } }"
RESUME = "mutation($input: PodResumeInput!) { podResume(input: $input) { id } }"
SETUP = """query($input: PodFilter!) {
  pod(input: $input) {
    imageName containerDiskInGb containerRegistryAuthId dockerArgs env volumeInGb volumeMountPath ports
  }
}"""
EDIT = "mutation($input: PodEditJobInput!) { podEditJob(input: $input) { id } }"
TERMINATE = "mutation($input: PodTerminateInput!) { podTerminate(input: $input) }"
_ENDED: dict[str, Status] = {"EXITED": "stopped", "PAUSED": "stopped", "DEAD": "failed"}
# Dollars an hour. A cluster has two GPUs at least, and any two cost more than this.
_CHEAPEST_CLUSTER = 0.2


class _Port(Record):
    ip: str | None = None
    is_ip_public: bool | None = None
    private_port: int | None = None
    public_port: int | None = None
    type: str | None = None


class _Runtime(Record):
    ports: list[_Port | None] | None = None


class _Host(Record):
    gpu_type_id: str | None = None


class _Pod(Record):
    id: str
    name: str
    desired_status: str
    cost_per_hr: float
    # With a savings plan.
    adjusted_cost_per_hr: float | None = None
    gpu_count: int
    volume_in_gb: float | None = None
    container_disk_in_gb: float | None = None
    network_volume_id: str | None = None
    env: list[str | None] | None = None
    created_at: datetime | None = None
    last_started_at: datetime | None = None
    machine: _Host | None = None
    runtime: _Runtime | None = None

    def as_machine(self) -> Machine:
        ports = (self.runtime and self.runtime.ports) or []
        ssh = [
            (port.ip, port.public_port)
            for port in ports
            if port
            and port.ip
            and port.public_port
            and (port.private_port, port.type, port.is_ip_public) == (22, "tcp", True)
        ]
        ended = _ENDED.get(self.desired_status)
        return as_machine(
            pod_id=self.id,
            name=self.name,
            status=ended or ("running" if self.runtime else "starting"),
            gpu_id=self.machine.gpu_type_id if self.machine else None,
            gpu_count=self.gpu_count,
            cost=self.cost_per_hr,
            volume_gb=self.volume_in_gb or 0,
            env=dict(entry.partition("=")[::2] for entry in self.env or [] if entry),
            started=self.last_started_at or self.created_at,
            ssh=ssh[0] if ssh and not ended else None,
            container_disk_gb=self.container_disk_in_gb or 0,
            network_volume=self.network_volume_id,
        )


class _User(Record):
    id: str | None = None
    client_balance: float | None = None
    current_spend_per_hr: float | None = None
    pods: list[_Pod | None] | None = None


class _Stock(Record):
    stock_status: str | None = None


class _GpuType(Record):
    id: str
    memory_in_gb: float | None = None
    secure_cloud: bool | None = None
    secure_price: float | None = None
    community_cloud: bool | None = None
    community_price: float | None = None
    max_gpu_count_secure_cloud: int | None = None
    max_gpu_count_community_cloud: int | None = None
    secure: _Stock | None = None
    community: _Stock | None = None

    def as_gpu_type(self) -> GpuType:
        gpu = GpuType(self.id, self.memory_in_gb, {})
        for cloud, offered, price, most, stock in (
            ("SECURE", self.secure_cloud, self.secure_price, self.max_gpu_count_secure_cloud, self.secure),
            (
                "COMMUNITY",
                self.community_cloud,
                self.community_price,
                self.max_gpu_count_community_cloud,
                self.community,
            ),
        ):
            if price and offered is not False:
                gpu.prices[cloud] = price
                gpu.most.update({cloud: most} if most else {})
                gpu.stock[cloud] = as_stock(stock.stock_status if stock else None)
        return gpu


class _Catalog(Record):
    gpu_types: list[_GpuType | None]


class _Myself(Record):
    myself: _User | None


class _Found(Record):
    pod: _Pod | None


class _Setup(Record):
    image_name: str
    container_disk_in_gb: int
    container_registry_auth_id: str | None = None
    docker_args: str
    env: list[str]
    volume_in_gb: int | None = None
    volume_mount_path: str | None = None
    ports: str


class _FoundSetup(Record):
    pod: _Setup | None


class _Created(Record):
    pod_find_and_deploy_on_demand: _Pod | None


class _Error(Record):
    message: str = ""
    extensions: dict[str, Any] | None = None


class _Reply(Record):
    data: dict[str, Any] | None = None
    errors: list[_Error] | None = None


class GraphQl:
    def __init__(self, access: Access, http: Http) -> None:
        self._access = access
        self._http = http

    def account(self) -> str | None:
        return self._myself(ACCOUNT).id

    def balance(self) -> float:
        if (dollars := self._myself(BALANCE).client_balance) is None:
            raise OutcomeUnknownError("RunPod sent no balance")
        return dollars

    def gpu_types(self, count: int, min_cuda: str) -> list[GpuType]:
        where = {"gpuCount": count, "supportPublicIp": True, "minCudaVersion": min_cuda}
        secure, community = where | {"secureCloud": True}, where | {"secureCloud": False}
        catalog = self._ask(_Catalog, STOCK, secure=secure, community=community)
        return [gpu.as_gpu_type() for gpu in catalog.gpu_types if gpu]

    def pods(self) -> Listing:
        """RunPod does not say whether this lists a cluster's members. Either way, the account's spending shows them."""
        user = self._myself(PODS)
        if (pods := user.pods) is None:
            raise OutcomeUnknownError("RunPod sent no list of pods")
        machines = [pod.as_machine() for pod in pods if pod and pod.desired_status != "TERMINATED"]
        running = [pod for pod in pods if pod and pod.desired_status == "RUNNING"]
        explained = sum(min(pod.cost_per_hr, pod.adjusted_cost_per_hr or pod.cost_per_hr) for pod in running)
        is_whole = user.current_spend_per_hr is not None and user.current_spend_per_hr < explained + _CHEAPEST_CLUSTER
        return Listing(machines, is_whole and not any(it.marker and it.marker.nodes for it in machines))

    def pod(self, pod_id: str) -> Machine | None:
        pod = self._ask(_Found, POD, {"podId": pod_id}).pod
        return pod.as_machine() if pod and pod.desired_status != "TERMINATED" else None

    def create(self, spec: PodSpec) -> Machine:
        wanted = {
            "name": spec.name,
            "gpuTypeId": spec.gpu_id,
            "gpuCount": spec.gpu_count,
            "cloudType": spec.cloud,
            "imageName": spec.image,
            "minCudaVersion": spec.min_cuda,
            "dockerArgs": spec.args,
            "env": [{"key": key, "value": value} for key, value in spec.env.items()],
            "containerDiskInGb": spec.container_disk_gb,
            "volumeInGb": 0 if spec.network_volume else spec.volume_gb,
            "volumeMountPath": spec.volume_path,
            "ports": "22/tcp",
            "startSsh": True,
            "supportPublicIp": True,
        }
        if volume := spec.network_volume:
            wanted |= {"networkVolumeId": volume.id, "dataCenterId": volume.data_center}
        wanted |= {"containerRegistryAuthId": spec.registry_id} if spec.registry_id else {}
        wanted |= {"minVcpuCount": spec.cpus} if spec.cpus else {}
        wanted |= {"minMemoryInGb": math.ceil(spec.memory_gb)} if spec.memory_gb else {}
        pod = self._ask(_Created, CREATE, wanted).pod_find_and_deploy_on_demand
        if pod is None:
            raise TryElsewhereError("no-capacity", "RunPod returned no pod")
        return pod.as_machine()

    def stop(self, pod_id: str) -> None:
        self._ask(Record, STOP, {"podId": pod_id})

    def resume(self, pod_id: str, gpu_count: int) -> None:
        self._ask(Record, RESUME, {"podId": pod_id, "gpuCount": gpu_count})

    def resume_without_gpus(self, pod_id: str) -> bool:
        self.resume(pod_id, 0)
        return True

    def set_variable(self, pod_id: str, name: str, value: str) -> None:
        """RunPod does not say that an edit keeps what it leaves out, so everything is sent again."""
        if (setup := self._ask(_FoundSetup, SETUP, {"podId": pod_id}).pod) is None:
            raise NoSuchPodError(f"RunPod does not show the pod {pod_id}")
        env = dict(entry.partition("=")[::2] for entry in setup.env) | {name: value}
        entries = [{"key": key, "value": text} for key, text in env.items()]
        self._ask(Record, EDIT, setup.dump() | {"podId": pod_id, "env": entries})

    def terminate(self, pod_id: str) -> None:
        self._ask(Record, TERMINATE, {"podId": pod_id})

    def _myself(self, query: str) -> _User:
        user = self._ask(_Myself, query).myself
        if user is None:
            raise CredentialsError(f"RunPod took the request for an anonymous one. {FIX_KEY}")
        return user

    def _ask(self, model: type[M], query: str, given: dict[str, Any] | None = None, **more: object) -> M:
        body = {"query": query, "variables": ({"input": given} if given else {}) | more}
        return self._http.retried(lambda: self._once(model, body), repeatable=query.startswith("query"))

    def _once(self, model: type[M], body: dict[str, Any]) -> M:
        access = self._access
        reply = self._http.send("POST", f"{access.base_url}/graphql", access.key, json=body, headers=access.headers)
        check_status(reply)
        if reply.status_code == 410:
            raise RetiredError("RunPod has retired its GraphQL API (HTTP 410)")
        if reply.status_code not in (200, 400):
            raise CloudError(f"RunPod answered HTTP {reply.status_code}")
        answer = self._http.parse(_Reply, reply.content)
        if answer.errors:
            error = answer.errors[0]
            # A validation error quotes our input, env and all.
            message = re.sub(r"got invalid value .*; ", "got an invalid value; ", error.message, flags=re.DOTALL)
            if reply.status_code == 400 and "Cannot query field" in message:
                # RunPod documents no `createdAt`, `lastStartedAt` or `machine.gpuTypeId` here. REST has all three.
                raise RetiredError(f"RunPod's GraphQL API has changed ({message[:100]})")
            if reply.status_code == 400:
                raise CloudError(f"RunPod found our request invalid: {message[:400]}")
            raise refusal_in(message, access, str((error.extensions or {}).get("code", "")))
        return self._http.parse(model, answer.data)
