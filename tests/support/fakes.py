"""A clock, lanes and stores that live in memory, and builders for the values that the rules take."""

import time
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

from gpuladder.core.caller import Caller
from gpuladder.core.cancellation import Cancellation
from gpuladder.core.errors import CloudError, CouldNotAskError, OutcomeUnknownError, TryElsewhereError
from gpuladder.core.lane import Lane
from gpuladder.core.order import Order
from gpuladder.core.records import LeaseRecord, Machine, Marker
from gpuladder.core.reporter import Reporter
from gpuladder.core.walk import Walk
from gpuladder.lanes.ladder import request_for
from gpuladder.lanes.settings import parse_settings
from gpuladder.machines.step_values import setup_values

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z
DAY = 86400
TOKEN = "0123456789abcdef0123456789abcdef"
OTHER_TOKEN = "f" * 32
GCP, SLURM, RUNPOD = "gcp:demo", "slurm:ada@127.0.0.1:2222", "runpod"
BOTH_CLOUDS = {"GOOGLE_PROJECT": "demo", "RUNPOD_API_KEY": "rpa_not_a_real_key"}
CLUSTER = {
    "name": "uni",
    "host": "127.0.0.1",
    "port": 2222,
    "user": "ada",
    "partition": "gpu",
    "gpus": {"H100": "h100"},
    "scratch": "/scratch/ada",
}


def settings_for(environ=BOTH_CLOUDS, **config):
    return parse_settings(config, environ, "ada")


def values_for_setup(**config):
    """What the step `setup` is given on a machine with a GPU."""
    return setup_values(SimpleNamespace(rung=SimpleNamespace(gpu_count=1)), settings_for(run="true", **config))


def order_for(environ=BOTH_CLOUDS, keys=("private key", "ssh-ed25519 AAAA"), **config):
    request = request_for("issue-156", settings_for(environ, **config), environ)
    lease = LeaseRecord(
        token=TOKEN,
        stack="issue-156",
        owner="ada",
        public_key=keys[1],
        expires=NOW + 3 * DAY,
        settle_seconds=request.settings.settle_seconds,
        sites=request.sites,
    )
    return Order(request, lease, keys[0])


def machine(name="epm-issue-156", token=None, **fields):
    marker = Marker(token=token) if token else None
    return Machine(**{"id": name, "name": name, "status": "running", "marker": marker} | fields)


def claim_for(lane, now=NOW, **config):
    """What a walk yields when only this lane has stock."""
    world = World(order_for(**({"clusters": [CLUSTER]} if lane == "slurm" else {}) | config), now)
    for key, fake in world.lanes.items():
        fake.refusal = None if key.startswith(lane) else "no-capacity"
    return world.up()


class FakeClock:
    """Sleeping moves the time. `pace` yields that much real time, for a stand-in that has a thread of its own."""

    def __init__(self, now, pace):
        self.time, self.pace, self.sleeps = now, pace, []

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds
        self.sleeps.append(seconds)
        if self.pace and seconds:
            time.sleep(self.pace)


class FakeCaller(Caller):
    def __init__(self, now=NOW, pace=0):
        self.lines, self.abandoned = [], False
        reporter = Reporter(lambda event: self.lines.append(event.line))
        super().__init__(FakeClock(now, pace), reporter, Cancellation().when(lambda: self.abandoned, "It has gone."))


@dataclass
class MemoryLedger:
    cap: int
    used: int = 0

    def spend(self):
        if self.used >= self.cap:
            return False
        self.used += 1
        return True

    def refund(self):
        self.used -= 1


class MemoryJournal:
    def __init__(self, unconfirmed_creates=()):
        """With unconfirmed creates, it is that of a computer which has not seen the earlier runs."""
        self._unconfirmed, self._handed_over = dict(unconfirmed_creates), None if unconfirmed_creates else set()

    def lock(self, caller):
        return nullcontext()

    def discard(self):
        self._unconfirmed = {}

    def hand_over(self, *ids):
        if self._handed_over is not None:
            self._handed_over.update(ids)

    def never_handed_over(self, machine_id):
        return self._handed_over is not None and machine_id not in self._handed_over

    def unconfirmed_creates(self):
        return dict(self._unconfirmed)

    def record_create(self, site, asked):
        if asked is None:
            self._unconfirmed.pop(site, None)
        else:
            self._unconfirmed[site] = asked


class Killed(BaseException):
    """kill -9: no handler of the product's runs."""


