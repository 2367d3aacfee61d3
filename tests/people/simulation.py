"""The real commands, gate, providers and rules, over a cloud, an engine, files and a clock that live in memory."""

import dataclasses
import operator
import os
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from types import SimpleNamespace

from gpuladder.config.instructions import DOCUMENT_VARIABLE, Instructions
from gpuladder.core.caller import Caller
from gpuladder.core.errors import GpuladderError, GuardError, SettingsError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.locks import Lock, StackLockedError
from gpuladder.core.names import parse_stack
from gpuladder.core.reporter import Reporter
from gpuladder.lanes.ladder import Request, request_for
from gpuladder.lanes.settings import parse_settings
from gpuladder.local.journal import Entries, FileJournal
from gpuladder.machines import ending, lifecycle, reap
from gpuladder.machines.work_store import SavedWork
from gpuladder.runs.context import new_context
from providers import gate
from providers.lease import BEGUN_CHECKS, CHECKED_FOR_DUPLICATES
from tests.people import vast_cloud
from tests.people.aws_cloud import AwsCloud
from tests.people.fake_cloud import FakeCloud
from tests.people.fake_engine import STACK, FakeEngine, Snapshot
from tests.people.story import RESOURCES, Said
from tests.support.fakes import BOTH_CLOUDS, CLUSTER, DAY, NOW, Killed, MemoryLedger

NAME = parse_stack(STACK)
NO_INSTRUCTIONS = Instructions()
TTL_DAYS = {"short": "1", "long": "3"}
CLOUDS = {"aws": AwsCloud, "vast": vast_cloud.VastCloud}
_ON = {
    "runpod": {"lanes": "runpod"},
    # GCP sells a single H100 for 7 days at most, and any VM for 120. A story must fit.
    "gcp": {"lanes": "gcp", "gcpZones": "us-central1-a", "gpuType": "A100-80"},
    "slurm": {"lanes": "slurm", "clusters": [CLUSTER]},
    "aws": {"lanes": "aws", "awsProfile": "lab", "awsRegions": "us-east-1"},
    "vast": {"lanes": "vast", "useVast": True, "vastTrustWith": "repo,results"},
}


@dataclass
class Clone:
    """A copy of the project on a computer of its own."""

    name: str
    config: dict
    broken: bool = False
    journals: dict = field(default_factory=dict)


@lru_cache(4096)
def settings_of(lane, items, instructions=NO_INSTRUCTIONS):
    common = {"owner": "ada", "gpuType": "H100", "maxTtlDays": 100}
    return parse_settings(common | _ON[lane] | dict(items), BOTH_CLOUDS, "ada", instructions)


@lru_cache(4096)
def _request(lane, items, stopped, keep_machine):
    instructions = Instructions(stopped=stopped, keep_machine=keep_machine)
    return request_for(STACK, settings_of(lane, items, instructions), BOTH_CLOUDS, instructions=instructions)


