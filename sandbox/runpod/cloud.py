"""RunPod's accounts, stock and rules, which both of its APIs share."""

import asyncio
import re
import time
from dataclasses import dataclass, field, replace
from typing import Any

from sandbox.credentials import OTHER_RUNPOD_KEY, ROTATED_RUNPOD_KEY, RUNPOD_KEY
from sandbox.machines.machine import describe
from sandbox.runpod.catalog import CUDA_VERSIONS, DATA_CENTERS, GPU_TYPES, MAX_GPUS, POD_MEMORY_GB, POD_VCPUS, CpuType
from sandbox.runpod.cluster import Cluster
from sandbox.runpod.pod import Membership, Pod, Settings, new_id
from sandbox.runpod.section import RunPod, Scope, SeededPod
from sandbox.runpod.volumes import NetworkVolume
from sandbox.site import Site
from sandbox.situations import situations

_FIRST_ACCOUNT = "user_sandbox_first"
_ACCOUNTS = {
    RUNPOD_KEY: _FIRST_ACCOUNT,
    ROTATED_RUNPOD_KEY: _FIRST_ACCOUNT,
    OTHER_RUNPOD_KEY: "user_sandbox_other",
}

# The status that REST v2 gives to what GraphQL reports inside a 200. Any other is a 400.
_REST_STATUS = {
    "balance_too_low": 402,
    "spend_limit": 402,
    "key_lacks_permission": 403,
    "terminate_pod_not_found": 404,
    "stop_pod_not_found": 404,
    "internal_error": 500,
}


class PodError(Exception):
    def __init__(self, message: str, code: str | None = None, rest_status: int = 400) -> None:
        super().__init__(message)
        self.rest_status = rest_status
        # graphql-core copies this attribute into the error that it reports.
        self.extensions = {"code": code} if code else None

    @classmethod
    def of(cls, situation: str) -> "PodError":
        error = situations("runpod")[situation].body["errors"][0]
        code = error.get("extensions", {}).get("code")
        return cls(error["message"], code, _REST_STATUS.get(situation, 400))


@dataclass(frozen=True)
class Caller:
    account: str
    team: str | None = None
    pod_id: str | None = None

    def require_account_key(self) -> None:
        if self.pod_id:
            raise PodError.of("key_lacks_permission")


@dataclass(frozen=True)
class Order:
    name: str
    gpu_types: list[str]
    gpu_count: int
    clouds: list[str]
    settings: Settings
    # Whether a Community host may give it a public address.
    community_public_ip: bool = True
    min_cuda: str | None = None
    allowed_cuda: list[str] = field(default_factory=list)
    # GraphQL can ask for a public address. REST cannot, and gets whatever the host has.
    needs_public_ip: bool = False
    # With a flavour it is a CPU pod of exactly `vcpus`. A GPU pod has at least these.
    cpu: CpuType | None = None
    vcpus: int = 0
    memory_gb: int = 0
    volume_id: str | None = None
    data_centers: list[str] = field(default_factory=list)


