"""The Vast.ai lane in this process, against the stand-in."""

import time

import requests

from gpuladder.core.walk import Walk
from gpuladder.lanes.offers import todays_ladder
from gpuladder.lanes.opened import Lanes
from tests.support.fakes import claim_for


def host(number, price=2.0, **more):
    return {"id": number, "gpuName": "H100 SXM", "gpus": 1, "price": price} | more


class Vast:
    """Machines do not boot unless a test says `badHosts=0`."""

    def __init__(self, cloud):
        self.cloud, self.caller, self.calls, self.machines = cloud, cloud.caller, cloud.calls, cloud.machines
        self.scenario()

    def scenario(self, *faults, **keys):
        self.cloud.box.set_scenario({"vast": {"badHosts": 99, "faults": list(faults)} | keys})

    def order(self, **config):
        return self.cloud.order(**{"lanes": "vast", "gpu": "H100", "vastPace": 0.002} | config)

    def lane(self, **config):
        return Lanes(self.caller)(self.order(**config).request.sites[0])

    def priced(self, refresh=False, **config):
        """The order at today's prices, as the placement provider makes it."""
        order = self.order(**config)
        ladder = todays_ladder(order.settings, order.request.sites, Lanes(self.caller), refresh=refresh)
        return type(order)(ladder.put_into(order.request), order.lease, order.private_key)

    def rungs(self, refresh=False, **config):
        return [rung for rung in self.priced(refresh, **config).request.rungs if not rung.skip and rung.stock != "none"]

    def create(self, order=None, **config):
        """One create, on the first rung."""
        order = order or self.priced(**config)
        rung = order.request.rungs[0]
        return self.lane(**config).claim(rung, "", order, order.marker(rung, time.time()))

    def claim(self, **config):
        order = self.priced(**config)
        machine = self.create(order, **config)
        parts = {"machine": machine, "marker": machine.marker, "rung": order.request.rungs[0]}
        return claim_for("runpod").model_copy(update=parts | {"site": order.request.sites[0]})

    def walk(self, order=None, **config):
        return Walk(
            order or self.priced(**config), Lanes(self.caller), self.caller, self.cloud.ledger, self.cloud.journal
        ).run()

    def machine(self):
        (machine,) = self.machines()
        return machine

    def behind_our_back(self, action):
        requests.post(f"{self.cloud.box.url}/machines/{self.machine()['id']}/{action}", timeout=30).raise_for_status()
