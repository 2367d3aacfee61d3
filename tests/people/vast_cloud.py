"""Vast.ai in memory. The real lane stops, starts and reads its instances, since their labels hold what it knows."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

from gpuladder.core.policy import DAY
from gpuladder.core.records import Site
from gpuladder.lanes.vast.api import Listing, RefusedError
from gpuladder.lanes.vast.label import ASKED, CLEAN, SELF, UP, Label
from gpuladder.lanes.vast.lane import VastLane
from gpuladder.lanes.vast.replies import Instance
from tests.people.fake_cloud import Market


class VastCloud(Market):
    def as_lane(self, caller):
        return LaneInMemory(self, caller)

    def claim(self, rung, zone, order, marker):
        number = self.id_of(self.count + 1)
        try:
            return super().claim(rung, zone, order, marker)
        finally:
            if number in self.rented:
                self.change(number, label=Label.new(order.request.machine_name, marker).text)
                self._report_start(number)

    def id_of(self, number):
        return f"1{number}"

    def from_the_console(self, machine_id, status):
        is_stopped = self.rented[machine_id].shown.status == "stopped"
        if status == "running" and is_stopped and not self.has_stock:
            self.change(machine_id, starts_unasked=True)
        elif not (status == "failed" and is_stopped):
            self.set_status(machine_id, status)

    def set_status(self, machine_id, status):
        super().set_status(machine_id, status)
        if status == "running" and machine_id in self.rented:
            self._report_start(machine_id)

    # The rules of lanes/vast/watchdog.sh.

    def terms_on(self, held):
        expires, guard = super().terms_on(held)
        return max(expires, Label.read(held.label).expiry) if self._lacks_new_terms(held) else expires, guard

    def can_delete_itself(self, held):
        return not self._lacks_new_terms(held)

    def stop_itself(self, machine_id, has_work):
        self._write_label(machine_id, state=SELF if has_work else CLEAN)
        self.set_status(machine_id, "stopped")

    def _lacks_new_terms(self, held):
        return Label.read(held.label).serial > held.serial

    def _report_start(self, machine_id):
        label = Label.read(self.rented[machine_id].label)
        self._write_label(machine_id, state=UP, started=label.started if label.state == ASKED else int(self.now()))

    def _write_label(self, machine_id, **changes):
        if self.words_arrive:
            self.change(machine_id, label=replace(Label.read(self.rented[machine_id].label), **changes).text)


class ApiInMemory:
    url = key_digest = ""

    def __init__(self, cloud):
        self._cloud = cloud

    def listing(self):
        self._cloud._call()
        return Listing(instances=list(map(self._instance, self._cloud.rented.values())), clock_offset=0)

    def instance(self, instance_id):
        return None

    def change(self, instance_id, label=None, state=None):
        cloud = self._cloud
        cloud._call()
        if not (held := cloud.rented.get(instance_id)):
            raise RefusedError(404, "no_such_instance")
        if label:
            cloud.change(instance_id, label=label)
        elif state == "stopped":
            cloud.set_status(instance_id, "stopped")
        elif held.shown.status == "stopped":
            cloud.from_the_console(instance_id, "running")
        cloud._call()
        if state == "running" and instance_id in cloud.rented and cloud.rented[instance_id].starts_unasked:
            raise RefusedError(200, "Required resources are currently unavailable, state change queued.")

    def _instance(self, held):
        """An outbid instance reads like a stopped one, and only the least bid tells them apart."""
        shown = held.shown
        state = "stopped" if shown.status == "stopped" else "running"
        return Instance(
            id=shown.id,
            label=held.label,
            gpu_name="H100 SXM",
            gpu_ram=81559,
            num_gpus=shown.gpu_count,
            actual_status="running" if shown.status == "running" else "exited",
            cur_state=state,
            intended_status="running" if held.starts_unasked and not held.is_spot else state,
            is_bid=held.is_spot,
            end_date=shown.marker.claimed + 365 * DAY,
            dph_base=1,
            min_bid=0.9 if self._cloud.has_stock else 2,
        )


class LaneInMemory(VastLane):
    """Renting, which is no different from any other lane's here, is left to the cloud."""

    def __init__(self, cloud, caller):
        self._site, self._api, self._seen = Site(key="vast", lane="vast"), ApiInMemory(cloud), {}
        self._caller, self._has_checked_credit = caller, True
        self._market = SimpleNamespace(is_open_to_bid=lambda *_: cloud.has_stock)
        self._unlisted = SimpleNamespace(besides=lambda *_: [])
        self._is_same_account, self._clock_offset, self._renting_lock = True, 0, nullcontext
        for name in ("now", "verify_account", "checks", "offers", "quote", "claim", "await_start", "delete"):
            setattr(self, name, getattr(cloud, name))
