"""Resource policies, of which only the compact placement policy is made here."""

import time
from collections.abc import Callable
from typing import Literal

from sandbox.gce import errors, rules
from sandbox.gce.catalog import ZONES, region_of
from sandbox.gce.errors import LINK, PROJECT, Json
from sandbox.gce.operations import Operations, numeric_id
from sandbox.site import rfc3339

_COMPACT_FAMILIES = ("a2", "a3", "a4", "g2", "g4", "n2")


class _Placement(rules.Body):
    collocation: Literal["COLLOCATED"]


class _Policy(rules.Body):
    name: str
    description: str = ""
    group_placement_policy: _Placement


def policy_path(region: str, name: str) -> str:
    return f"regions/{region}/resourcePolicies/{name}"


class Policies:
    def __init__(self, operations: Operations, users_of: Callable[[str], list[str]]) -> None:
        """`users_of` gives the paths of the VMs that have the policy at a path."""
        self._operations, self._users_of = operations, users_of
        self._resources: dict[str, Json] = {}

    def all(self) -> list[Json]:
        return [self._resources[path] for path in sorted(self._resources)]

    def insert(self, region: str, body: object, request_id: str | None) -> Json:
        if region not in map(region_of, ZONES):
            raise errors.not_found(f"{PROJECT}/regions/{region}")
        policy = rules.parse(_Policy, body)
        rules.check_name("resource.name", policy.name)
        if (path := policy_path(region, policy.name)) in self._resources:
            raise errors.already_exists(f"{PROJECT}/{path}")
        resource = self._resources[path] = policy.model_dump(by_alias=True) | {
            "kind": "compute#resourcePolicy",
            "id": numeric_id(),
            "creationTimestamp": rfc3339(time.time()),
            "region": f"{LINK}/regions/{region}",
            "selfLink": f"{LINK}/{path}",
            "status": "CREATING",
        }

        async def work() -> None:
            resource["status"] = "READY"

        return self._operations.begin("insert", path, resource["id"], request_id, work)

    def delete(self, region: str, name: str, request_id: str | None) -> Json:
        resource = self._get(path := policy_path(region, name))
        if users := self._users_of(path):
            why = f"The resource_policy resource '{PROJECT}/{path}' is already being used by '{PROJECT}/{users[0]}'"
            raise errors.refusal(400, "resourceInUseByAnotherResource", why)

        async def work() -> None:
            self._resources.pop(path, None)

        return self._operations.begin("delete", path, resource["id"], request_id, work)

    def check_use(self, path: str, spec: rules.InstanceSpec, zone: str, *, is_refused: bool) -> None:
        self._get(path)
        field = "resource.instanceProperties.resourcePolicies"
        if is_refused or spec.type_name.partition("-")[0] not in _COMPACT_FAMILIES:
            raise errors.invalid(field, path, f"{spec.type_name} does not support a compact placement policy.")
        if any(not user.startswith(f"zones/{zone}/") for user in self._users_of(path)):
            raise errors.invalid(field, path, "The instances of a compact placement policy must be in one zone.")

    def _get(self, path: str) -> Json:
        if path not in self._resources:
            raise errors.not_found(f"{PROJECT}/{path}")
        return self._resources[path]
