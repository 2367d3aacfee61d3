"""REST v2: pods, clusters, network volumes, the catalog, the account and its bills."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any, TypeVar

from aiohttp import web
from pydantic import ValidationError

from sandbox.calls import Refusal, Reply, bearer
from sandbox.faults import Gateway
from sandbox.runpod import rest_shapes as shapes
from sandbox.runpod.access import check_user_agent, identify_call
from sandbox.runpod.billing import BUCKET_SECONDS, cluster_billing, pod_billing
from sandbox.runpod.catalog import CPU_TYPES, DATA_CENTERS, GPU_TYPES, CpuType, GpuType
from sandbox.runpod.cloud import Caller, Order, PodError, RunPodCloud, refuse_member
from sandbox.runpod.cluster import Cluster
from sandbox.runpod.pod import Pod, Settings, new_id
from sandbox.runpod.quota import MinuteQuota
from sandbox.runpod.section import RunPod, Scope
from sandbox.runpod.volumes import NetworkVolume
from sandbox.sections import Fault
from sandbox.site import parse_rfc3339
from sandbox.situations import situations

_Body = TypeVar("_Body", bound=shapes.Body)
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class _Request:
    caller: Caller
    id: str
    query: dict[str, str]
    body: Any

    def parse(self, model: type[_Body]) -> _Body:
        if not isinstance(self.body, dict):
            raise Refusal(_problem(400, "the body must be a JSON object"))
        try:
            return model.model_validate(self.body)
        except ValidationError as error:
            errors = [f"{'.'.join(map(str, ['body', *e['loc']]))}: {e['msg']}" for e in error.errors()]
            raise Refusal(_problem(422, "request validation failed", errors=errors)) from None


class RestApi:
    def __init__(self, cloud: RunPodCloud, gateway: Gateway) -> None:
        self._cloud = cloud
        self._gateway = gateway
        self._quota = MinuteQuota()

    def routes(self) -> list[web.RouteDef]:
        return [
            self._route("GET", "pods", "listPods", "pods:read", self._list),
            self._route("POST", "pods", "createPod", "pods:write", self._create),
            self._route("GET", "pods/{id}", "getPod", "pods:read", self._get),
            self._route("PATCH", "pods/{id}", "updatePod", "pods:write", self._update),
            self._route("DELETE", "pods/{id}", "deletePod", "pods:write", self._delete),
            self._route("POST", "pods/{id}/action", "podAction", "pods:write", self._act),
            self._route("GET", "clusters", "listClusters", "pods:read", self._list_clusters),
            self._route("POST", "clusters", "createCluster", "pods:write", self._create_cluster),
            self._route("GET", "clusters/{id}", "getCluster", "pods:read", self._get_cluster),
            self._route("DELETE", "clusters/{id}", "deleteCluster", "pods:write", self._delete_cluster),
            self._route("GET", "clusters/{id}/pods", "listClusterPods", "pods:read", self._list_members),
            self._route("GET", "billing/clusters", "listClusterBilling", "billing:read", self._cluster_bills),
            self._route("GET", "catalog/gpus", "listGpuTypes", "catalog:read", self._list_gpus),
            self._route("GET", "catalog/gpus/{id}", "getGpuType", "catalog:read", self._get_gpu),
            self._route("GET", "catalog/cpus", "listCpuTypes", "catalog:read", self._list_cpus),
            self._route("GET", "catalog/cpus/{id}", "getCpuType", "catalog:read", self._get_cpu),
            self._route("GET", "catalog/datacenters", "listDataCenters", "catalog:read", self._list_data_centers),
            self._route("GET", "network-volumes", "listNetworkVolumes", "volumes:read", self._list_volumes),
            self._route("POST", "network-volumes", "createNetworkVolume", "volumes:write", self._create_volume),
            self._route("DELETE", "network-volumes/{id}", "deleteNetworkVolume", "volumes:write", self._delete_volume),
            self._route("GET", "registries", "listRegistries", "secrets:read", self._list_registries),
            self._route("POST", "registries", "createRegistry", "secrets:write", self._create_registry),
            self._route("DELETE", "registries/{id}", "deleteRegistry", "secrets:write", self._delete_registry),
            self._route("GET", "billing/pods", "listPodBilling", "billing:read", self._bills),
            self._route("GET", "account", "getAccount", "account:read", self._account),
            self._route("GET", "billing/balance", "getBalance", "billing:read", self._balance),
        ]

    def _route(
        self, method: str, path: str, operation: str, scope: Scope, handle: Callable[[_Request], Reply]
    ) -> web.RouteDef:
        async def serve(request: web.Request) -> web.Response:
            call, caller = await identify_call(self._cloud, request, operation, bearer(request))

            async def perform() -> Reply:
                check_user_agent(request)
                if caller is None:
                    return _problem(401, "missing or invalid bearer token")
                quota = self._cloud.site.section(RunPod).quota_per_minute
                within_quota, headers = self._quota.spend(quota) if quota else (True, {})
                try:
                    if not within_quota:
                        raise PodError("rate limit exceeded", rest_status=429)
                    self._cloud.require_scope(caller, scope)
                    reply = handle(_Request(caller, request.match_info.get("id", ""), call.query, call.body))
                except PodError as error:
                    reply = _problem(error.rest_status, str(error))
                return replace(reply, headers=reply.headers | headers)

            return await self._gateway.serve(request, call, perform, _situation, concerns=_concerns_rest)

        return web.route(method, f"/runpod/v2/{path}", serve)

    def _list(self, request: _Request) -> Reply:
        with_members = request.query.get("includeClusterPods") == "true"
        pods, more = self._page(self._cloud.listed(request.caller, with_members=with_members), request)
        # A listed pod has no runtime, and so no direct SSH address.
        listed = [shapes.pod_json(pod, status=shapes.status_of(pod)) for pod in pods]
        return Reply(200, {"pods": listed, "pagination": more})

    def _page(self, items: list[_Item], request: _Request) -> tuple[list[_Item], shapes.Json]:
        cursor = request.query.get("cursor", "at+0")
        if not cursor.removeprefix("at+").isdecimal():
            raise Refusal(_problem(400, "invalid cursor"))
        start = int(cursor.removeprefix("at+"))
        end = start + self._cloud.site.section(RunPod).page_size
        more = end < len(items)
        return items[start:end], {"hasNextPage": more, "nextCursor": f"at+{end}" if more else None}

    def _list_clusters(self, request: _Request) -> Reply:
        clusters = self._cloud.clusters_of(request.caller).values()
        return Reply(200, {"clusters": [shapes.cluster_json(it, self._members(it, request)) for it in clusters]})

    def _create_cluster(self, request: _Request) -> Reply:
        body = request.parse(shapes.CreateCluster)
        volume_id, compute = body.mounts.network[0].volume_id if body.mounts.network else None, body.compute
        order = Order(
            body.name, [compute.gpu_type_id], compute.gpu_count_per_pod, ["SECURE"], _patched(Settings(), body)
        )
        order = replace(order, volume_id=volume_id, data_centers=body.data_center_ids)
        cluster = self._cloud.rent_cluster(request.caller, order, body.type, compute.pod_count)
        return Reply(201, shapes.cluster_json(cluster, self._members(cluster, request)))

    def _get_cluster(self, request: _Request) -> Reply:
        cluster = self._cluster(request)
        return Reply(200, shapes.cluster_json(cluster, self._members(cluster, request)))

    def _delete_cluster(self, request: _Request) -> Reply:
        self._cloud.delete_cluster(self._cluster(request))
        return Reply(204)

    def _list_members(self, request: _Request) -> Reply:
        # Nothing promises the order of their ranks.
        pods = sorted(self._members(self._cluster(request), request), key=lambda pod: pod.id)
        listed = [shapes.pod_json(pod, status=shapes.status_of(pod)) for pod in pods]
        return Reply(200, {"pods": listed, "pagination": {"hasNextPage": False, "nextCursor": None}})

    def _members(self, cluster: Cluster, request: _Request) -> list[Pod]:
        return [pod for pod in cluster.pods if self._cloud.read(request.caller, pod.id)]

    def _cluster(self, request: _Request) -> Cluster:
        if cluster := self._cloud.clusters_of(request.caller).get(request.id):
            return cluster
        raise Refusal(_problem(404, "cluster not found"))

    def _list_volumes(self, request: _Request) -> Reply:
        volumes, more = self._page(list(self._cloud.volumes_of(request.caller).values()), request)
        return Reply(200, {"networkVolumes": [volume.as_json() for volume in volumes], "pagination": more})

    def _create_volume(self, request: _Request) -> Reply:
        body = request.parse(shapes.CreateVolume)
        request.caller.require_account_key()
        if body.type not in DATA_CENTERS.get(body.data_center, []):
            return _problem(400, f"data center {body.data_center} has no {body.type} network volumes")
        root, account = self._cloud.site.root, request.caller.account
        volume = NetworkVolume(root, account, body.name, body.size, body.data_center, body.type)
        self._cloud.volumes[volume.id] = volume
        return Reply(201, volume.as_json())

    def _delete_volume(self, request: _Request) -> Reply:
        if (volume := self._cloud.volumes_of(request.caller).get(request.id)) is None:
            return _problem(404, "network volume not found")
        self._cloud.delete_volume(volume)
        return Reply(204)

    def _list_registries(self, request: _Request) -> Reply:
        logins = self._cloud.registries_of(request.caller)
        return Reply(200, {"registries": [{"id": id, "name": name} for id, name in logins.items()]})

    def _create_registry(self, request: _Request) -> Reply:
        name, id = request.parse(shapes.CreateRegistry).name, f"reg_{new_id()}"
        self._cloud.registries_of(request.caller)[id] = name
        return Reply(201, {"id": id, "name": name})

    def _delete_registry(self, request: _Request) -> Reply:
        if request.id not in (logins := self._cloud.registries_of(request.caller)):
            return _problem(404, "registry not found")
        if any(pod.settings.registry == request.id for pod in self._cloud.listed(request.caller)):
            return _problem(400, "a pod uses this credential")
        del logins[request.id]
        return Reply(204)

    def _bills(self, request: _Request) -> Reply:
        pods = [pod for pod in self._cloud.rented if pod.account == request.caller.account and not pod.membership]
        wanted = [pod for pod in pods if request.query.get("podId") in (None, pod.id)]
        return Reply(200, pod_billing(wanted, *_period(request)))

    def _cluster_bills(self, request: _Request) -> Reply:
        clusters = [it for it in self._cloud.rented_clusters if it.account == request.caller.account]
        wanted = [it for it in clusters if request.query.get("clusterId") in (None, it.id)]
        return Reply(200, cluster_billing(wanted, *_period(request)))

    def _account(self, request: _Request) -> Reply:
        request.caller.require_account_key()
        return Reply(200, {"id": request.caller.account, "email": "sandbox@example.invalid"})

    def _balance(self, request: _Request) -> Reply:
        request.caller.require_account_key()
        scenario = self._cloud.site.section(RunPod)
        return Reply(200, {"balanceAmount": scenario.balance, "billingMode": scenario.billing_mode})

    def _create(self, request: _Request) -> Reply:
        body = request.parse(shapes.CreatePod)
        volume_id = body.mounts.network[0].volume_id if body.mounts.network else None
        settings = _patched(Settings(), body)
        order = Order(body.name, [], 0, [body.cloud], settings, volume_id=volume_id, data_centers=body.data_center_ids)
        if (gpu := body.gpu) and not body.cpu:
            if gpu.min_cuda_version and gpu.allowed_cuda_versions:
                return _problem(400, "minCudaVersion and allowedCudaVersions are mutually exclusive")
            cuda: dict[str, Any] = {"min_cuda": gpu.min_cuda_version, "allowed_cuda": gpu.allowed_cuda_versions}
            order = replace(order, gpu_types=[gpu.id], gpu_count=gpu.count, **cuda)
            vcpus, memory_gb = (gpu.count * (least or 0) for least in (gpu.min_vcpu_count_per_gpu, gpu.min_ram_per_gpu))
            order = replace(order, vcpus=vcpus, memory_gb=memory_gb)
        elif body.cpu and not gpu:
            flavour = _flavour(body.cpu, settings)
            order = replace(order, gpu_types=[flavour.id], cpu=flavour, vcpus=body.cpu.vcpu_count)
        else:
            return _problem(400, "supply exactly one of gpu and cpu")
        self._check_stop_time(body)
        pod = self._cloud.rent(request.caller, order)
        pod.set_stop_time(body.stop_at)
        return Reply(201, shapes.pod_json(pod, status="PROVISIONING"))

    def _check_stop_time(self, body: shapes.Container) -> None:
        if body.stop_at and body.stop_at <= time.time() + self._cloud.site.section(RunPod).clock_ahead_seconds:
            raise PodError("stopAt must be in the future")

    def _get(self, request: _Request) -> Reply:
        pod = self._find(request)
        if not self._cloud.read(request.caller, pod.id):
            return _problem(404, "pod not found")
        return Reply(200, shapes.pod_json(pod))

    def _update(self, request: _Request) -> Reply:
        body, pod = request.parse(shapes.UpdatePod), self._find(request)
        request.caller.require_account_key()
        refuse_member(pod)
        if body.mounts.network:
            return _problem(400, "a network volume is attached only when a pod is created")
        self._check_stop_time(body)
        if (settings := _patched(pod.settings, body)) != pod.settings:
            self._cloud.edit(request.caller, pod, settings)
        pod.set_stop_time(body.stop_at or pod.stop_at)
        pod.name = body.name or pod.name
        pod.locked = pod.locked if body.locked is None else body.locked
        return Reply(200, shapes.pod_json(pod, status=shapes.status_of(pod)))

    def _delete(self, request: _Request) -> Reply:
        self._cloud.terminate(self._find(request))
        return Reply(204)

    def _act(self, request: _Request) -> Reply:
        action, pod = request.parse(shapes.PodAction).action, self._find(request)
        if action not in shapes.actions_of(pod):
            return _problem(409, f"action {action} is not valid for a pod in status {shapes.status_of(pod)}")
        match action:
            case "terminate":
                return self._delete(request)
            case "stop":
                self._cloud.stop(pod)
            case "start":
                self._cloud.resume(request.caller, pod, pod.gpu_count)
            case "restart":
                self._cloud.edit(request.caller, pod, pod.settings)
        return Reply(200, shapes.pod_json(pod, status=shapes.status_of(pod)))

    def _find(self, request: _Request) -> Pod:
        if request.caller.pod_id not in (None, request.id):
            raise PodError.of("key_lacks_permission")
        if pod := self._cloud.find(request.caller, request.id):
            return pod
        raise Refusal(_problem(404, "pod not found"))

    def _list_gpus(self, request: _Request) -> Reply:
        return Reply(200, {"gpus": [self._gpu(gpu, request.query) for gpu in GPU_TYPES.values()]})

    def _get_gpu(self, request: _Request) -> Reply:
        if request.id not in GPU_TYPES:
            return _problem(404, "GPU type not found")
        return Reply(200, self._gpu(GPU_TYPES[request.id], request.query))

    def _gpu(self, gpu: GpuType, query: dict[str, str]) -> shapes.Json:
        if "include" not in query:
            if query.keys() & {"product", "count", "cloud", "countryCodes", "cudaVersions", "minCudaVersion"}:
                raise Refusal(_problem(400, "these filters are valid only with include=AVAILABILITY"))
            return shapes.gpu_type_json(gpu)
        count, cloud = query.get("count", "1"), query.get("cloud", "SECURE")
        if query["include"] != "AVAILABILITY" or not count.isdecimal() or cloud not in ("SECURE", "COMMUNITY"):
            raise Refusal(_problem(422, "request validation failed"))
        if "product" not in query:
            raise Refusal(_problem(400, "include=AVAILABILITY requires product"))
        places = self._cloud.places_with(gpu.id, cloud) if self._cloud.available(gpu.id, int(count), cloud) else []
        return shapes.gpu_type_json(gpu) | shapes.availability_json(places)

    def _list_cpus(self, request: _Request) -> Reply:
        return Reply(200, {"cpus": [self._cpu(cpu, request.query) for cpu in CPU_TYPES.values()]})

    def _get_cpu(self, request: _Request) -> Reply:
        if request.id not in CPU_TYPES:
            return _problem(404, "CPU type not found")
        return Reply(200, self._cpu(CPU_TYPES[request.id], request.query))

    def _cpu(self, cpu: CpuType, query: dict[str, str]) -> shapes.Json:
        if ("include" in query) != ("product" in query):
            raise Refusal(_problem(400, "include=AVAILABILITY and product require each other"))
        stock = shapes.availability_json(self._cloud.places_with(cpu.id, "SECURE")) if "include" in query else {}
        return shapes.cpu_type_json(cpu) | stock

    def _list_data_centers(self, request: _Request) -> Reply:
        def described(place: str) -> shapes.Json:
            cards = [
                {"id": gpu.id, "name": gpu.display_name, "availability": "HIGH"}
                for gpu in GPU_TYPES.values()
                if request.query.get("include") == "GPU_AVAILABILITY"
                and place in self._cloud.places_with(gpu.id, "SECURE")
            ]
            return {
                "id": place,
                "name": place,
                "region": "EUROPE" if place.startswith("EU") else "NORTH_AMERICA",
                "networkVolumeTypes": DATA_CENTERS[place],
                "compliance": [],
                "globalNetwork": False,
                **({"gpuAvailability": cards} if cards else {}),
            }

        return Reply(200, {"dataCenters": [described(place) for place in DATA_CENTERS]})


def _period(request: _Request) -> tuple[float, str]:
    """The start and the size of bucket that a request for bills asks for."""
    request.caller.require_account_key()
    query = request.query
    try:
        start = parse_rfc3339(query["startTime"]) if "startTime" in query else time.time() - 30 * 86400
    except ValueError:
        raise Refusal(_problem(422, "request validation failed")) from None
    if (bucket := query.get("bucketSize", "day")) not in BUCKET_SECONDS:
        raise Refusal(_problem(400, f"the sandbox has no buckets of a {bucket}"))
    return start, bucket


def _flavour(asked: shapes.Cpu, settings: Settings) -> CpuType:
    cpu, count = CPU_TYPES.get(asked.id), asked.vcpu_count
    if cpu is None or count & (count - 1) or not cpu.least_vcpus <= count <= cpu.most_vcpus:
        raise Refusal(_problem(400, "no CPU flavor has that id and that power of two of vCPUs"))
    if settings.volume_gb:
        raise Refusal(_problem(400, "mounts.persistent is not supported for CPU pods"))
    if settings.disk_gb > cpu.disk_gb_per_vcpu * count:
        raise Refusal(_problem(400, f"disk must be at most {cpu.disk_gb_per_vcpu * count} GB"))
    return cpu


def _patched(settings: Settings, body: shapes.Container) -> Settings:
    if body.mounts.network and body.mounts.persistent:
        raise Refusal(_problem(400, "mounts.persistent and mounts.network are mutually exclusive"))
    if body.template_id:
        raise Refusal(_problem(404, "template not found"))
    volume = body.mounts.persistent
    changes: dict[str, Any] = {
        "image": body.image,
        "registry": body.registry,
        "args": body.args,
        "env": body.env,
        "ports": body.ports,
        "disk_gb": body.disk,
        "volume_gb": volume and volume.size,
        "mount_path": body.mounts.network[0].path if body.mounts.network else volume and volume.path,
    }
    return replace(settings, **{name: value for name, value in changes.items() if value is not None})


def _problem(status: int, detail: str, **more: Any) -> Reply:
    headers = {"Content-Type": "application/problem+json"} | ({"Retry-After": "1"} if status == 429 else {})
    return Reply(status, {"title": HTTPStatus(status).phrase, "status": status, "detail": detail, **more}, headers)


def _concerns_rest(fault: Fault) -> bool:
    """A fault with a wildcard does not apply to REST when its answer has no REST form."""
    recorded = situations("runpod").get(fault.answer) if isinstance(fault.answer, str) else None
    if recorded is None or "*" not in fault.operation:
        return True
    return recorded.status != 410 and (recorded.status != 200 or "errors" in recorded.body)


def _situation(name: str) -> Reply:
    recorded = situations("runpod")[name]
    body = recorded.body
    if isinstance(body, dict) and "errors" in body:
        error = PodError.of(name)
        return _problem(error.rest_status, str(error))
    if isinstance(body, dict) and "detail" in body:
        return _problem(recorded.status, body["detail"])
    if recorded.status == 402:
        return _situation("balance_too_low")
    if recorded.status in (401, 429):
        return _problem(recorded.status, name.replace("_", " "))
    return Reply(recorded.status, body)
