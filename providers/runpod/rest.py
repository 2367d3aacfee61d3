"""RunPod's REST API, version 2."""

from datetime import datetime
from typing import Any
from urllib.parse import quote

from ladder.errors import CloudError, CredentialsError, TryElsewhereError
from ladder.records import Machine, Record, Status
from providers.http import Http, M
from providers.runpod.api import (
    FIX_KEY,
    Access,
    GpuType,
    NoSuchPodError,
    PodSpec,
    as_machine,
    check_status,
    refusal_in,
)

_STATUS: dict[str, Status] = {"RUNNING": "running", "EXITED": "stopped", "ERROR": "stopped"}


class ForbiddenError(CredentialsError):
    pass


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


class _Pods(Record):
    pods: list[_Pod]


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
    def __init__(self, access: Access, http: Http) -> None:
        self._access = access
        self._http = http

    def account(self) -> str | None:
        """This API has no word for who we are, so the call only proves the key."""
        self.gpu_types()
        return None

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
        listed = self._get(_Pods, "/pods?includeClusterPods=true").pods
        return [pod.as_machine() for pod in listed if pod.status != "TERMINATED"]

    def pod(self, pod_id: str) -> Machine | None:
        try:
            pod = self._get(_Pod, _path(pod_id))
        except NoSuchPodError:
            return None
        return None if pod.status == "TERMINATED" else pod.as_machine()

    def create(self, spec: PodSpec) -> Machine:
        """There is no ALL here, so the clouds are tried in turn."""
        refusals: list[TryElsewhereError | ForbiddenError] = []
        for cloud in ("SECURE", "COMMUNITY") if spec.cloud == "ALL" else (spec.cloud,):
            try:
                return self._create(spec, cloud)
            except (TryElsewhereError, ForbiddenError) as refusal:
                refusals.append(refusal)
        # An account may be shut out of one pool. Shut out of them all, it is the key that is wrong.
        raise next((refusal for refusal in refusals if isinstance(refusal, TryElsewhereError)), refusals[0])

    def stop(self, pod_id: str) -> None:
        self._change("POST", f"{_path(pod_id)}/action", {"action": "stop"})

    def resume(self, pod_id: str, gpu_count: int) -> None:
        self._change("POST", f"{_path(pod_id)}/action", {"action": "start"})

    def terminate(self, pod_id: str) -> None:
        self._change("DELETE", _path(pod_id))

    def _create(self, spec: PodSpec, cloud: str) -> Machine:
        wanted = {
            "name": spec.name,
            "image": spec.image,
            "cloud": cloud,
            "gpu": {"id": spec.gpu_id, "count": spec.gpu_count, "minCudaVersion": spec.min_cuda},
            "args": spec.start_command,
            "env": spec.env,
            "disk": spec.container_disk_gb,
            "mounts": {"persistent": {"size": spec.volume_gb, "path": spec.volume_path}},
            "ports": ["22/tcp"],
            "startSsh": True,
        }
        return self._http.parse(_Pod, self._change("POST", "/pods", wanted)).as_machine()

    def _get(self, model: type[M], path: str) -> M:
        return self._http.retried(lambda: self._http.parse(model, self._once("GET", path)))

    def _change(self, method: str, path: str, body: dict[str, Any] | None = None) -> bytes:
        return self._http.retried(lambda: self._once(method, path, body), repeatable=False)

    def _once(self, method: str, path: str, body: dict[str, Any] | None = None) -> bytes:
        access = self._access
        reply = self._http.send(method, f"{access.base_url}/v2{path}", access.key, json=body, headers=access.headers)
        check_status(reply)
        if reply.ok:
            return reply.content
        if reply.status_code == 404 and path.startswith("/pods/"):
            raise NoSuchPodError("RunPod shows no such pod")
        if reply.status_code == 403:
            raise ForbiddenError(f"RunPod forbids this key to {method} {path} (HTTP 403). {FIX_KEY}")
        if reply.status_code not in (400, 409, 422):
            raise CloudError(f"RunPod answered HTTP {reply.status_code} to {method} {path}")
        # A 400 is either no capacity or a broken rule, and only its wording tells which.
        problem = self._http.parse(_Problem, reply.content)
        raise refusal_in("; ".join([problem.detail, *problem.errors]), access)


def _path(pod_id: str) -> str:
    return f"/pods/{quote(pod_id, safe='')}"
