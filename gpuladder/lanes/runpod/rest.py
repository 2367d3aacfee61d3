"""RunPod's REST API, version 2."""

import re
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from gpuladder.core.clock import Clock
from gpuladder.core.errors import CloudError, CredentialsError, GpuladderError, OutcomeUnknownError, TryElsewhereError
from gpuladder.core.records import Machine, Record, Status
from gpuladder.lanes.runpod.api import (
    FIX_KEY,
    Access,
    GpuType,
    NoSuchPodError,
    PodSpec,
    UnknownRefusalError,
    as_machine,
    check_status,
    refusal_in,
)
from gpuladder.local.http import Http, M

_STATUS: dict[str, Status] = {"RUNNING": "running", "EXITED": "stopped", "ERROR": "failed"}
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


class _Mounts(Record):
    persistent: _Volume | None = None


class _Pod(Record):
    id: str
    name: str
    status: str
    cost: float
    gpu: _Gpu | None = None
    env: dict[str, str] | None = None
    ssh: _Ssh | None = None
    mounts: _Mounts | None = None
    created_at: datetime | None = None
    started_at: datetime | None = None

    def as_machine(self) -> Machine:
        direct = self.ssh.direct if self.ssh else None
        return as_machine(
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
        )


class _Variables(Record):
    env: dict[str, str]


class _Pagination(Record):
    has_next_page: bool = False
    next_cursor: str | None = None


class _Pods(Record):
    pods: list[_Pod]
    pagination: _Pagination | None = None


class _Account(Record):
    id: str


class _Balance(Record):
    balance_amount: float
    billing_mode: str


class _Stock(Record):
    availability: str = ""


class _GpuType(Record):
    id: str
    memory: float
    secure: bool
    community: bool
    price: dict[str, float | None]


class _Catalog(Record):
    gpus: list[_GpuType]


class _Problem(Record):
    detail: str = ""
    errors: list[str] = []


