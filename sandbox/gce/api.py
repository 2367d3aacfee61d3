"""The routes of Compute v1, Resource Manager's test of permissions, and Google's token endpoint."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs

from aiohttp import web

from sandbox.calls import Call, Refusal, Reply, bearer, read_body
from sandbox.credentials import GOOGLE_HOST_PROJECT, GOOGLE_PROJECT, GOOGLE_TOKEN
from sandbox.faults import Gateway
from sandbox.gce import errors
from sandbox.gce.bulk import bulk_insert
from sandbox.gce.catalog import CARDS, GLOBAL_METRIC, REGIONAL_METRICS, ZONES, region_of
from sandbox.gce.cloud import ComputeCloud
from sandbox.gce.errors import LINK, PROJECT, Json, OperationFailure
from sandbox.gce.identity import identity_routes
from sandbox.gce.listing import page
from sandbox.gce.operations import numeric_id
from sandbox.gce.vm import Vm

_COMPUTE = "/compute/v1/projects/{project}"
_GRANTS = {"urn:ietf:params:oauth:grant-type:jwt-bearer": "assertion", "refresh_token": "refresh_token"}


@dataclass(frozen=True)
class _Request:
    project: str
    zone: str
    region: str
    name: str
    query: dict[str, str]
    body: Any

    @property
    def id(self) -> str | None:
        return self.query.get("requestId")

    @property
    def scope(self) -> str:
        if self.region:
            return f"regions/{self.region}"
        return f"zones/{self.zone}" if self.zone else "global"

    @property
    def operation(self) -> str:
        return f"{self.scope}/operations/{self.name}"


_Handler = Callable[[_Request], Json | Awaitable[Json]]


class ComputeApi:
    def __init__(self, cloud: ComputeCloud, gateway: Gateway) -> None:
        self._cloud = cloud
        self._gateway = gateway

    def routes(self) -> list[web.RouteDef]:
        cloud, operations, firewalls = self._cloud, self._cloud.operations, self._cloud.firewalls_of
        vms, vm = "/zones/{zone}/instances", self._vm
        one, rules = vms + "/{name}", "/global/firewalls"
        policies, in_region = cloud.policies, "/regions/{region}/resourcePolicies"
        table: list[tuple[str, str, str, _Handler]] = [
            ("projects.get", "GET", "", self._project),
            ("regions.get", "GET", "/regions/{name}", self._region),
            ("instances.aggregatedList", "GET", "/aggregated/instances", self._aggregated),
            ("acceleratorTypes.aggregatedList", "GET", "/aggregated/acceleratorTypes", _accelerators),
            ("instances.list", "GET", vms, lambda r: _listed("instance", self._instances(r.zone), r)),
            ("instances.insert", "POST", vms, lambda r: cloud.insert(r.zone, r.body, r.id)),
            ("instances.bulkInsert", "POST", f"{vms}/bulkInsert", lambda r: bulk_insert(cloud, r.zone, r.body, r.id)),
            ("resourcePolicies.insert", "POST", in_region, lambda r: policies.insert(r.region, r.body, r.id)),
            (
                "resourcePolicies.delete",
                "DELETE",
                in_region + "/{name}",
                lambda r: policies.delete(r.region, r.name, r.id),
            ),
            ("resourcePolicies.aggregatedList", "GET", "/aggregated/resourcePolicies", self._policies),
            ("instances.get", "GET", one, lambda r: vm(r).resource()),
            ("instances.delete", "DELETE", one, lambda r: cloud.delete(vm(r), r.id)),
            ("instances.start", "POST", f"{one}/start", lambda r: cloud.start(vm(r), r.id)),
            ("instances.stop", "POST", f"{one}/stop", self._stop),
            (
                "instances.setLabels",
                "POST",
                f"{one}/setLabels",
                lambda r: cloud.set_labels(vm(r), r.body, r.id),
            ),
            ("instances.setMetadata", "POST", f"{one}/setMetadata", lambda r: cloud.set_metadata(vm(r), r.body, r.id)),
            ("instances.getGuestAttributes", "GET", f"{one}/getGuestAttributes", self._guest_attributes),
            (
                "zoneOperations.list",
                "GET",
                "/zones/{zone}/operations",
                lambda r: _listed("operation", operations.within(r.scope), r),
            ),
            ("disks.get", "GET", "/zones/{zone}/disks/{name}", lambda r: vm(r).boot_disk()),
            ("firewalls.list", "GET", rules, lambda r: _listed("firewall", firewalls[r.project].all(), r)),
            ("firewalls.insert", "POST", rules, lambda r: firewalls[r.project].insert(r.body, r.id)),
            ("firewalls.get", "GET", rules + "/{name}", lambda r: firewalls[r.project].get(r.name)),
            ("firewalls.patch", "PATCH", rules + "/{name}", lambda r: firewalls[r.project].patch(r.name, r.body, r.id)),
            ("firewalls.delete", "DELETE", rules + "/{name}", lambda r: firewalls[r.project].delete(r.name, r.id)),
        ]
        for kind, scope in (("zone", "/zones/{zone}"), ("region", "/regions/{region}"), ("global", "/global")):
            group = f"{kind}Operations"
            path = scope + "/operations/{name}"
            table.append((f"{group}.get", "GET", path, lambda r: operations.get(r.operation)))
            table.append((f"{group}.wait", "POST", f"{path}/wait", lambda r: operations.wait(r.operation)))
        test = "/cloudresourcemanager/v1/projects/{project}:testIamPermissions"
        return [
            *(self._route(name, method, _COMPUTE + path, handle) for name, method, path, handle in table),
            self._route("projects.testIamPermissions", "POST", test, self._test_permissions),
            web.post("/oauth2/token", self._token),
            web.put(
                "/metadata/{id}/computeMetadata/v1/instance/guest-attributes/{namespace}/{key}",
                self._set_guest_attribute,
            ),
            *identity_routes(cloud),
        ]

    def _route(self, operation: str, method: str, path: str, handle: _Handler) -> web.RouteDef:
        async def serve(request: web.Request) -> web.Response:
            call = await _call(request, operation)
            names = request.match_info
            zone, region, name = (names.get(key, "") for key in ("zone", "region", "name"))
            asked = _Request(names["project"], zone, region, name, call.query, call.body)

            async def perform() -> Reply:
                _check_access(request, operation, self._cloud.denied(asked.project))
                body = self._cloud.operations.replay(asked.id) or handle(asked)
                return Reply(200, body if isinstance(body, dict) else await body)

            return await self._gateway.serve(
                request, call, perform, lambda name: self._situation(name, operation, asked)
            )

        return web.route(method, path, serve)

    def _situation(self, situation: str, operation: str, request: _Request) -> Reply:
        name = request.name or (str(request.body.get("name")) if isinstance(request.body, dict) else "vm")
        reply = errors.recorded(situation, request.zone or "us-central1-a", name)
        if reply.body.get("kind") != "compute#operation":
            return reply
        failure = OperationFailure(reply.body)
        group, _, verb = operation.partition(".")
        if group.endswith("Operations"):
            return Reply(200, {**reply.body, "name": request.name})

        async def fail() -> None:
            raise failure

        target = f"{request.scope}/{group}/{name}"
        return Reply(200, self._cloud.operations.begin(verb, target, numeric_id(), request.id, fail))

    async def _token(self, request: web.Request) -> web.Response:
        call = await _call(request, "oauth.token")
        form, call.body = parse_qs(str(call.body)), None

        async def perform() -> Reply:
            if _GRANTS.get(form.get("grant_type", [""])[0]) not in form:
                return Reply(400, {"error": "invalid_grant", "error_description": "Bad Request"})
            return Reply(200, {"access_token": GOOGLE_TOKEN, "expires_in": 3599, "token_type": "Bearer"})

        return await self._gateway.serve(
            request,
            call,
            perform,
            errors.recorded,
            # The token service is not Compute, so an outage of "*" leaves it up.
            concerns=lambda fault: fault.operation != "*",
        )

    def _test_permissions(self, request: _Request) -> Json:
        held = [name for name in request.body["permissions"] if name not in self._cloud.denied(request.project)]
        return {"permissions": held} if held else {}

    def _vm(self, request: _Request) -> Vm:
        return self._cloud.get(request.zone, request.name)

    def _stop(self, request: _Request) -> Json:
        return self._cloud.stop(self._vm(request), request.query.get("discardLocalSsd"), request.id)

    def _project(self, _: _Request) -> Json:
        quotas = [self._cloud.quota(GLOBAL_METRIC, None)]
        return {
            "kind": "compute#project",
            "id": "123",
            "name": GOOGLE_PROJECT,
            "selfLink": LINK,
            "quotas": quotas,
        }

    def _region(self, request: _Request) -> Json:
        zones = [f"{LINK}/zones/{zone}" for zone in ZONES if region_of(zone) == request.name]
        if not zones:
            raise errors.not_found(f"{PROJECT}/regions/{request.name}")
        quotas = [self._cloud.quota(metric, request.name) for metric in REGIONAL_METRICS]
        return {
            "kind": "compute#region",
            "name": request.name,
            "status": "UP",
            "zones": zones,
            "quotas": quotas,
        }

    def _instances(self, zone: str | None = None) -> list[Json]:
        return [vm.resource() for _, vm in sorted(self._cloud.vms.items()) if zone in (None, vm.zone)]

    def _aggregated(self, request: _Request) -> Json:
        found, more = page(self._instances(), request.query)
        items = {}
        for zone in ZONES:
            here = [instance for instance in found if instance["zone"].endswith(zone)]
            empty = {
                "code": "NO_RESULTS_ON_PAGE",
                "message": f"There are no results for scope 'zones/{zone}'.",
            }
            items[f"zones/{zone}"] = {"instances": here} if here else {"warning": empty}
        return {"kind": "compute#instanceAggregatedList", "items": items, **more}

    def _policies(self, request: _Request) -> Json:
        found, more = page(self._cloud.policies.all(), request.query)
        items: Json = {}
        for policy in found:
            scope = items.setdefault(policy["region"].removeprefix(f"{LINK}/"), {"resourcePolicies": []})
            scope["resourcePolicies"].append(policy)
        return {"kind": "compute#resourcePolicyAggregatedList", "items": items, **more}

    def _guest_attributes(self, request: _Request) -> Json:
        vm, path = self._vm(request), request.query.get("queryPath", "")
        written = dict(vm.guest_attributes)
        if vm.published_host_key:
            algorithm, value = vm.published_host_key.split()[:2]
            written["hostkeys", algorithm] = value
        items = [
            {"namespace": namespace, "key": key, "value": value}
            for (namespace, key), value in written.items()
            if path.rstrip("/") in ("", namespace)
        ]
        if not items:
            raise errors.refusal(404, "notFound", f"The resource '{path}' of type 'Guest Attribute' was not found.")
        return {"kind": "compute#guestAttributes", "queryPath": path, "queryValue": {"items": items}}

    async def _set_guest_attribute(self, request: web.Request) -> web.Response:
        """A VM's own metadata server."""
        names = request.match_info
        vm = next((vm for vm in self._cloud.vms.values() if vm.id == names["id"]), None)
        if not (vm and vm.has_guest_attributes and request.headers.get("Metadata-Flavor") == "Google"):
            return web.Response(status=403)
        vm.guest_attributes[names["namespace"], names["key"]] = await request.text()
        return web.Response()


