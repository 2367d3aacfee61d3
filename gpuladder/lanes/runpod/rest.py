"""RunPod's REST API, version 2."""

import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from gpuladder.core.caller import Caller
from gpuladder.core.costs import Bill
from gpuladder.core.errors import CloudError, CredentialsError, GpuladderError, OutcomeUnknownError, TryElsewhereError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.records import Machine
from gpuladder.lanes.runpod import rest_replies as replies
from gpuladder.lanes.runpod.api import (
    FIX_KEY,
    Access,
    Listing,
    NoSuchPodError,
    PodSpec,
    UnknownRefusalError,
    as_stock,
    check_status,
    refusal_in,
)
from gpuladder.lanes.runpod.types import CLOUDS, CpuType, GpuType
from gpuladder.local.http import Http, M

P = TypeVar("P", bound=replies.Page)

_WITH_STOCK: dict[str, object] = {"include": "AVAILABILITY", "product": "POD"}
# Where a scope is not named after the path.
_SCOPES = {"network-volumes": "volumes", "registries": "secrets"}
_MAX_PAGES = 100
# With fewer requests than this left in a window of the user's quota, reads of a pod are spread out.
_LOW_QUOTA = 30
_MAX_SPACING_SECONDS = 30


class ForbiddenError(CredentialsError):
    pass


class NoSuchRouteError(CloudError):
    pass


class BadRequestError(UnknownRefusalError):
    """A 400 in unknown words, which is either no capacity or a broken rule."""


