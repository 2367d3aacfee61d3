"""The root fields of the GraphQL schema, and pods and GPU types in its terms."""

import time
from dataclasses import replace
from typing import Any

from sandbox.machines.sshd import LOOPBACK
from sandbox.runpod.catalog import GPU_TYPES, MAX_GPUS, GpuType
from sandbox.runpod.cloud import Caller, Order, PodError, RunPodCloud
from sandbox.runpod.pod import Pod, Settings
from sandbox.runpod.section import RunPod
from sandbox.site import rfc3339

Json = dict[str, Any]


class Root:
    """graphql-core calls the method that has the field's name."""

    def __init__(self, cloud: RunPodCloud, caller: Caller | None) -> None:
        self._cloud = cloud
        self._caller_if_any = caller

    @property
    def _caller(self) -> Caller:
        if self._caller_if_any is None:
            raise PodError.of("key_lacks_permission")
        return self._caller_if_any

    def myself(self, _: object) -> Json | None:
        if self._caller_if_any is None:
            return None
        # Whether this lists the members of clusters is unknown, so assume the worst: they are billed and not listed.
        pods, billed = self._cloud.listed(self._caller), self._cloud.listed(self._caller, with_members=True)
        return {
            "id": self._caller.account,
            "email": "sandbox@example.invalid",
            "clientBalance": self._cloud.site.section(RunPod).balance,
            "spendLimit": 100_000,
            "currentSpendPerHr": sum(pod.cost_per_hour for pod in billed if pod.status == "RUNNING"),
            "pods": lambda _: [_pod(pod) for pod in pods],
            "networkVolumes": [
                {"id": it.id, "name": it.name, "size": it.size, "dataCenterId": it.data_center}
                for it in self._cloud.volumes_of(self._caller).values()
            ],
        }

    def pod(self, _: object, input: Json | None = None) -> Json | None:
        pod = self._cloud.read(self._caller, input["podId"]) if input else None
        return _pod(pod) if pod else None

    def gpuTypes(self, _: object, input: Json | None = None) -> list[Json]:
        wanted = input or {}
        ids = [wanted["id"]] if wanted.get("id") else wanted.get("ids") or list(GPU_TYPES)
        return [self._gpu_type(GPU_TYPES[id]) for id in ids if id in GPU_TYPES]

    def podFindAndDeployOnDemand(self, _: object, input: Json | None = None) -> Json:
        self._cloud.require_scope(self._caller, "pods:write")
        given = {key: value for key, value in (input or {}).items() if value is not None}
        if given.get("templateId"):
            raise PodError(f"templateId {given['templateId']} not found")
        cloud = given.get("cloudType", "ALL")
        order = Order(
            name=given.get("name", "my pod"),
            gpu_types=given.get("gpuTypeIdList") or [given.get("gpuTypeId", "")],
            gpu_count=given.get("gpuCount", 1),
            clouds=["SECURE", "COMMUNITY"] if cloud == "ALL" else [cloud],
            settings=_settings(given),
            needs_public_ip=given.get("supportPublicIp", False),
            community_public_ip=given.get("supportPublicIp", False),
            min_cuda=given.get("minCudaVersion"),
            allowed_cuda=given.get("allowedCudaVersions", []),
            vcpus=given.get("minVcpuCount", 0),
            memory_gb=given.get("minMemoryInGb", 0),
            volume_id=given.get("networkVolumeId") or None,
            data_centers=[given["dataCenterId"]] if "dataCenterId" in given else [],
        )
        return _pod(self._cloud.rent(self._caller, order)) | {"runtime": None}

    def podRentInterruptable(self, _: object, input: Json) -> None:
        raise PodError("Spot pods are no longer offered")

    def podStop(self, _: object, input: Json) -> Json:
        pod = self._find(input, PodError.of("stop_pod_not_found"))
        self._cloud.stop(pod)
        return _pod(pod)

    def podResume(self, _: object, input: Json) -> Json:
        pod = self._find(input, PodError("pod not found"))
        # What an omitted count does is unknown, so assume the worst: a start without GPUs.
        self._cloud.resume(self._caller, pod, input.get("gpuCount") or 0)
        return _pod(pod) | {"runtime": None}

    def podEditJob(self, _: object, input: Json) -> Json:
        pod = self._find(input, PodError("pod not found"))
        # Whether omitted fields survive is unknown, so only the volume does.
        settings = _settings(input)
        if input.get("volumeInGb") is None:
            settings = replace(settings, volume_gb=pod.settings.volume_gb, mount_path=pod.settings.mount_path)
        self._cloud.edit(self._caller, pod, settings)
        return _pod(pod) | {"runtime": None}

    def podTerminate(self, _: object, input: Json) -> None:
        self._cloud.terminate(self._find(input, PodError.of("terminate_pod_not_found")))

    def _find(self, input: Json, missing: PodError) -> Pod:
        """The pod that a mutation names."""
        self._cloud.require_scope(self._caller, "pods:write")
        if self._caller.pod_id not in (None, input["podId"]):
            raise PodError.of("key_lacks_permission")
        if pod := self._cloud.find(self._caller, input["podId"]):
            return pod
        raise missing

    def _gpu_type(self, gpu: GpuType) -> Json:
        def lowest_price(_: object, input: Json | None = None) -> Json:
            wanted = input or {}
            tiers = {True: ["SECURE"], False: ["COMMUNITY"], None: ["SECURE", "COMMUNITY"]}
            prices = [
                gpu.price(cloud)
                for cloud in tiers[wanted.get("secureCloud")]
                if self._cloud.available(gpu.id, wanted.get("gpuCount", 1), cloud)
            ]
            offer = {"gpuTypeId": gpu.id, "gpuName": gpu.display_name}
            if not prices:
                return offer
            return offer | {
                "stockStatus": "High",
                "uninterruptablePrice": min(prices),
                "availableGpuCounts": list(range(1, MAX_GPUS + 1)),
                "maxUnreservedGpuCount": MAX_GPUS,
            }

        return {
            "id": gpu.id,
            "displayName": gpu.display_name,
            "manufacturer": "Nvidia",
            "memoryInGb": gpu.memory_gb,
            "secureCloud": True,
            "communityCloud": True,
            "securePrice": gpu.secure_price,
            "communityPrice": gpu.community_price,
            **dict.fromkeys(["maxGpuCount", "maxGpuCountSecureCloud", "maxGpuCountCommunityCloud"], MAX_GPUS),
            "lowestPrice": lowest_price,
        }