class Simulation:
    """One story's world."""

    # The one that the patches of `install` lead to.
    current = None
    can_try_things_out, grace_seconds = True, 600
    second_lock = None

    def __init__(self, story):
        Simulation.current = self
        CHECKED_FOR_DUPLICATES.clear()
        BEGUN_CHECKS.clear()
        self.lane, self.time, self.saved = story.lane, float(NOW), set()
        self.cloud, self.engine = (
            CLOUDS.get(story.lane, FakeCloud)(story.lane, self.now, self._call),
            FakeEngine(self._call),
        )
        self.cloud.words_arrive = story.words_arrive
        self.committed = {"intent": "eval", "ttlDays": TTL_DAYS["short"]} | (
            {"guard": story.guard} if story.guard else {}
        )
        self.committed |= {"spot": True} if story.spot else {}
        self.clone, self.other = Clone("laptop", dict(self.committed)), Clone("desktop", dict(self.committed))
        # The holder's computer, since when, and whether it is alive.
        self.lock = None
        self.handicap, self.countdown, self.interrupt = None, None, None
        self.lines, self.expires, self.longest, self.watchdog_ran = [], None, DAY, False
        self.clock, self.outputs = Clock(self), {}
        # By machine, the WorkStore's record. Its `archive` is the number of edits that were saved.
        self.saved_work = {}

    # What the witness sees.

    def now(self):
        return self.time

    def machines(self):
        shown = (held.shown for held in self.cloud.rented.values())
        return {m.id: SimpleNamespace(status=m.status, claimed=m.marker.claimed) for m in shown}

    def guard_in_settings(self):
        return self.clone.config.get("guard")

    def edit_is_saved(self, machine):
        """None where there was none."""
        if machine not in self.cloud.edits:
            return None
        return WorkStore().of_machine(machine).archive == str(self.cloud.edits[machine])

    def do(self, step):
        self.time += 5
        self.lines, self.expires, self.error, self.watchdog_ran = [], None, "", step.kind == "wait"
        self.handicap, self.countdown, self.interrupt = step.handicap, step.killed_at, _kill
        ok = self._run(lambda: self._do(step.kind, step.given))
        self.countdown = None
        return Said(ok, "\n".join(self.lines), self.expires, str(self.error))

    def would_be_ended_by_one_command(self):
        """With whatever is wrong just now. Then all is put back."""
        before = dict(self.cloud.rented), self.engine.state, self.lock, dict(self.clone.journals), self.time
        lease = self.engine.state.parsed(False).lease
        for machine in self.cloud.find(None):
            if lease and lease.token == machine.token:
                self._run(lambda: ending.terminate(self._context(), NAME, True, True))
            else:
                self._run(lambda machine=machine: reap.delete_orphan(self._context(), machine.id, False))
        ended = not self.cloud.rented
        self.cloud.rented, self.engine.state, self.lock, self.clone.journals, self.time = before
        return ended

    # What people do.

    def _context(self):
        return new_context(Project(self), CALLER)

    def _do(self, kind, given):
        context, config, machine = self._context(), self.clone.config, next(iter(self.cloud.rented), None)
        match kind:
            case "provision":
                lifecycle.provision(context, NAME, {"ttlDays": TTL_DAYS[given]} if given else {})
            case "adopt":
                lifecycle.provision(context, NAME, {}, adopt=machine or "none")
            case "up" | "replace":
                PulumiRunner(self).up(NO_INSTRUCTIONS, [given])
            case "extend":
                lifecycle.extend(context, NAME, 2, None)
            case "stop":
                ending.stop(context, NAME)
                self.expires = None
            case "resume":
                lifecycle.resume(context, NAME)
            case "terminate":
                ending.terminate(context, NAME, bool(given), False)
            case "destroy":
                PulumiRunner(self).plain_destroy()
            case "edit" if machine == self.outputs.get("machineId") in self.cloud.rented:
                if self.cloud.rented[machine].shown.status == "running":
                    self.cloud.edits[machine] = self.cloud.edits.get(machine, 0) + 1
            case "reap" | "reap against extend":
                if given:
                    self.countdown, self.interrupt = given, self._extend_from_the_other_clone
                reap.reap(context, False, 1)
            case "set ttl":
                config["ttlDays"] = TTL_DAYS[given]
            case "set guard":
                config["guard"] = given
            case "set gpus":
                config["gpuCount"] = given
            case "break settings":
                self.clone.broken = True
            case "revert settings":
                self.clone.config, self.clone.broken = dict(self.committed), False
            case "use the other clone":
                self.clone, self.other = self.other, self.clone
            case "remove from state":
                kinds = RESOURCES[RESOURCES.index(given) :]
                left = self.engine.state.without(*kinds).resources
                self.engine.state = Snapshot(left, tuple(d for d in self.engine.state.doomed if d[0] not in kinds))
            case "console" if given == "delete":
                self.cloud.rented.pop(machine, None)
            case "console" if machine:
                self.cloud.from_the_console(machine, {"restart": "running", "stop": "stopped", "fail": "failed"}[given])
            case "preempt" if machine:
                self.cloud.preempt(machine)
            case "stock":
                self.cloud.set_stock(given == "returns")
            case "toggle saved":
                self.saved = self.saved ^ {given}
            case "wait":
                self._wait(machine, given)

    def _wait(self, machine, how_long):
        """Until the next whole day of the machine's life, on which all its expiries fall or shortly follow."""
        claimed = self.cloud.rented[machine].shown.marker.claimed if machine else self.time
        self.time = claimed + ((self.time - claimed) // DAY + 1) * DAY + 100
        self.time += 2 * self.grace_seconds if how_long == "until overdue" else 0
        self.cloud.run_watchdogs(self.saved)

    def _extend_from_the_other_clone(self):
        with self.as_the_other_clone():
            self._run(lambda: lifecycle.extend(self._context(), NAME, 2, None))

    @contextmanager
    def as_the_other_clone(self):
        reapers = self.handicap, self.engine.updating, os.environ.pop(DOCUMENT_VARIABLE, None)
        # The state is in one folder, so a full disk is everybody's.
        self.clone, self.other = self.other, self.clone
        self.handicap = self.handicap if self.handicap == "full disk" else None
        yield
        self.clone, self.other = self.other, self.clone
        self.handicap, self.engine.updating, instructions = reapers
        os.environ.update({DOCUMENT_VARIABLE: instructions} if instructions else {})

    def _run(self, command):
        try:
            command()
        except (GpuladderError, OSError, Killed) as error:
            self.error = error
            return False
        return True

    def _call(self):
        if self.countdown:
            self.countdown -= 1
            if not self.countdown:
                self.interrupt()

    @contextmanager
    def locked(self, stack=None):
        """A killed run leaves its lock, and a full disk takes none."""
        before = self.lock
        if before is None and self.handicap != "full disk":
            self.lock = (self.clone.name, self.time, True)
        # Beside a lock that a dead run has left, there is then one that lives.
        self.second_lock = before and self.handicap != "full disk" and (self.clone.name, self.time)
        try:
            yield
        except Killed:
            self.lock = before or (self.lock and (*self.lock[:2], False))
            raise
        except BaseException:
            self.lock = before
            raise
        finally:
            self.second_lock = None
        self.lock = before


def _kill():
    raise Killed


class Clock:
    """This computer's, which may be wrong."""

    def __init__(self, world):
        self._world = world

    def now(self):
        return self._world.time + {"clock ahead": 5 * DAY, "clock behind": -5 * DAY}.get(self._world.handicap, 0)

    def sleep(self, seconds):
        self._world.time += seconds


class Project:
    folder = None

    def __init__(self, world):
        self._world = world

    def own(self, stack):
        if self._world.clone.broken:
            raise SettingsError("The settings are not valid YAML.")
        return self._world.clone.config

    def config(self, stack=None, changes=None):
        return self.own(stack) | (changes or {})

    def owner(self, stack):
        return self.own(stack) and "ada"

    def guards(self, stack):
        return [guard] if (guard := self._world.clone.config.get("guard")) else []

    def settings(self, stack=None, changes=None):
        return settings_of(self._world.lane, tuple(self.own(stack).items()) if stack else ())

    def without_settings(self):
        return nullcontext("bare")


class Backend:
    def __init__(self, project, reporter):
        self.project, self._world = project, Simulation.current

    def expect_an_operation(self):
        """The engine in memory has no version to ask for."""

    def find(self, stack):
        return stack

    def names(self):
        return [STACK]

    def listed_as(self, name):
        return STACK

    def plain_state(self, stack):
        self._world._call()
        state, outputs = self._world.engine.state.parsed(False), self._world.outputs
        # The engine in memory has no resource for the stack itself, from which these two come.
        return dataclasses.replace(
            state, last_outputs=outputs, logged_in_to=state.logged_in_to or outputs.get("machineId", "")
        )

    def state(self, stack):
        if self._world.handicap == "no passphrase":
            raise SettingsError("incorrect passphrase")
        return self._world.engine.state.parsed(True)

    def existing(self, name):
        return self.state(STACK)

    def states(self):
        return [state for state in [self.plain_state(STACK)] if state.lease], {}

    def locks(self, stack):
        """Only the reaper ever takes a lock without the engine, and it is not overtaken by another."""
        world = self._world
        if not world.lock or (world.lock[0], world.lock[2]) == (world.clone.name, True):
            return []
        return [Lock(world.lock[0], world.lock[1], world.lock[0] == world.clone.name)]

    def locked(self, stack):
        return self._world.locked()

    def require_disk_space(self, stack):
        if self._world.handicap == "full disk":
            raise GpuladderError("No space left on device")

    def repair_state_file(self, stack):
        pass


def outputs_of(claim, presence):
    outputs = {"name": NAME.machine, "lane": claim.site.lane, "rung": claim.rung.name, "machineId": claim.machine.id}
    outputs |= {"gpuType": "H100", "gpuCount": claim.rung.gpu_count, "costPerHour": 1, "selection": claim.selection}
    return outputs | {
        "host": "",
        "port": 0,
        "user": "",
        "ssh": "ssh" if presence.address else "",
        "commit": "",
        "ready": True,
    }


class PulumiRunner:
    def __init__(self, project, *_, **__):
        self._world, self._bare, self.began = Simulation.current, project == "bare", False

    def configure(self, changes):
        self._world.clone.config = self._world.clone.config | changes

    @contextmanager
    def configured_unless_refused(self, changes):
        before = self._world.clone.config
        self.configure(changes)
        try:
            yield
        except SettingsError:
            self._world.clone.config = before
            raise

    def up(self, instructions, replace=()):
        world = self._world
        with self._running(instructions):
            config = tuple(world.clone.config.items())
            request = _request(world.lane, config, instructions.stopped, instructions.keep_machine)
            world.longest = max(world.longest, request.settings.ttl_days * DAY + 1)
            claim, presence, world.expires = world.engine.up(request, instructions.held_terms, world.time, replace)
        world.outputs = outputs_of(claim, presence) | {"expiresAt": rfc3339(world.expires)}

    def destroy(self, fingerprint=None):
        self._world._call()
        with self._running(Instructions(fingerprint=fingerprint, gate_passed=True)):
            self._world.engine.destroy(refresh=bool(fingerprint))

    def plain_destroy(self):
        gate._PASSED.clear()
        with self._running(NO_INSTRUCTIONS):
            self._world.engine.destroy(refresh=False)

    @contextmanager
    def _running(self, instructions):
        world = self._world
        if world.handicap in ("no passphrase", "full disk") or (world.clone.broken and not self._bare):
            raise SettingsError("Pulumi cannot run")
        if world.lock and (world.lock[0], world.lock[2]) != (world.clone.name, False):
            raise StackLockedError(STACK, [Lock(*world.lock[:2])])
        if world.second_lock:
            raise StackLockedError(STACK, [Lock(*world.second_lock)])
        world.lock, self.began = None, True
        os.environ.update(instructions.as_environment())
        try:
            with world.locked():
                yield
        finally:
            del os.environ[DOCUMENT_VARIABLE]


class Lanes:
    def __init__(self, caller=None, project=None, keep_record=None):
        self.caller = caller

    def dial(self, sites):
        pass

    def from_here(self, claim, saved):
        return saved

    def __call__(self, site):
        world = Simulation.current
        return world.cloud.as_lane(CALLER) if site.lane == world.lane else FakeCloud(site.lane, world.now, world._call)


class WorkStore:
    where = ""

    def __init__(self, *_, **__):
        self._world = Simulation.current

    def of_machine(self, machine_id):
        return self._world.saved_work.get(machine_id, SavedWork(machine_id=machine_id))

    def add(self, machine_id, archive, size, now, node=None):
        self.write(SavedWork(machine_id=machine_id, archive=str(size)))

    def write(self, work):
        self._world._call()
        if self._world.handicap == "full disk":
            raise OSError("No space left on device")
        self._world.saved_work[work.machine_id] = work


class NoRuns:
    def __init__(self, project):
        pass

    def with_what_is_known_here(self, state):
        return state


class NoCosts:
    def __init__(self, *_):
        self.add = self.spare_pulumi = lambda *_: None
        self.even_through_pulumi = nullcontext


class Current:
    """Passes each call on to a part of the current simulation."""

    def __init__(self, part):
        self._part = part

    def __getattr__(self, name):
        return lambda *arguments, **options: getattr(getattr(Simulation.current, self._part), name)(
            *arguments, **options
        )


CALLER = Caller(Current("clock"), Reporter(lambda event: Simulation.current.lines.append(event.line)))


class _OneThread(nullcontext):
    map, submit = staticmethod(map), staticmethod(operator.call)

    def __enter__(self):
        return self


def run_guard(state, command, lanes):
    world = Simulation.current
    world._call()
    live = world.cloud.rented.get(state.claim.machine.id)
    if not live or live.shown.status != "running" or command not in world.saved:
        raise GuardError("The guard failed.")


def _read_journal(journal):
    return Simulation.current.clone.journals.get(journal._lease.token) or Entries(
        unconfirmed_creates=journal._everywhere()
    )


def _write_journal(journal, entries, **_):
    Simulation.current.clone.journals[journal._lease.token] = entries


def patch(monkeypatch, everywhere):
    for modules, patches in everywhere.items():
        for module in modules:
            for name, value in patches.items():
                monkeypatch.setattr(f"{module}.{name}", value)


def install(monkeypatch):
    """Every door to the outside, and nothing else."""
    cloud, nothing = Current("cloud"), lambda *_, **__: None
    everywhere = {
        ("gpuladder.machines.context",): {
            "Backend": Backend,
            "Lanes": Lanes,
            "ProjectStores": NoRuns,
            "CostBook": NoCosts,
        },
        ("providers.deadline", "providers.attempts"): {"COSTS": SimpleNamespace(add=nothing)},
        ("gpuladder.machines.owned_stack", "gpuladder.machines.gated_stack"): {"PulumiRunner": PulumiRunner},
        ("gpuladder.machines.owned_stack",): {"inputs_for": nothing, "leave_shortcut_to": nothing},
        ("gpuladder.machines.reap",): {"ProjectTimer": lambda _: SimpleNamespace(has_started_us=False)},
        ("gpuladder.machines.lifecycle",): {"read_payload": nothing},
        ("gpuladder.machines.gated_stack",): {"run_guard": run_guard},
        ("gpuladder.machines.work_saving",): {
            "Host": lambda address, _: nullcontext(address),
            "fetch_work": cloud.fetch_work,
            "remembered_key": nothing,
        },
        ("gpuladder.machines.work_saving", "gpuladder.machines.stopped_disk"): {"reach": cloud.reach},
        ("gpuladder.machines.work_store",): {"WorkStore": WorkStore},
        ("gpuladder.local.work_archive",): {"WorkArchive": lambda _: SimpleNamespace(too_large=list)},
        ("gpuladder.machines.reminders",): {"remind": nothing},
        ("gpuladder.runs.destroy_gate",): {
            "ProjectFolder": lambda *_: Project(Simulation.current),
            "project_outline": lambda _: {},
        },
        ("gpuladder.lanes.vast.lane",): {"Api": lambda *_: vast_cloud.ApiInMemory(Simulation.current.cloud)},
        ("providers.gate",): {"CALLER": CALLER},
        (
            "gpuladder.machines.reap",
            "gpuladder.lanes.cleanup",
            "gpuladder.machines.inventory",
            "gpuladder.core.checks",
            "gpuladder.lanes.offers",
        ): {"ThreadPoolExecutor": _OneThread},
        ("gpuladder.machines.gated_stack", "providers.lease"): {"this_computer": lambda: Simulation.current.clone.name},
        ("providers.lease", "providers.placement", "providers.machine", "providers.deadline"): {
            "LANES": Lanes(),
            "CALLER": CALLER,
        },
        ("providers.lease", "providers.machine", "providers.gate"): {
            "is_update": lambda: Simulation.current.engine.updating
        },
        ("providers.lease",): {"new_key": lambda: ("private", "public"), "public_half": lambda _: "public"},
        ("providers.placement",): {"ledger_for": lambda *_: MemoryLedger(8)},
        ("providers.machine",): {"try_login": cloud.try_login},
        ("gpuladder.remote.login",): {"reach": cloud.reach},
        ("providers.deadline",): {"write_terms": cloud.write_terms},
        ("gpuladder.local.ssh_config",): {"forget": nothing, "remembered_key": lambda _: "private"},
        ("gpuladder.local.journal",): {"state_path": nothing, "locked": lambda *_: nullcontext()},
    }
    patch(monkeypatch, everywhere)
    monkeypatch.setattr(FileJournal, "_read", _read_journal)
    monkeypatch.setattr(FileJournal, "_write", _write_journal)
    monkeypatch.setattr(FileJournal, "discard", lambda it: Simulation.current.clone.journals.pop(it._lease.token, None))
    # The same few requests come again and again.
    monkeypatch.setattr(Request, "model_validate_json", lru_cache(4096)(Request.model_validate_json))
    monkeypatch.setattr(os, "environ", dict(BOTH_CLOUDS))
    # A provider that fails turns tracebacks off for its whole process.
    monkeypatch.setattr("sys.tracebacklimit", 1000, raising=False)
