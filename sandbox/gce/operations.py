"""Operations: every change is answered at once and happens later."""

import asyncio
import secrets
import time
import uuid
from collections.abc import Awaitable, Callable

from sandbox.gce.errors import LINK, PROJECT, Json, OperationFailure, invalid, not_found
from sandbox.gce.section import Gcp
from sandbox.site import Site, rfc3339

_WAIT_SECONDS = 120

Work = Callable[[], Awaitable[None]]


def numeric_id() -> str:
    """Too large for a float, so that a client which takes it for a number is found out."""
    return str(10**18 + secrets.randbelow(8 * 10**18))


class Operations:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._operations: dict[str, tuple[Json, asyncio.Task[None]]] = {}
        self._by_request: dict[str, Json] = {}

    def replay(self, request_id: str | None) -> Json | None:
        """The operation that this requestId began before, failed or not."""
        if request_id is None:
            return None
        try:
            valid = uuid.UUID(request_id).int != 0 and len(request_id) == 36
        except ValueError:
            valid = False
        if not valid:
            raise invalid("requestId", request_id, "Must be a valid, non-zero UUID.")
        return self._by_request.get(request_id)

    def begin(
        self, kind: str, target: str, target_id: str, request_id: str | None, work: Work, link: str = LINK
    ) -> Json:
        """`target` is a path under the project, such as zones/Z/instances/NAME."""
        scope = target.rsplit("/", 2)[0]
        name = f"operation-{int(time.time() * 1000)}-{secrets.token_hex(8)}"
        operation: Json = {
            "kind": "compute#operation",
            "id": numeric_id(),
            "name": name,
            "operationType": kind,
            "targetLink": f"{link}/{target}",
            "targetId": target_id,
            "status": "PENDING",
            "progress": 0,
            "insertTime": rfc3339(time.time()),
            "selfLink": f"{link}/{scope}/operations/{name}",
        }
        if scope != "global":
            operation["zone" if scope.startswith("zones/") else "region"] = f"{LINK}/{scope}"
        if request_id:
            operation["clientOperationId"] = request_id
            self._by_request[request_id] = operation
        self._operations[f"{scope}/operations/{name}"] = (
            operation,
            self._site.spawn(self._run(operation, work)),
        )
        return dict(operation)

    async def _run(self, operation: Json, work: Work) -> None:
        operation.update(status="RUNNING", startTime=rfc3339(time.time()))
        await asyncio.sleep(self._site.section(Gcp).operation_seconds)
        try:
            await work()
        except OperationFailure as failure:
            operation.update(failure.fields)
        operation.update(status="DONE", progress=100, endTime=rfc3339(time.time()))

    def note(self, kind: str, target: str, target_id: str) -> None:
        """An operation that Compute itself has made, such as a preemption."""

        async def nothing() -> None:
            pass

        self.begin(kind, target, target_id, None, nothing)

    def within(self, scope: str) -> list[Json]:
        return [operation for path, (operation, _) in self._operations.items() if path.startswith(f"{scope}/")]

    def get(self, path: str) -> Json:
        if path not in self._operations:
            raise not_found(f"{PROJECT}/{path}")
        return self._operations[path][0]

    async def wait(self, path: str) -> Json:
        operation = self.get(path)
        await asyncio.wait([self._operations[path][1]], timeout=_WAIT_SECONDS)
        return operation