class RunPodCloud:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.pods: dict[str, Pod] = {}
        self.volumes: dict[str, NetworkVolume] = {}
        # By account and id, the name of each login to a registry. Nothing can read the login itself back.
        self.registries: dict[str, dict[str, str]] = {}
        # Every pod that was ever rented, for its bills.
        self.rented: list[Pod] = []
        self.clusters: dict[str, Cluster] = {}
        self.rented_clusters: list[Cluster] = []
        self._bad_hosts = 0

    def configure(self, scenario: RunPod) -> None:
        self._bad_hosts = scenario.bad_hosts
        present = {pod.name for pod in self.pods.values() if not pod.machine}
        for seed in scenario.pods:
            for number in range(1, seed.copies + 1):
                pod = self._seeded(seed, str(number))
                if pod.id not in self.pods and (seed.id or pod.name not in present):
                    self.pods[pod.id] = pod
                    if seed.in_cluster:
                        self._seed_member(seed, pod)
        for it in scenario.volumes:
            volume = NetworkVolume(self.site.root, _FIRST_ACCOUNT, it.name, it.size, it.data_center, id=it.id)
            self.volumes.setdefault(it.id, volume)

    def _seed_member(self, seed: SeededPod, pod: Pod) -> None:
        compute = {"gpuTypeId": seed.gpu_type_id, "gpuCountPerPod": seed.gpu_count, "podCount": seed.copies}
        cluster = next((it for it in self.clusters.values() if it.name == seed.name), None)
        cluster = cluster or Cluster(_FIRST_ACCOUNT, None, seed.name, "TRAINING", compute)
        addresses = tuple(f"10.65.0.{rank + 2}" for rank in range(seed.copies))
        pod.membership = Membership(cluster.id, len(cluster.pods), addresses)
        self.clusters.setdefault(cluster.id, cluster).pods.append(pod)

    def _seeded(self, seed: SeededPod, number: str) -> Pod:
        listed = GPU_TYPES.get(seed.gpu_type_id)
        price = listed.secure_price if listed else 1.0
        if seed.cost_per_hr is not None:
            price = seed.cost_per_hr / max(seed.gpu_count, 1)
        return Pod(
            self.site,
            _FIRST_ACCOUNT,
            seed.name.replace("{n}", number),
            seed.gpu_type_id,
            seed.gpu_count,
            price,
            Settings(image="runpod/pytorch", env=dict(seed.env), disk_gb=50, volume_gb=200, mount_path="/workspace"),
            id=seed.id.replace("{n}", number) if seed.id else new_id(),
            status=seed.status,
            booted=seed.status == "RUNNING",
        )

    def identify(self, key: str | None, team: str | None) -> Caller | None:
        if key in _ACCOUNTS:
            return Caller(_ACCOUNTS[key], team)
        owner = next((pod for pod in self.pods.values() if pod.key == key), None)
        return Caller(owner.account, owner.team, owner.id) if owner else None

    def require_scope(self, caller: Caller, scope: Scope) -> None:
        if not caller.pod_id and scope not in self.site.section(RunPod).scopes:
            raise PodError.of("key_lacks_permission")

    def listed(self, caller: Caller, *, with_members: bool = False) -> list[Pod]:
        caller.require_account_key()
        return [pod for pod in self.pods.values() if self.read(caller, pod.id) and (with_members or not pod.membership)]

    def clusters_of(self, caller: Caller) -> dict[str, Cluster]:
        """Whether a pod's own key reaches its cluster is unknown, so assume that it does not."""
        caller.require_account_key()
        return {
            id: it
            for id, it in self.clusters.items()
            if it.account == caller.account and it.team in (None, caller.team)
        }

    def read(self, caller: Caller, pod_id: str) -> Pod | None:
        pod = self.find(caller, pod_id)
        return pod if pod and (caller.pod_id or pod.visible_at <= time.time()) else None

    def find(self, caller: Caller, pod_id: str) -> Pod | None:
        """A pod that the caller may not see looks like one that does not exist."""
        pod = self.pods.get(pod_id)
        if pod and pod.account == caller.account and pod.team in (None, caller.team):
            return pod if caller.pod_id in (None, pod.id) else None
        return None

    def available(self, gpu_type: str, count: int, cloud: str) -> bool:
        return bool(self.places_with(gpu_type, cloud)) and gpu_type in GPU_TYPES and count <= MAX_GPUS

    def places_with(self, kind: str, cloud: str) -> list[str]:
        """The data centres that have a GPU type or a CPU flavour in stock."""
        in_stock = self.site.section(RunPod).in_stock
        return [place for place in DATA_CENTERS if in_stock(kind, f"{kind}/{cloud}", f"{kind}/{cloud}/{place}")]

    def registries_of(self, caller: Caller) -> dict[str, str]:
        caller.require_account_key()
        return self.registries.setdefault(caller.account, {})

    def volumes_of(self, caller: Caller) -> dict[str, NetworkVolume]:
        caller.require_account_key()
        return {id: volume for id, volume in self.volumes.items() if volume.account == caller.account}

    def delete_volume(self, volume: NetworkVolume) -> None:
        """What RunPod does with one that a pod has is unknown, so assume the worst: the data is erased."""
        self.volumes.pop(volume.id).erase()

    def rent(self, caller: Caller, order: Order) -> Pod:
        return self._place(self._offered(caller, order))

    def rent_cluster(self, caller: Caller, order: Order, kind: str, count: int) -> Cluster:
        scenario = self.site.section(RunPod)
        pods = [self._offered(caller, replace(order, name=f"{order.name[:180]}-pod-{n}"), count) for n in range(count)]
        compute = {"gpuTypeId": order.gpu_types[0], "gpuCountPerPod": order.gpu_count, "podCount": count}
        cluster = Cluster(caller.account, caller.team, order.name, kind, compute)
        addresses = tuple(self.site.network.new_address() for _ in pods)

        def place() -> None:
            for rank, pod in enumerate(pods[: max(0, count - scenario.cluster_shortfall)]):
                pod.membership = Membership(cluster.id, rank, addresses, time.time() + scenario.cluster_ranks_seconds)
                cluster.pods.append(self._place(pod))

        self.clusters[cluster.id] = cluster
        self.rented_clusters.append(cluster)
        if scenario.cluster_pods_seconds:
            cluster.placing = asyncio.get_running_loop().call_later(scenario.cluster_pods_seconds, place)
        else:
            place()
        return cluster

    def delete_cluster(self, cluster: Cluster) -> None:
        del self.clusters[cluster.id]
        if cluster.placing:
            cluster.placing.cancel()
        for pod in cluster.pods:
            self._end(pod)

    def _offered(self, caller: Caller, order: Order, count: int = 1) -> Pod:
        """One of `count` pods that the account can have, which is not placed yet."""
        caller.require_account_key()
        _check(order.settings)
        if order.settings.registry not in (None, *self.registries_of(caller)):
            raise PodError("registry not found")
        if order.gpu_count < 1 and not order.cpu:
            raise PodError("gpuCount must be at least 1")
        if len(order.name) > 191:
            raise PodError("name must be at most 191 characters")
        scenario = self.site.section(RunPod)
        volume = self._volume_for(caller, order)
        places = [volume.data_center] if volume else order.data_centers or list(DATA_CENTERS)
        fits = order.cpu or (order.vcpus <= POD_VCPUS and order.memory_gb <= POD_MEMORY_GB)
        offers = [
            (gpu_type, cloud, cuda, place)
            for gpu_type in order.gpu_types
            for cloud in order.clouds
            for cuda in _cuda_versions(order)
            for place in self.places_with(gpu_type, cloud)
            if fits
            and place in places
            and (order.cpu or self.available(gpu_type, order.gpu_count, cloud))
            and (cloud == "SECURE" or not (volume or order.cpu))
            and (cloud == "SECURE" or scenario.community_public_ip or not order.needs_public_ip)
        ]
        if not offers:
            raise PodError.of("no_capacity")
        gpu_type, cloud, cuda, place = offers[0]
        price = (order.cpu.price if order.cpu else GPU_TYPES[gpu_type].price(cloud)) * scenario.create_price_factor
        if scenario.billing_mode == "PREPAID" and scenario.balance < price * (order.gpu_count or order.vcpus) * count:
            raise PodError.of("balance_too_low")
        return Pod(
            self.site,
            caller.account,
            order.name,
            "" if order.cpu else gpu_type,
            order.gpu_count,
            price,
            order.settings,
            team=caller.team,
            cloud=cloud,
            cuda_version=cuda,
            public_ip=cloud == "SECURE" or (scenario.community_public_ip and order.community_public_ip),
            visible_at=time.time() + scenario.list_delay_seconds,
            cpu=order.cpu,
            vcpus=order.vcpus if order.cpu else POD_VCPUS,
            network_volume=volume,
            data_center=place,
        )

    def _place(self, pod: Pod) -> Pod:
        pod.bad_host = self._bad_hosts > 0
        self.rented.append(pod)
        self._bad_hosts -= pod.bad_host
        self.pods[pod.id] = pod
        pod.install()
        pod.start()
        return pod

    def _volume_for(self, caller: Caller, order: Order) -> NetworkVolume | None:
        if order.volume_id is None:
            return None
        if (volume := self.volumes_of(caller).get(order.volume_id)) is None:
            raise PodError(f"networkVolumeId {order.volume_id} not found", rest_status=404)
        if order.data_centers and volume.data_center not in order.data_centers:
            raise PodError("A pod must be in the data center of its network volume")
        if not order.settings.mount_path.startswith("/"):
            raise PodError("A volume needs an absolute mount path")
        return volume

    def stop(self, pod: Pod) -> None:
        refuse_member(pod)
        if pod.locked:
            raise PodError("Pod is locked", rest_status=409)
        if pod.status != "EXITED":
            pod.stop()

    def resume(self, caller: Caller, pod: Pod, gpu_count: int) -> None:
        caller.require_account_key()
        refuse_member(pod)
        if pod.status == "RUNNING" or pod.is_being_deleted:
            return
        if gpu_count and not self.available(pod.gpu_type, gpu_count, pod.cloud):
            raise PodError.of("resume_no_free_gpus")
        pod.gpu_count = gpu_count
        pod.start()

    def edit(self, caller: Caller, pod: Pod, settings: Settings) -> None:
        caller.require_account_key()
        refuse_member(pod)
        _check(settings)
        if settings.volume_gb < pod.settings.volume_gb:
            raise PodError("Volume size cannot be decreased")
        pod.settings = settings
        if pod.status == "RUNNING" and not pod.is_being_deleted:
            pod.restart()

    def terminate(self, pod: Pod) -> None:
        refuse_member(pod)
        self._end(pod)

    def _end(self, pod: Pod) -> None:
        if not (seconds := self.site.section(RunPod).delete_seconds):
            self.remove(pod)
        elif not pod.is_being_deleted:
            pod.is_being_deleted, pod.booted = True, False
            if pod.machine:
                pod.machine.power_off()
            asyncio.get_running_loop().call_later(seconds, self.remove, pod)

    def remove(self, pod: Pod) -> None:
        if self.pods.get(pod.id) is pod:
            del self.pods[pod.id]
            pod.destroy()

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "lane": "runpod",
                "id": pod.id,
                "name": pod.name,
                "status": "running" if pod.status in ("CREATED", "RUNNING", "RESTARTING", "DEAD") else "stopped",
                "gpuCount": pod.gpu_count,
                "gpuType": pod.gpu_type,
                "costPerHr": pod.cost_per_hour,
                "dataCenter": pod.data_center,
                "cudaVersion": pod.cuda_version,
                "cluster": pod.membership and pod.membership.cluster_id,
                "rank": pod.membership and pod.membership.rank,
                "stopAt": pod.stop_at,
                "marker": pod.settings.env,
                **describe(pod.machine),
            }
            for pod in self.pods.values()
            if pod.status != "TERMINATED"
        ]


def refuse_member(pod: Pod) -> None:
    if pod.membership:
        raise PodError("pod belongs to a cluster; manage it through /v2/clusters", rest_status=409)


def _check(settings: Settings) -> None:
    if not settings.image:
        raise PodError("An image name is required")
    if len(settings.env) > 50:
        raise PodError("A pod can have at most 50 environment variables")
    if settings.volume_gb and not settings.mount_path.startswith("/"):
        raise PodError("A volume needs an absolute mount path")
    for port in settings.ports:
        if not re.fullmatch(r"\d{1,5}/(tcp|http|udp)", port):
            raise PodError(f"Invalid port {port!r}: expected port/protocol")


def _cuda_versions(order: Order) -> list[str]:
    def numbers(version: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", version)]

    return [
        version
        for version in CUDA_VERSIONS
        if numbers(version) >= numbers(order.min_cuda or "") and version in (order.allowed_cuda or [version])
    ]