class Rest:
    def __init__(self, access: Access, http: Http, caller: Caller) -> None:
        self._access = access
        self._http = http
        self._caller = caller
        self._spacing = 0.0
        self._next_read = 0.0
        # The Community pods that we made. This API cannot ask for a host that has a public address.
        self.perhaps_private: set[str] = set()

    def account(self) -> str | None:
        """None for a key that lacks `account:read`, which nothing else needs."""
        try:
            return self.get(replies.Account, "/account").id
        except (ForbiddenError, NoSuchRouteError):
            return None

    def balance(self) -> float:
        return self.get(replies.Balance, "/billing/balance").balance_amount

    def is_invoiced(self) -> bool:
        """Whether the account is invoiced, and so can rent whatever its balance. Only REST tells this."""
        return self.get(replies.Balance, "/billing/balance").billing_mode == "POSTPAID"

    def gpu_types(self, count: int, min_cuda: str, clouds: Sequence[str] = CLOUDS) -> list[GpuType]:
        """Stock takes one call for each cloud."""

        def ask(cloud: str) -> replies.GpuCatalog:
            query = _WITH_STOCK | {"count": count, "cloud": cloud, "minCudaVersion": min_cuda}
            return self.get(replies.GpuCatalog, f"/catalog/gpus?{urlencode(query)}")

        found: dict[str, GpuType] = {}
        with ThreadPoolExecutor(len(clouds)) as pool:
            for cloud, catalog in zip(clouds, pool.map(ask, clouds), strict=True):
                for listed in catalog.gpus:
                    gpu = found.setdefault(listed.id, listed.as_gpu_type())
                    gpu.stock[cloud] = as_stock(listed.availability)
                    gpu.data_centers.update(listed.by_data_center if cloud == "SECURE" else {})
        return list(found.values())

    def cpu_types(self) -> list[CpuType]:
        return [
            CpuType(
                cpu.id,
                cpu.vcpu.min,
                cpu.vcpu.max,
                cpu.ram_gb_per_vcpu,
                cpu.price.secure_per_vcpu,
                as_stock(cpu.availability),
                cpu.by_data_center,
            )
            for cpu in self.get(replies.CpuCatalog, f"/catalog/cpus?{urlencode(_WITH_STOCK)}").cpus
        ]

    def bills(self, since: float) -> list[Bill]:
        """By the day, since the reply has a record for every pod of the account in every bucket."""
        query = urlencode({"startTime": rfc3339(since), "bucketSize": "day"})
        return [it.as_bill(it.pod_id) for it in self.get(replies.Bills, f"/billing/pods?{query}").records]

    def pods(self) -> Listing:
        listed = {
            pod.id: pod for page in self.pages(replies.Pods, "/pods", includeClusterPods="true") for pod in page.pods
        }
        return Listing([pod.as_machine() for pod in listed.values() if pod.status != "TERMINATED"])

    def pages(self, model: type[P], path: str, **query: str) -> Iterator[P]:
        for _ in range(_MAX_PAGES):
            yield (page := self.get(model, f"{path}?{urlencode(query)}".rstrip("?")))
            if not (page.pagination and page.pagination.has_next_page):
                return
            if not page.pagination.next_cursor:
                break
            query["cursor"] = page.pagination.next_cursor
        raise OutcomeUnknownError(f"RunPod's list of {path[1:]} has a next page that cannot be reached")

    def pod(self, pod_id: str) -> Machine | None:
        if (early := self._next_read - self._caller.clock.now()) > 0:
            self._caller.sleep(early)
        try:
            pod = self.get(replies.Pod, _path(pod_id))
        except NoSuchPodError:
            return None
        self._next_read = self._caller.clock.now() + self._spacing
        return None if pod.status == "TERMINATED" else pod.as_machine()

    def create(self, spec: PodSpec) -> Machine:
        """REST has no cloud type ALL, so SECURE and COMMUNITY are tried in turn."""
        refusals: list[GpuladderError] = []
        for cloud in CLOUDS if spec.cloud == "ALL" else (spec.cloud,):
            try:
                return self._create(spec, cloud)
            except (TryElsewhereError, ForbiddenError) as refusal:
                refusals.append(refusal)
            except BadRequestError as refusal:
                sold_out = self._is_sold_out(spec, cloud)
                refusals.append(TryElsewhereError("no-capacity", str(refusal)) if sold_out else refusal)
        # One pool may shut an account out, or refuse a request. Where all do, the key or the request is wrong.
        raise next((refusal for refusal in refusals if isinstance(refusal, TryElsewhereError)), refusals[0])

    def stop(self, pod_id: str) -> None:
        self.change("POST", f"{_path(pod_id)}/action", {"action": "stop"})

    def resume(self, pod_id: str, gpu_count: int) -> None:
        self.change("POST", f"{_path(pod_id)}/action", {"action": "start"})

    def resume_without_gpus(self, pod_id: str) -> bool:
        return False

    def set_variable(self, pod_id: str, name: str, value: str) -> None:
        """`env` is replaced as a whole."""
        self.change("PATCH", _path(pod_id), {"env": self.get(replies.Variables, _path(pod_id)).env | {name: value}})

    def stop_time(self, pod_id: str) -> int | None:
        when = self.get(replies.StopTime, _path(pod_id)).stop_at
        return int(when.timestamp()) if when else None

    def set_stop_time(self, pod_id: str, epoch: int) -> None:
        """Unlike other changes, it leaves the container running, and is safe to send twice."""
        self._http.retried(lambda: self._once("PATCH", _path(pod_id), {"stopAt": rfc3339(epoch)}))

    def terminate(self, pod_id: str) -> None:
        self.change("DELETE", _path(pod_id))

    def _create(self, spec: PodSpec, cloud: str) -> Machine:
        wanted: dict[str, Any] = {
            "name": spec.name,
            "image": spec.image,
            "cloud": cloud,
            "args": spec.args,
            "env": spec.env,
            "disk": spec.container_disk_gb,
            "ports": ["22/tcp"],
            "startSsh": True,
        }
        wanted |= {"registry": spec.registry_id} if spec.registry_id else {}
        if spec.cpu_id:
            wanted["cpu"] = {"id": spec.cpu_id, "vcpuCount": spec.cpus}
        else:
            wanted["gpu"] = {"id": spec.gpu_id, "count": spec.gpu_count, "minCudaVersion": spec.min_cuda}
            least = {"minVcpuCountPerGpu": spec.cpus, "minRamPerGpu": spec.memory_gb}
            wanted["gpu"] |= {key: math.ceil(total / spec.gpu_count) for key, total in least.items() if total}
        pod = self._http.parse(replies.Pod, self._post_pod(wanted | mounts_of(spec), spec.stop_at))
        if cloud == "COMMUNITY":
            self.perhaps_private.add(pod.id)
        return pod.as_machine()

    def _post_pod(self, wanted: dict[str, Any], stop_at: int | None) -> bytes:
        """RunPod's guide has `stopAt`, but no schema that we have seen does. A refusal of it must not stop renting."""
        try:
            return self.change("POST", "/pods", wanted | ({"stopAt": rfc3339(stop_at)} if stop_at else {}))
        except UnknownRefusalError as refusal:
            if "stopAt" not in str(refusal):
                raise
        return self.change("POST", "/pods", wanted)

    def _is_sold_out(self, spec: PodSpec, cloud: str) -> bool:
        """A shortage has no code of its own, and its wording changes, so the catalog is asked."""
        query = _WITH_STOCK | {"count": spec.gpu_count, "cloud": cloud, "minCudaVersion": spec.min_cuda}
        path = f"/catalog/gpus/{quote(spec.gpu_id, safe='')}?{urlencode(query)}"
        if spec.cpu_id:
            path = f"/catalog/cpus/{quote(spec.cpu_id, safe='')}?{urlencode(_WITH_STOCK | {'vcpuCount': spec.cpus})}"
        try:
            listed = self.get(replies.Stocked, path)
        except (CloudError, CredentialsError):
            return False
        if volume := spec.network_volume:
            return listed.by_data_center.get(volume.data_center, "none") in ("none", "low")
        return listed.availability in ("NONE", "LOW")

    def get(self, model: type[M], path: str) -> M:
        return self._http.retried(lambda: self._http.parse(model, self._once("GET", path)))

    def change(self, method: str, path: str, body: dict[str, Any] | None = None) -> bytes:
        return self._http.retried(lambda: self._once(method, path, body), repeatable=False)

    def _once(self, method: str, path: str, body: dict[str, Any] | None = None) -> bytes:
        access = self._access
        reply = self._http.send(method, f"{access.base_url}/v2{path}", access.key, json=body, headers=access.headers)
        self._spacing = _spacing(reply.headers.get("RateLimit", ""))
        check_status(reply)
        if reply.ok:
            return reply.content
        if reply.status_code == 404 and path.startswith("/pods/"):
            raise NoSuchPodError("RunPod shows no such pod")
        if reply.status_code == 403:
            group = re.split("[/?]", path)[1]
            scope = f"{_SCOPES.get(group, group)}:{'read' if method == 'GET' else 'write'}"
            fix = FIX_KEY if group in ("pods", "catalog") else "Export a RUNPOD_API_KEY that has it."
            raise ForbiddenError(f"RunPod forbids this key a call that takes the scope {scope} (HTTP 403). {fix}")
        if reply.status_code not in (400, 409, 422):
            kind = NoSuchRouteError if reply.status_code == 404 else CloudError
            raise kind(f"RunPod answered HTTP {reply.status_code} to {method} {path}")
        problem = self._http.parse(replies.Problem, reply.content)
        refusal = refusal_in("; ".join([problem.detail, *problem.errors]), access)
        unclear = reply.status_code == 400 and isinstance(refusal, UnknownRefusalError)
        raise BadRequestError(str(refusal)) if unclear else refusal


def mounts_of(spec: PodSpec) -> dict[str, Any]:
    """A network volume also fixes the data centre."""
    if volume := spec.network_volume:
        mount = {"volumeId": volume.id, "path": spec.volume_path}
        return {"mounts": {"network": [mount]}, "dataCenterIds": [volume.data_center]}
    return {} if spec.cpu_id else {"mounts": {"persistent": {"size": spec.volume_gb, "path": spec.volume_path}}}


def _spacing(header: str) -> float:
    """The pause that leaves half of a scarce quota to the user's other runs. Each window reads `"minute";r=9;t=40`."""
    windows = [(int(left), int(seconds)) for left, seconds in re.findall(r";\s*r=(\d+);\s*t=(\d+)", header)]
    pauses = [2 * seconds / (left + 1) for left, seconds in windows if left < _LOW_QUOTA]
    return min(max(pauses, default=0), _MAX_SPACING_SECONDS)


def _path(pod_id: str) -> str:
    return f"/pods/{quote(pod_id, safe='')}"