class World:
    """One stack and the clouds that it can reach. `spoil` names the fault, if any, that a call meets."""

    def __init__(self, order, now=NOW):
        self.order, self.caller = order, FakeCaller(now)
        self.ledger, self.journal = MemoryLedger(order.settings.gcp_attempts_per_day), MemoryJournal()
        self.lanes = {site.key: FakeLane(self, site.key) for site in order.lease.sites}
        self.spoil = lambda site, operation: None
        self.creates, self.touched = [], []
        # By site, the time from which an empty listing settles a create that had no answer.
        self.unsettled = {}
        # Creates that were sent while a machine of ours existed, or might have.
        self.reckless = []

    def open(self, site):
        return self.lanes[site.key]

    def up(self):
        return Walk(self.order, self.open, self.caller, self.ledger, self.journal).run()

    def ours(self):
        return [held for lane in self.lanes.values() for held in lane.machines.values() if held.token == TOKEN]


class FakeLane(Lane):
    """It obeys without asking whose machine it is, as a cloud does. `script` holds faults by operation."""

    def __init__(self, world, key):
        self.world, self.key = world, key
        self.machines, self.listed_at, self.script = {}, {}, {}
        self.refusal, self.down = None, False
        self.create_seconds = 0
        self.cleaned_up = []

    def add(self, held):
        self.machines[held.id] = held
        return held

    def now(self):
        return self.world.caller.clock.now()

    def find(self, token):
        def listing(_):
            found = [held for held in self._listed() if token in (None, held.token)]
            if found or self.world.caller.clock.now() >= self.world.unsettled.get(self.key, 0):
                self.world.unsettled.pop(self.key, None)
            return found

        return self._call("find", listing)

    def describe(self, wanted):
        return self._call("describe", lambda _: next((held for held in self._listed() if held.id == wanted.id), None))

    def claim(self, rung, zone, order, marker):
        world = self.world

        def create(fault):
            if world.ours() or world.unsettled:
                world.reckless.append(rung.name)
            world.creates.append((rung.name, zone))
            world.caller.clock.time += self.create_seconds
            settled = world.caller.clock.now() + order.settings.settle_seconds
            if fault in ("unread", "lost", "lost-late", "kill-after"):
                world.unsettled[self.key] = settled
                if fault == "unread" or self.refusal:
                    return None
            if refusal := (fault if fault in ("no-capacity", "quota") else self.refusal):
                raise TryElsewhereError(refusal, f"{refusal} in {zone}")
            fields = {"zone": zone, "gpu_type": rung.gpu_type, "gpu_count": rung.gpu_count, "marker": marker}
            made = self.add(machine(id=f"m{len(world.creates)}", status="starting", **fields))
            if fault in ("late", "lost-late", "kill-after"):
                self.listed_at[made.id] = settled
            if fault == "half-made":
                raise TryElsewhereError("preempted", "preempted while starting", leftovers=True)
            return made

        return self._call("claim", create)

    def await_start(self, wanted, rung, order):
        def arrive(fault):
            self.world.caller.sleep(max(0, self.listed_at.get(wanted.id, 0) - self.world.caller.clock.now()))
            if fault == "bad-host" or wanted.id not in self.machines:
                raise TryElsewhereError("bad-host", "no SSH")
            return self._set(wanted, status="running")

        return self._call("await_start", arrive)

    def login_and_workspace(self, rung, order):
        return "root", "/workspace"

    def stop(self, wanted):
        self._call("stop", lambda fault: fault == "ignored" or self._set(wanted, status="stopped"))

    def resume(self, wanted, claim, cap):
        def start(fault):
            if fault == "no-capacity":
                raise TryElsewhereError(fault, "not enough free GPUs")
            self._set(wanted, status="running", gpu_count=0 if fault == "no-gpu" else claim.rung.gpu_count)

        self._call("resume", start)

    def delete(self, wanted):
        def remove(fault):
            self.world.touched.append(wanted.id)
            if fault not in ("ignored", "unread"):
                self.machines.pop(wanted.id, None)

        self._call("delete", remove)

    def delete_leftovers(self, token):
        self._call("delete_leftovers", lambda _: self.cleaned_up.append(token))

    def _set(self, wanted, **fields):
        self.world.touched.append(wanted.id)
        return self.add(self.machines[wanted.id].model_copy(update=fields))

    def _listed(self):
        return [
            held for held in self.machines.values() if self.listed_at.get(held.id, 0) <= self.world.caller.clock.now()
        ]

    def _call(self, operation, act):
        script = self.script.get(operation)
        fault = script.pop(0) if script else self.world.spoil(self.key, operation)
        if fault == "kill-before":
            raise Killed
        self.world.caller.abandoned |= fault == "engine-dies"
        self.down |= fault == "down"
        if self.down or fault == "error":
            raise CouldNotAskError(f"{self.key} did not answer")
        if fault == "refused":
            raise CloudError("an unknown error")
        if fault == "vanish":
            self.machines = {key: held for key, held in self.machines.items() if held.token != TOKEN}
        result = act(fault)
        if fault == "kill-after":
            raise Killed
        if fault in ("unread", "lost", "lost-late"):
            raise OutcomeUnknownError("timed out")
        return result