def _accelerators(request: _Request) -> Json:
    listed = [
        {"kind": "compute#acceleratorType", "name": card.accelerator, "zone": f"{LINK}/zones/{zone}"}
        for zone in ZONES
        for card in CARDS
        if zone in card.zones
    ]
    found, more = page(listed, request.query)
    items: Json = {}
    for accelerator in found:
        scope = items.setdefault(accelerator["zone"].removeprefix(f"{LINK}/"), {"acceleratorTypes": []})
        scope["acceleratorTypes"].append(accelerator)
    return {"kind": "compute#acceleratorTypeAggregatedList", "items": items, **more}


async def _call(request: web.Request, operation: str) -> Call:
    call = Call.of(request, "gcp", operation, await read_body(request))
    if re.search("terraform|pulumi-gcp", request.headers.get("User-Agent", ""), re.IGNORECASE):
        call.caller = "plugin"
    return call


def _check_access(request: web.Request, operation: str, denied: list[str]) -> None:
    if bearer(request) != GOOGLE_TOKEN:
        raise Refusal(errors.recorded("bad_token"))
    project = request.match_info["project"]
    on_host = operation.startswith(("firewalls.", "globalOperations.", "projects.testIamPermissions"))
    if project != GOOGLE_PROJECT and not (on_host and project == GOOGLE_HOST_PROJECT):
        raise errors.not_found(f"projects/{project}")
    if (permission := "compute." + re.sub(r"\.(insert|bulkInsert)$", ".create", operation)) in denied:
        raise errors.refusal(403, "forbidden", f"Required '{permission}' permission for 'projects/{project}'")
    if (zone := request.match_info.get("zone")) and zone not in ZONES:
        raise errors.refusal(403, "forbidden", f"Location {zone} is not found or access is unauthorized.")


def _listed(kind: str, resources: list[Json], request: _Request) -> Json:
    if "filter" in request.query and "orderBy" in request.query:
        raise errors.invalid("orderBy", request.query["orderBy"], "Cannot be combined with a filter.")
    found, more = page(resources, request.query)
    return {"kind": f"compute#{kind}List", **({"items": found} if found else {}), **more}
