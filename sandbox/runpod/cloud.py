"""RunPod's accounts, stock and rules, which both of its APIs share."""

import asyncio
import re
import time
from dataclasses import dataclass, field
from typing import Any

from sandbox.credentials import OTHER_RUNPOD_KEY, ROTATED_RUNPOD_KEY, RUNPOD_KEY
from sandbox.machines.machine import describe
from sandbox.runpod.catalog import CUDA_VERSIONS, GPU_TYPES, MAX_GPUS
from sandbox.runpod.pod import Pod, Settings, new_id
from sandbox.scenario import RunPod, Scope, SeededPod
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


class RunPodCloud:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.pods: dict[str, Pod] = {}
        self._bad_hosts = 0

    def configure(self, scenario: RunPod) -> None:
        self._bad_hosts = scenario.bad_hosts
        present = {pod.name for pod in self.pods.values() if not pod.machine}
        for seed in scenario.pods:
            for number in range(1, seed.copies + 1):
                pod = self._seeded(seed, str(number))
                if pod.id not in self.pods and (seed.id or pod.name not in present):
                    self.pods[pod.id] = pod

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
        if not caller.pod_id and scope not in self.site.scenario.runpod.scopes:
            raise PodError.of("key_lacks_permission")

    def listed(self, caller: Caller) -> list[Pod]:
        caller.require_account_key()
        return [pod for pod in self.pods.values() if self.read(caller, pod.id)]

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
        stocked = self.site.scenario.runpod.in_stock(gpu_type, f"{gpu_type}/{cloud}")
        return stocked and gpu_type in GPU_TYPES and count <= MAX_GPUS

    def rent(self, caller: Caller, order: Order) -> Pod:
        caller.require_account_key()
        _check(order.settings)
        if order.gpu_count < 1:
            raise PodError("gpuCount must be at least 1")
        if len(order.name) > 191:
            raise PodError("name must be at most 191 characters")
        scenario = self.site.scenario.runpod
        offers = [
            (gpu_type, cloud, cuda)
            for gpu_type in order.gpu_types
            for cloud in order.clouds
            for cuda in _cuda_versions(order)
            if self.available(gpu_type, order.gpu_count, cloud)
            and (cloud == "SECURE" or scenario.community_public_ip or not order.needs_public_ip)
        ]
        if not offers:
            raise PodError.of("no_capacity")
        gpu_type, cloud, cuda = offers[0]
        if scenario.billing_mode == "PREPAID" and scenario.balance < GPU_TYPES[gpu_type].price(cloud) * order.gpu_count:
            raise PodError.of("balance_too_low")
        pod = Pod(
            self.site,
            caller.account,
            order.name,
            gpu_type,
            order.gpu_count,
            GPU_TYPES[gpu_type].price(cloud),
            order.settings,
            team=caller.team,
            cloud=cloud,
            cuda_version=cuda,
            public_ip=cloud == "SECURE" or (scenario.community_public_ip and order.community_public_ip),
            bad_host=self._bad_hosts > 0,
            visible_at=time.time() + scenario.list_delay_seconds,
        )
        self._bad_hosts -= pod.bad_host
        self.pods[pod.id] = pod
        pod.install()
        pod.start()
        return pod

    def stop(self, pod: Pod) -> None:
        if pod.locked:
            raise PodError("Pod is locked", rest_status=409)
        if pod.status != "EXITED":
            pod.stop()

    def resume(self, caller: Caller, pod: Pod, gpu_count: int) -> None:
        caller.require_account_key()
        if pod.status == "RUNNING" or pod.doomed:
            return
        if gpu_count and not self.available(pod.gpu_type, gpu_count, pod.cloud):
            raise PodError.of("resume_no_free_gpus")
        pod.gpu_count = gpu_count
        pod.start()

    def edit(self, caller: Caller, pod: Pod, settings: Settings) -> None:
        caller.require_account_key()
        _check(settings)
        if settings.volume_gb < pod.settings.volume_gb:
            raise PodError("Volume size cannot be decreased")
        pod.settings = settings
        if pod.status == "RUNNING" and not pod.doomed:
            pod.restart()

    def terminate(self, pod: Pod) -> None:
        if not (seconds := self.site.scenario.runpod.delete_seconds):
            self.remove(pod)
        elif not pod.doomed:
            pod.doomed, pod.booted = True, False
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
                "marker": pod.settings.env,
                **describe(pod.machine),
            }
            for pod in self.pods.values()
            if pod.status != "TERMINATED"
        ]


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
