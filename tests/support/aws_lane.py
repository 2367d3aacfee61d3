"""The AWS lane, in this process, against the sandbox's stand-in."""

import json
from pathlib import Path

import requests

from gpuladder.core.walk import Walk
from gpuladder.lanes import aws
from gpuladder.lanes.offers import todays_ladder
from gpuladder.lanes.opened import Lanes
from tests.support.fakes import MemoryJournal, MemoryLedger

POLICY = json.loads(Path(aws.__file__).with_name("policy.json").read_text())
ON_AWS = {"lanes": "aws", "awsProfile": "sandbox", "awsRegions": "us-east-1"}
_HELD = ("machines", "volumes", "securityGroups", "placementGroups", "keyPairs", "addresses", "spotRequests")


def held(box):
    """All that the account has, by kind."""
    state = box.state()
    found = {kind: [it for it in state[kind] if it["lane"] == "aws" and not it.get("seeded")] for kind in _HELD}
    return {kind: items for kind, items in found.items() if items}


class Aws:
    """Every call is held to the policy that we ship. Instances do not boot unless a test says `badHosts=0`."""

    def __init__(self, cloud):
        self.cloud, self.box, self.caller = cloud, cloud.box, cloud.caller
        self.scenario()

    def scenario(self, *faults, **keys):
        quiet = {"policy": POLICY, "badHosts": 99, "pendingSeconds": 0, "stoppingSeconds": 0}
        self.box.set_scenario({"aws": quiet | {"faults": list(faults)} | keys})

    def order(self, **settings):
        return self.cloud.order(**ON_AWS | {"bootMinutes": 0.05} | settings)

    def lane(self, **settings):
        return Lanes(self.caller)(self.order(**settings).request.sites[0])

    def ladder(self, refresh=False, **settings):
        request = self.order(**settings).request
        return todays_ladder(request.settings, request.sites, Lanes(self.caller), refresh=refresh)

    def claim(self, at=None, **settings):
        """One launch, in the first rung's first zone."""
        order, lane = self.order(**settings), self.lane(**settings)
        rung = order.request.rungs[0]
        return lane.claim(rung, rung.zones[0], order, order.marker(rung, at or lane.now()))

    def up(self, order=None, **settings):
        order = order or self.order(**settings)
        return Walk(order, Lanes(self.caller), self.caller, MemoryLedger(8), MemoryJournal()).run()

    def calls(self, *operations):
        return self.cloud.calls(*operations)

    def zones_tried(self):
        return [call["body"]["Placement"]["AvailabilityZone"] for call in self.calls("RunInstances")]

    def held(self):
        return held(self.box)

    def behind_our_back(self, machine, action):
        url = f"{self.box.url}/machines/{machine.id}"
        reply = requests.post(f"{url}/{action}", timeout=60) if action else requests.delete(url, timeout=60)
        reply.raise_for_status()
