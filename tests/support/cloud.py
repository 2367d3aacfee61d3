import os
import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from gpuladder.core.walk import Walk
from gpuladder.lanes.opened import Lanes
from tests.support.fakes import FakeCaller, MemoryJournal, MemoryLedger, order_for

_KEY = Ed25519PrivateKey.generate()
KEYS = (
    _KEY.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
    _KEY.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode(),
)


class Cloud:
    """The real lanes, in this process, against a sandbox. Machines do not boot unless a test says `badHosts=0`."""

    keys = KEYS

    def __init__(self, box):
        self.box, self.caller = box, FakeCaller(time.time(), pace=0.001)
        self.ledger, self.journal = MemoryLedger(8), MemoryJournal()
        self.scenario("runpod")

    def scenario(self, lane, *faults, **keys):
        quiet = {"gcp": {"badHosts": 99, "operationSeconds": 0}, "runpod": {"badHosts": 99}}
        self.box.set_scenario(quiet | {lane: quiet.get(lane, {"badHosts": 99}) | {"faults": list(faults)} | keys})

    def order(self, **config):
        return order_for(os.environ, KEYS, **self.box.defaults | config)

    def site(self, lane, **config):
        return next(site for site in self.order(**config).request.sites if site.lane == lane)

    def open(self, site):
        return Lanes(self.caller)(site)

    def lane(self, lane, **config):
        return self.open(self.site(lane, **config))

    def rent(self, lane, rung=None, **config):
        """One create, in the first zone of the lane's first rung or the one named."""
        order = self.order(**config)
        rung = next(r for r in order.request.rungs if r.lane == lane and rung in (None, r.name))
        return self.lane(lane, **config).claim(rung, rung.zones[0], order, order.marker(rung, time.time()))

    def up(self, **config):
        return Walk(self.order(**config), Lanes(self.caller), self.caller, self.ledger, self.journal).run()

    def calls(self, *operations):
        calls = [call for call in self.box.state()["calls"] if call["caller"] == "user"]
        return [call for call in calls if not operations or call["operation"] in operations]

    def machines(self):
        return [held for held in self.box.state()["machines"] if not held["seeded"]]
