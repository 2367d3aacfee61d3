"""What a fault may name: each lane's operations, and the replies recorded in data/*-errors.json."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent / "data"

TRANSPORT_ANSWERS = ("drop", "malformed")

OPERATIONS = {
    "runpod": (
        *("myself", "pod", "gpuTypes", "podFindAndDeployOnDemand", "podRentInterruptable"),
        *("podStop", "podResume", "podEditJob", "podTerminate"),
        *("listPods", "createPod", "getPod", "updatePod", "deletePod", "podAction"),
        *("listGpuTypes", "getGpuType", "getAccount", "getBalance", "listPodBilling"),
        *("listCpuTypes", "getCpuType", "listDataCenters"),
        *("listNetworkVolumes", "createNetworkVolume", "deleteNetworkVolume"),
    ),
    "gcp": (
        *("instances.insert", "instances.get", "instances.delete", "instances.stop", "instances.start"),
        *("instances.list", "instances.aggregatedList", "instances.getGuestAttributes"),
        *("instances.setLabels", "instances.setMetadata", "disks.get", "regions.get", "projects.get", "oauth.token"),
        *("projects.testIamPermissions", "zoneOperations.list", "acceleratorTypes.aggregatedList", "skus.list"),
        *("firewalls.insert", "firewalls.get", "firewalls.list", "firewalls.patch", "firewalls.delete"),
        *("zoneOperations.get", "zoneOperations.wait", "globalOperations.get", "globalOperations.wait"),
    ),
}


@dataclass(frozen=True)
class Situation:
    status: int
    body: Any


@cache
def situations(lane: str) -> dict[str, Situation]:
    """The lane's recorded replies by name, less those of which not even the status is known."""
    records = json.loads((DATA / f"{lane}-errors.json").read_text())
    return {
        record["situation"]: Situation(record["http_status"], record["body"])
        for record in records
        if record["http_status"] is not None
    }
