"""One cloud in memory, whose machines have a disk and a watchdog."""

from dataclasses import dataclass, field, replace

from gpuladder.core.errors import CouldNotAskError, MachineError, SettingsError, TryElsewhereError
from gpuladder.core.lane import Lane
from gpuladder.core.records import Address, Machine, Presence, WatchdogStart
from gpuladder.remote.watchdog import parse_terms_line
from gpuladder.remote.work import FoundWork

ADDRESS = Address(host="127.0.0.1", port=22, user="root")


@dataclass(frozen=True)
class Rented:
    shown: Machine
    start: WatchdogStart
    # The terms line on its disk, and its number.
    terms: str | None = None
    serial: int = 0
    is_spot: bool = False
    # Stopped, it starts as soon as there is stock.
    starts_unasked: bool = False
    # Its label on Vast.ai, and what it has printed on AWS's console since it started.
    label: str = ""
    words: dict = field(default_factory=dict)


class FakeCloud(Lane):
    """A lane. `call` comes before and after each change, so that a command can be killed or overtaken there."""

    host_key_settle_seconds = 0
    words_arrive = False

    def __init__(self, lane, now, call):
        self.lane, self.now, self._call = lane, now, call
        self.rented, self.count = {}, 0
        # By machine, how many edits have been made there.
        self.edits = {}
        self.has_stock = True

    def as_lane(self, caller):
        """What the product is given."""
        return self

    def verify_account(self):
        return {}

    def checks(self, rungs, settings):
        return []

    def login_and_workspace(self, rung, order):
        return "root", "/workspace"

    def delete_leftovers(self, token):
        pass

    def find(self, token):
        return [held.shown for held in self.rented.values() if token in (None, held.shown.token)]

    def describe(self, machine):
        self._call()
        return self.rented[machine.id].shown if machine.id in self.rented else None

    def claim(self, rung, zone, order, marker):
        self._call()
        if not self.has_stock:
            raise TryElsewhereError("no-capacity", "it is sold out")
        self.count += 1
        gpus = {"gpu_type": rung.gpu_type, "gpu_count": rung.gpu_count}
        made = Machine(
            id=self.id_of(self.count),
            name=order.request.machine_name,
            status="running",
            marker=marker,
            started=int(self.now()),
            **gpus,
        )
        self.rented[made.id] = Rented(made, order.watchdog_start(marker), is_spot=order.settings.spot)
        self._call()
        return made

    def id_of(self, number):
        return f"m{number}"

    def await_start(self, machine, rung, order):
        if (live := self.describe(machine)).status != "running":
            raise TryElsewhereError("bad-host", "no SSH")
        return live

    def stop(self, machine):
        if self.lane == "slurm":
            raise SettingsError("A job cannot be stopped.")
        if machine.status == "failed":
            raise MachineError("A pod that has failed cannot be stopped.")
        self._call()
        self.set_status(machine.id, "stopped")

    def resume(self, machine, claim, cap):
        self._call()
        self.set_status(machine.id, "running")

    def rewrite_startup_script(self, machine, claim, start):
        self._call()
        self.rented[machine.id] = replace(self.rented[machine.id], start=start)
        self._call()

    def delete(self, machine):
        self._call()
        self.rented.pop(machine.id, None)
        self._call()

    def set_status(self, machine_id, status):
        if held := self.rented.get(machine_id):
            started = int(self.now()) if status == "running" else held.shown.started
            shown = held.shown.model_copy(update={"status": status, "started": started})
            self.rented[machine_id] = replace(held, shown=shown, starts_unasked=False)

    def change(self, machine_id, **changes):
        self.rented[machine_id] = replace(self.rented[machine_id], **changes)

    def set_stock(self, has_stock):
        self.has_stock = has_stock
        for machine_id, held in list(self.rented.items()):
            if has_stock and held.starts_unasked:
                self.start_unasked(machine_id)

    def start_unasked(self, machine_id):
        self.set_status(machine_id, "running")

    def interrupt(self, machine_id):
        self.set_status(machine_id, "stopped")

    def from_the_console(self, machine_id, status):
        if self.lane == "runpod" or (self.lane == "gcp" and status != "failed"):
            self.set_status(machine_id, status)

    # What goes over SSH. A machine's address is its id.

    def reach(self, lanes, claim, live, *_):
        if live.status != "running":
            raise MachineError(f"{live.label} gave no SSH login")
        return Presence(machine=live, address=ADDRESS.model_copy(update={"host": live.id}))

    def try_login(self, address, key=None):
        if address.host not in self.rented or self.rented[address.host].shown.status != "running":
            raise CouldNotAskError("no SSH")

    def write_terms(self, address, key, workspace, terms, extras, **options):
        self._call()
        self.try_login(address)
        held = self.rented[address.host]
        if held.terms and not options["replace"]:
            return held.terms
        self.rented[address.host] = replace(held, terms=terms, serial=int(extras.split()[0]))
        self._call()
        return None

    def fetch_work(self, host, workspace, into, most_bytes, seconds, closing):
        self._call()
        self.try_login(host)
        into.write(b"e" * self.edits.get(host.host, 0))
        return FoundWork(host.host in self.edits, [])

    def run_watchdogs(self, saved):
        """The rules of remote/scripts/watchdog.sh, which itself runs in the stories on the real engine."""
        for machine_id, held in list(self.rented.items()):
            expires, guard = self.terms_on(held)
            due = max(expires, held.shown.started) + held.start.terms.grace_seconds
            is_clear = (not guard or guard in saved) and machine_id not in self.edits
            if held.shown.status == "running" and self.now() >= due:
                if self.lane == "slurm" or (self.can_delete_itself(held) and is_clear):
                    del self.rented[machine_id]
                else:
                    self.stop_itself(machine_id, has_work=machine_id in self.edits)

    def terms_on(self, held):
        """The expiry and the guard that its watchdog goes by."""
        start = held.start
        on_disk = held.terms and held.serial >= start.serial and parse_terms_line(held.terms)
        expires, guard = on_disk or (start.terms.expires, start.guard)
        return max(expires, start.earliest), guard

    def can_delete_itself(self, held):
        return self.lane == "runpod"

    def stop_itself(self, machine_id, has_work):
        self.set_status(machine_id, "stopped")


class Market(FakeCloud):
    """A cloud that starts a stopped machine unasked, once it has stock again."""

    def preempt(self, machine_id):
        held = self.rented[machine_id]
        if held.is_spot and held.shown.status == "running":
            self.has_stock = False
            self.interrupt(machine_id)
            self.change(machine_id, starts_unasked=True)