def _settings(given: Json) -> Settings:
    return Settings(
        image=given.get("imageName") or "",
        args=given.get("dockerArgs") or "",
        env={entry["key"]: entry["value"] for entry in given.get("env") or [] if entry},
        ports=[port.strip() for port in (given.get("ports") or "").split(",") if port.strip()],
        disk_gb=given.get("containerDiskInGb") or 0,
        volume_gb=given.get("volumeInGb") or 0,
        mount_path=given.get("volumeMountPath") or "",
        registry=given.get("containerRegistryAuthId"),
    )


def _pod(pod: Pod) -> Json:
    settings = pod.settings
    change = "Rented" if pod.status == "RUNNING" else "Exited"
    return {
        "id": pod.id,
        "name": pod.name,
        "desiredStatus": pod.status,
        "podType": "RESERVED",
        # Stopped pods too, so that a client must pick the running ones itself.
        "costPerHr": pod.cost_per_hour,
        "adjustedCostPerHr": pod.cost_per_hour,
        "machineId": f"host{pod.id[:8]}",
        "gpuCount": pod.gpu_count,
        "vcpuCount": pod.vcpus,
        "memoryInGb": pod.memory_gb,
        "imageName": settings.image,
        "containerRegistryAuthId": settings.registry,
        "dockerArgs": settings.args,
        "env": [f"{key}={value}" for key, value in settings.env.items()],
        "containerDiskInGb": settings.disk_gb,
        "volumeInGb": settings.volume_gb,
        "volumeMountPath": settings.mount_path,
        "networkVolumeId": pod.network_volume and pod.network_volume.id,
        "ports": ",".join(settings.ports),
        "lastStatusChange": lambda _: f"{change} by User: {time.asctime(time.gmtime(pod.started_at))}",
        "uptimeSeconds": 0,
        "createdAt": rfc3339(pod.created_at),
        "lastStartedAt": rfc3339(pod.started_at),
        "locked": pod.locked,
        "runtime": lambda _: _runtime(pod),
        "machine": {
            "podHostId": f"{pod.id}-64410000",
            "gpuTypeId": pod.gpu_type or None,
            "gpuDisplayName": GPU_TYPES[pod.gpu_type].display_name if pod.gpu_type in GPU_TYPES else None,
            "dataCenterId": pod.data_center,
            "location": "US",
            "secureCloud": pod.cloud == "SECURE",
            "supportPublicIp": pod.public_ip,
        },
    }


def _runtime(pod: Pod) -> Json | None:
    if (ports := pod.read_ports()) is None:
        return None
    load = pod.site.scenario.machines.gpu_utilization
    return {
        "uptimeInSeconds": pod.uptime,
        "ports": [
            {
                "type": port.type,
                "privatePort": port.private,
                "publicPort": port.public,
                "ip": port.ip,
                "isIpPublic": port.ip == LOOPBACK,
            }
            for port in ports
        ],
        "gpus": [{"id": f"GPU-{n}", "gpuUtilPercent": load, "memoryUtilPercent": 0} for n in range(pod.gpu_count)],
        "container": {"cpuPercent": 0, "memoryPercent": 0},
    }
