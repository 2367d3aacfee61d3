"""The `gcp` plugin's compute.Firewall, and reading a compute.Instance."""

import re
import secrets
from contextlib import suppress
from functools import cached_property

from sandbox.plugins.compute_client import ComputeClient, NotFound
from sandbox.plugins.protocol import Change, PluginError, Properties, Resource, serve

_TRAFFIC = {"allows": "allowed", "denies": "denied"}
_LISTS = ("sourceRanges", "sourceTags", "targetTags")
_UPDATABLE = (*_TRAFFIC, *_LISTS, "description", "disabled", "priority")
_REPLACING = ("name", "network", "project", "direction")


class _ComputeResource(Resource):
    @cached_property
    def client(self) -> ComputeClient:
        return ComputeClient(self.context.config)


class Firewall(_ComputeResource):
    def check(self, old: Properties, new: Properties) -> Properties:
        if "network" not in new:
            raise PluginError('Missing required argument: The argument "network" is required')
        if ("allows" in new) == ("denies" in new):
            raise PluginError("Invalid combination of arguments: exactly one of `allow,deny` must be specified")
        if new.get("direction", "INGRESS") == "INGRESS" and not (new.get("sourceRanges") or new.get("sourceTags")):
            raise PluginError("one of source_tags, source_ranges, or source_service_accounts must be defined")
        defaults: Properties = {"priority": 1000}
        if "name" not in new:
            generated = f"{self.context.name}-{secrets.token_hex(4)[:7]}"
            defaults["name"] = old["name"] if "name" in old.get("__defaults", []) else generated
        return defaults | new | {"__defaults": sorted(defaults.keys() - new.keys())}

    def diff(self, state: Properties, new: Properties) -> Change:
        def same(key: str) -> bool:
            before, after = state.get(key) or None, new.get(key) or None
            if key in _TRAFFIC:
                return _traffic(before or []) == _traffic(after or [])
            if key in _LISTS and isinstance(after, list):
                return set(before or []) == set(after)
            if key in _REPLACING:
                return after is None or _last(str(before)) == _last(after)
            return bool(before == after)

        changed = [key for key in (*_UPDATABLE, *_REPLACING) if not same(key)]
        replacing = [key for key in changed if key in _REPLACING]
        return Change(changed, replacing, delete_first=bool(replacing) and "name" not in new["__defaults"])

    def create(self, inputs: Properties) -> tuple[str, Properties]:
        if not (project := inputs.get("project") or self.client.project):
            raise PluginError("project: required field is not set")
        collection, network = f"projects/{project}/global/firewalls", inputs["network"]
        body = {key: value for key, value in _rule(inputs).items() if value or key == "priority"} | {
            "name": inputs["name"],
            "network": network if "/" in network else f"projects/{project}/global/networks/{network}",
            **({"direction": inputs["direction"]} if "direction" in inputs else {}),
        }
        try:
            self.client.change("POST", collection, body)
        except PluginError as error:
            raise PluginError(f"Error creating Firewall: {error}") from None
        id = f"{collection}/{inputs['name']}"
        return id, self._state(id)

    def read(self, id: str, state: Properties) -> Properties | None:
        try:
            return self._state(id)
        except NotFound:
            return None

    def update(self, id: str, state: Properties, inputs: Properties) -> Properties:
        self.client.change("PATCH", id, _rule(inputs))
        return self._state(id)

    def delete(self, id: str, state: Properties) -> None:
        with suppress(NotFound):
            self.client.change("DELETE", id)

    def _state(self, id: str) -> Properties:
        rule = self.client.get(id)
        scalars = ("name", "network", "description", "direction", "disabled", "priority")
        return {
            "project": id.split("/")[1],
            **{key: rule[key] for key in (*scalars, "selfLink", "creationTimestamp")},
            **{key: rule.get(key, []) for key in _LISTS},
            **{
                ours: [{"protocol": t["IPProtocol"], "ports": t.get("ports", [])} for t in rule.get(theirs, [])]
                for ours, theirs in _TRAFFIC.items()
            },
        }


class Instance(_ComputeResource):
    def read(self, id: str, state: Properties) -> Properties | None:
        if not re.fullmatch(r"projects/[^/]+/zones/[^/]+/instances/[^/]+", id):
            raise PluginError(f"Import id {id!r} doesn't match projects/PROJECT/zones/ZONE/instances/NAME")
        try:
            vm = self.client.get(id)
        except NotFound:
            return None
        boot = vm["disks"][0]
        disk = self.client.get(boot["source"].partition("/compute/v1/")[2])
        scheduling = dict(vm["scheduling"])
        if limit := scheduling.get("maxRunDuration"):
            scheduling["maxRunDuration"] = {"seconds": int(limit["seconds"]), "nanos": 0}
        return {
            **{key: vm[key] for key in ("name", "selfLink", "creationTimestamp", "cpuPlatform", "labelFingerprint")},
            "project": id.split("/")[1],
            "zone": _last(vm["zone"]),
            "instanceId": vm["id"],
            "machineType": _last(vm["machineType"]),
            "currentStatus": vm["status"],
            "deletionProtection": vm["deletionProtection"],
            # The provider shows under `labels` only those that the program itself set.
            "labels": {},
            "pulumiLabels": {},
            "effectiveLabels": vm.get("labels", {}),
            "metadata": {item["key"]: item["value"] for item in vm["metadata"].get("items", [])},
            "tags": vm["tags"].get("items", []),
            "scheduling": scheduling,
            "guestAccelerators": [
                {"count": card["acceleratorCount"], "type": card["acceleratorType"]}
                for card in vm.get("guestAccelerators", [])
            ],
            "bootDisk": {
                **{key: boot[key] for key in ("autoDelete", "deviceName", "mode", "source")},
                "initializeParams": {
                    "image": disk["sourceImage"],
                    "size": int(disk["sizeGb"]),
                    "type": _last(disk["type"]),
                },
            },
            "scratchDisks": [
                {"interface": ssd["interface"], "size": int(ssd["diskSizeGb"])} for ssd in vm["disks"][1:]
            ],
            "networkInterfaces": [_interface(interface) for interface in vm["networkInterfaces"]],
        }


def _interface(interface: Properties) -> Properties:
    return {
        **{key: interface[key] for key in ("name", "network", "subnetwork")},
        "networkIp": interface["networkIP"],
        "accessConfigs": [
            {"natIp": access.get("natIP", ""), "networkTier": access["networkTier"]}
            for access in interface.get("accessConfigs", [])
        ],
    }


def _last(link: str) -> str:
    return link.rpartition("/")[2]


def _traffic(entries: list[Properties] | str) -> list[Properties] | str:
    """In the API's terms. In a preview any part may be the string that stands for unknown."""
    if isinstance(entries, str) or any(isinstance(entry, str) for entry in entries):
        return str(entries)
    return [{"IPProtocol": entry["protocol"], "ports": entry.get("ports", [])} for entry in entries]


def _rule(inputs: Properties) -> Properties:
    return {
        **{theirs: _traffic(inputs.get(ours, [])) for ours, theirs in _TRAFFIC.items()},
        **{key: inputs.get(key, []) for key in _LISTS},
        "description": inputs.get("description", ""),
        "disabled": inputs.get("disabled", False),
        "priority": int(inputs["priority"]),
        "logConfig": {"enable": False},
    }


if __name__ == "__main__":
    serve("10.2.0", {"gcp:compute/firewall:Firewall": Firewall, "gcp:compute/instance:Instance": Instance})