class Rest:
    def __init__(self, access: Access, http: Http, clock: Clock) -> None:
        self._access = access
        self._http = http
        self._clock = clock
        self._spacing = 0.0
        self._next_read = 0.0
        # The Community pods that we made. This API cannot ask for a host that has a public address.
        self.perhaps_private: set[str] = set()

    def account(self) -> str | None:
        """None for a key that lacks `account:read`, which nothing else needs."""
        try:
            return self._get(_Account, "/account").id
        except (ForbiddenError, NoSuchRouteError):
            return None

    def balance(self) -> float:
        return self._get(_Balance, "/billing/balance").balance_amount

    def is_invoiced(self) -> bool:
        """Whether the account is invoiced, and so can rent whatever its balance. Only REST tells this."""
        return self._get(_Balance, "/billing/balance").billing_mode == "POSTPAID"

    def gpu_types(self) -> list[GpuType]:
        return [
            GpuType(
                gpu.id,
                gpu.memory,
                {
                    cloud.upper(): price
                    for cloud, offered in (("secure", gpu.secure), ("community", gpu.community))
                    if offered and (price := gpu.price.get(cloud))
                },
            )
            for gpu in self._get(_Catalog, "/catalog/gpus").gpus
        ]

    def pods(self) -> list[Machine]:
        query = {"includeClusterPods": "true"}
        listed: dict[str, _Pod] = {}
        for _ in range(_MAX_PAGES):
            page = self._get(_Pods, f"/pods?{urlencode(query)}")
            listed |= {pod.id: pod for pod in page.pods}
            if not (page.pagination and page.pagination.has_next_page):
                return [pod.as_machine() for pod in listed.values() if pod.status != "TERMINATED"]
            if not page.pagination.next_cursor:
                break
            query["cursor"] = page.pagination.next_cursor
        raise OutcomeUnknownError("RunPod's list of pods has a next page that cannot be reached")

    def pod(self, pod_id: str) -> Machine | None:
        if (early := self._next_read - self._clock.now()) > 0:
            self._clock.sleep(early)
        try:
            pod = self._get(_Pod, _path(pod_id))
        except NoSuchPodError:
            return None
        self._next_read = self._clock.now() + self._spacing
        return None if pod.status == "TERMINATED" else pod.as_machine()

    def create(self, spec: PodSpec) -> Machine:
        """REST has no cloud type ALL, so SECURE and COMMUNITY are tried in turn."""
        refusals: list[GpuladderError] = []
        for cloud in ("SECURE", "COMMUNITY") if spec.cloud == "ALL" else (spec.cloud,):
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
        self._change("POST", f"{_path(pod_id)}/action", {"action": "stop"})

    def resume(self, pod_id: str, gpu_count: int) -> None:
        self._change("POST", f"{_path(pod_id)}/action", {"action": "start"})

    def resume_without_gpus(self, pod_id: str) -> bool:
        return False

    def set_variable(self, pod_id: str, name: str, value: str) -> None:
        """`env` is replaced as a whole."""
        self._change("PATCH", _path(pod_id), {"env": self._get(_Variables, _path(pod_id)).env | {name: value}})

    def terminate(self, pod_id: str) -> None:
        self._change("DELETE", _path(pod_id))

    def _create(self, spec: PodSpec, cloud: str) -> Machine:
        wanted = {
            "name": spec.name,
            "image": spec.image,
            "cloud": cloud,
            "gpu": {"id": spec.gpu_id, "count": spec.gpu_count, "minCudaVersion": spec.min_cuda},
            "args": spec.args,
            "env": spec.env,
            "disk": spec.container_disk_gb,
            "mounts": {"persistent": {"size": spec.volume_gb, "path": spec.volume_path}},
            "ports": ["22/tcp"],
            "startSsh": True,
        }
        pod = self._http.parse(_Pod, self._change("POST", "/pods", wanted))
        if cloud == "COMMUNITY":
            self.perhaps_private.add(pod.id)
        return pod.as_machine()

    def _is_sold_out(self, spec: PodSpec, cloud: str) -> bool:
        """A shortage has no code of its own, and its wording changes, so the catalog is asked."""
        query = {"include": "AVAILABILITY", "product": "POD", "count": spec.gpu_count, "cloud": cloud}
        path = f"/catalog/gpus/{quote(spec.gpu_id, safe='')}?{urlencode(query | {'minCudaVersion': spec.min_cuda})}"
        try:
            return self._get(_Stock, path).availability in ("NONE", "LOW")
        except (CloudError, CredentialsError):
            return False

    def _get(self, model: type[M], path: str) -> M:
        return self._http.retried(lambda: self._http.parse(model, self._once("GET", path)))

    def _change(self, method: str, path: str, body: dict[str, Any] | None = None) -> bytes:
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
            scope = f"{re.split('[/?]', path)[1]}:{'read' if method == 'GET' else 'write'}"
            raise ForbiddenError(f"RunPod forbids this key a call that takes the scope {scope} (HTTP 403). {FIX_KEY}")
        if reply.status_code not in (400, 409, 422):
            kind = NoSuchRouteError if reply.status_code == 404 else CloudError
            raise kind(f"RunPod answered HTTP {reply.status_code} to {method} {path}")
        problem = self._http.parse(_Problem, reply.content)
        refusal = refusal_in("; ".join([problem.detail, *problem.errors]), access)
        unclear = reply.status_code == 400 and isinstance(refusal, UnknownRefusalError)
        raise BadRequestError(str(refusal)) if unclear else refusal


def _spacing(header: str) -> float:
    """The pause that leaves half of a scarce quota to the user's other runs. Each window reads `"minute";r=9;t=40`."""
    windows = [(int(left), int(seconds)) for left, seconds in re.findall(r";\s*r=(\d+);\s*t=(\d+)", header)]
    pauses = [2 * seconds / (left + 1) for left, seconds in windows if left < _LOW_QUOTA]
    return min(max(pauses, default=0), _MAX_SPACING_SECONDS)


def _path(pod_id: str) -> str:
    return f"/pods/{quote(pod_id, safe='')}"
