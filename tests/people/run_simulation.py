"""The simulation with runs: the real commands, planner and providers, with real files for what is pulled.

It has several stacks, since a run that a machine does not take is rented for under its own name."""

import dataclasses
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace

from gpuladder.api import run as calls
from gpuladder.core.errors import CouldNotAskError, GpuladderError, GuardError
from gpuladder.core.expiry import rfc3339
from gpuladder.core.names import parse_stack
from gpuladder.core.run_history import RunHistory
from gpuladder.engine.inputs import Inputs
from gpuladder.lanes.ladder import request_for
from gpuladder.local.payload import Payload
from gpuladder.machines import ending, reap
from gpuladder.machines.noting import note_machine
from gpuladder.machines.stores import ProjectStores
from gpuladder.runs.context import new_context
from gpuladder.runs.planner import Planner
from gpuladder.runs.resolving import ResolvedJob
from gpuladder.runs.submit import submit
from gpuladder.store.access import StoreAccess
from providers.lease import lease_inputs
from providers.run import start_of
from tests.people import run_cloud, simulation
from tests.people.fake_cloud import ADDRESS
from tests.people.fake_engine import STACK, FakeEngine
from tests.people.run_story import RECOVERIES
from tests.people.simulation import Simulation
from tests.support.fakes import BOTH_CLOUDS, Killed

RESULTS = "s3://lab/runs?region=us-east-1"


class RunSimulation(Simulation):
    def __init__(self, story, folder):
        super().__init__(story)
        self.story, self.folder, self.cloud, self.clock = (
            story,
            folder,
            run_cloud.CLOUDS.get(story.lane, run_cloud.RunCloud)(self),
            Clock(self),
        )
        self.cloud.words_arrive = story.words_arrive
        self.executions, self.objects, self.status, self.wishes = [], {}, None, 0
        self.store_is_down = self.network_is_down = False
        self.exit_code, self.step_began = 0, self.time
        # The stack whose engine, lock and outputs the base class sees, and those of the others.
        self._stack, self._aside = STACK, {}
        # The name that commands are given, and by clone and token the notes of machines.
        self.name, self.notes = STACK, {}
        # The ids of the runs whose `run` has exited 0.
        self.submitted = []
        for config in (self.committed, self.clone.config, self.other.config):
            config["recoveries"] = RECOVERIES

    @property
    def stacks(self):
        return sorted({self._stack, *self._aside})

    @property
    def own_folder(self):
        """With a state in a folder, the clones share the project's store. With one in a bucket they do not."""
        return self.folder / ("shared" if self.story.shares_a_folder else self.clone.name) / "store"

    @contextmanager
    def on(self, stack):
        def switch(to):
            self._aside[self._stack] = self.engine, self.lock, self.outputs
            self.engine, self.lock, self.outputs = self._aside.pop(to, None) or (FakeEngine(self._call, to), None, {})
            self._stack = to

        before = self._stack
        switch(stack)
        try:
            yield
        finally:
            switch(before)

    def has_copy(self, execution, *, pulled=False):
        return bool(self._times_pulled(execution)) or (not pulled and execution.output in self.objects.values())

    def _times_pulled(self, execution):
        return [path.read_bytes() for path in self.folder.glob("**/results/**/out")].count(execution.output)

    def require_login(self, address):
        if self.network_is_down:
            raise CouldNotAskError("no route to the machine")
        if not address.host.startswith(run_cloud.SCRATCH):
            self.cloud.try_login(address)

    def do(self, step):
        self.status, self.step_began = None, self.time
        said = super().do(step)
        for execution in self.executions:
            # A pull while it ran has told nobody of its end.
            if execution.state == "running":
                execution.pulls_while_running = self._times_pulled(execution)
            elif said.ok and not execution.reported:
                execution.reported = self._times_pulled(execution) > execution.pulls_while_running
        self.cloud.run_watchdogs(self.saved)
        return said

    def would_be_ended_by_one_command(self):
        """For each stack, with whatever is wrong just now. Then all is put back."""
        states, rented, time = [it.state for it in self.executions], dict(self.cloud.rented), self.time
        journals = dict(self.clone.journals)
        for stack in {machine.marker.stack for machine in self.cloud.find(None)}:
            with self.on(stack):
                before = self.engine.state, self.lock
                self._run(lambda stack=stack: ending.terminate(self._context(), parse_stack(stack), True, True))
                self.engine.state, self.lock = before
        ended, self.cloud.rented, self.time, self.clone.journals = not self.cloud.rented, rented, time, journals
        for execution, state in zip(self.executions, states, strict=True):
            execution.state = state
        return ended

    def followed_to_its_end(self, run_id):
        """With nothing wrong any more, from the computer that knows the run. None if that cannot be done."""
        self.store_is_down = self.network_is_down = False
        self.cloud.set_stock(True)
        self.handicap, self.countdown, self.exit_code, self.step_began = None, None, 0, self.time
        for _ in range(2):
            if (self.own_folder / "runs" / run_id).exists():
                try:
                    return calls._wait(self._context(), run_id, self._results(), True)
                except (GpuladderError, Killed):
                    pass
            self.clone, self.other, self.step_began = self.other, self.clone, self.time
        return None

    def _context(self):
        return new_context(Project(self), simulation.CALLER)

    def _do(self, kind, given):
        context, machine = self._context(), max(self.cloud.rented, key=lambda name: int(name[1:]), default=None)
        name = parse_stack(self.name)
        match kind:
            case "run":
                self._submit(given)
            case "run against the end":
                self.countdown, self.interrupt = given, self._let_the_machines_end
                self._submit("with --linger")
            case "run against reap":
                self.countdown, self.interrupt = given, self._reap_from_the_other_clone
                self._submit("with --linger")
            case "use another name":
                self.name = given
            case "set run":
                self.wishes += 1
                self.clone.config |= {"run": f"wish {self.wishes}", "outputs": "out", "results": RESULTS}
            case "up":
                PulumiRunner(None, STACK).up(simulation.NO_INSTRUCTIONS)
            case "status":
                self.status = calls._status(context, name)
            case "wait for it":
                self.exit_code = given
                self.status = calls._wait(context, name, self._results(), True)
            case "cancel":
                self.status = calls._cancel(context, name)
            case "pull":
                self.status = calls._pull(context, name, (), self._results()).run
            case "reap against wait":
                self.countdown, self.interrupt = given, self._wait_from_the_other_clone
                reap.reap(context, False, 1)
            case "the command ends":
                self.cloud.end_command(machine, given)
            case "console" if given in ("delete", "preempt"):
                if machine:
                    self.cloud.remove(machine) if given == "delete" else self.cloud.preempt(machine)
            case "toggle the store":
                self.store_is_down ^= True
            case "toggle the network":
                self.network_is_down ^= True
            case "wait":
                self.time += self.grace_seconds
                if given != "out the grace":
                    self._wait(machine, given)
                while given == "until overdue" and any(it.status == "running" for it in self.machines().values()):
                    if self.time > max(it.claimed for it in self.machines().values()) + self.longest + 3600:
                        break
                    self._wait(machine if machine in self.cloud.rented else None, given)
                self.cloud.run_watchdogs(self.saved, grace_is_over=True)
            case _:
                super()._do(kind, given)

    def _submit(self, how):
        self.wishes += 1
        changes = {"run": f"wish {self.wishes}", "outputs": "out", "results": None if "no store" in how else RESULTS}
        changes |= {"keep": "true"} if "--keep" in how else {"linger": "5m"} if "--linger" in how else {}
        settings = settings_for(self.name, self.clone.config | changes)
        with submit(self._context(), ResolvedJob(parse_stack(self.name), Path(), changes, settings)) as opened:
            self.submitted.append(opened.run.id)

    def _let_the_machines_end(self):
        self.time += 301
        self.step_began += 301
        self.cloud.run_watchdogs(self.saved)

    def _reap_from_the_other_clone(self):
        with self.as_the_other_clone():
            self._run(lambda: reap.reap(self._context(), False, 1))

    def _wait_from_the_other_clone(self):
        with self.as_the_other_clone():
            self._run(lambda: calls._wait(self._context(), parse_stack(self.name), self._results(), True))

    def _results(self):
        return self.folder / self.clone.name / "results" / f"{len(self.executions)}-{self.time}"


class Clock(simulation.Clock):
    def sleep(self, seconds):
        """Its user gives up on a command that gets nowhere."""
        super().sleep(max(seconds, 20))
        self._world.cloud.run_watchdogs(self._world.saved)
        if self._world.time > self._world.step_began + 900:
            raise Killed


def settings_for(stack, config, folder=None, instructions=simulation.NO_INSTRUCTIONS):
    items = tuple((key, value) for key, value in config.items() if ":" not in key and value is not None)
    asked = simulation.Instructions(stopped=instructions.stopped)
    return simulation.settings_of(Simulation.current.lane, items, asked)


def inputs_from(stack, settings, folder, instructions, has_settings):
    return Inputs(request_for(stack, settings, BOTH_CLOUDS, instructions=instructions), Payload(env={}), True)


class Project(simulation.Project):
    """Every name has the clone's settings."""

    name = "gpuladder"

    @property
    def folder(self):
        return self._world.folder / self._world.clone.name

    def stack_named(self, text):
        return parse_stack(text)

    def config(self, stack=None, changes=None):
        return super().config(stack, changes) if stack else {}

    def own_as_changes(self, stack):
        return self.own(stack)

    def is_encrypted(self, stack, key):
        return False

    def encrypted_in(self, stack, key):
        return set()

    def settings(self, stack=None, changes=None):
        return settings_for(stack, self.config(stack, changes))


class Stores(ProjectStores):
    project_id = "gpuladder-1"

    def __init__(self, project):
        (folder := Simulation.current.own_folder).mkdir(parents=True, exist_ok=True)
        self.folder = folder

    def _link_for_completion(self):
        pass


class Backend(simulation.Backend):
    url, is_read_directly = "file://state", True

    def names(self):
        return self._world.stacks

    def find(self, stack):
        return stack if stack in self.names() else None

    def listed_as(self, name):
        return name.stack

    def plain_state(self, stack):
        self._world._call()
        with self._world.on(stack):
            state, outputs = self._world.engine.state.parsed(False), self._world.outputs
        logged_in_to = state.logged_in_to or outputs.get("machineId", "")
        return dataclasses.replace(state, last_outputs=outputs, logged_in_to=logged_in_to)

    def state(self, stack):
        with self._world.on(stack):
            return super().state(stack)

    def all_states(self):
        return [self.plain_state(stack) for stack in self.names()], {}

    def states(self):
        return [state for state in self.all_states()[0] if state.lease], {}

    def locks(self, stack):
        with self._world.on(stack):
            return super().locks(stack)

    @contextmanager
    def locked(self, stack):
        with self._world.on(stack), self._world.locked():
            yield


class PulumiRunner(simulation.PulumiRunner):
    """As __main__.py."""

    def __init__(self, project, stack, *_, **__):
        super().__init__(project)
        self._stack = stack

    def up(self, instructions, replace=()):
        world = self._world
        with world.on(self._stack):
            with self._running(instructions):
                config = {} if instructions.reads_no_settings else world.clone.config
                plan = Planner(world._context(), self._stack, config, instructions, is_preview=False).plan()
                world.engine.updating, run, inputs = True, plan.run, plan.inputs
                if run:
                    history = run.history.model_dump_json(by_alias=True)
                    world.engine.register("Attempts", {"history": history, "secrets": run.secrets})
                declared, outputs = ["Attempts"] * bool(run), {}
                if plan.needs_machine:
                    outputs, kinds = self._machine(plan, instructions)
                    declared += kinds
                elif inputs:
                    world.engine.register("Lease", lease_inputs(inputs.request, True))
                    declared += ["Lease"]
                if instructions.run_action == "note-end":
                    return
                world.engine.delete_all_but(*declared)
            world.outputs = outputs

    def destroy(self, fingerprint=None):
        with self._world.on(self._stack):
            super().destroy(fingerprint)

    def _machine(self, plan, instructions):
        world, request, kinds = self._world, plan.inputs.request, list(simulation.RESOURCES)
        world.longest = max(world.longest, request.settings.ttl_days * simulation.DAY + 1)
        claim, presence, expires = world.engine.up(request, instructions.held_terms, world.time)
        if presence.address:
            world.require_login(presence.address)
            world.engine.register("preflight", {"triggers": [presence.boot]})
            note_machine(plan.inputs, plan, claim, presence, int(expires))
            kinds += ["preflight"]
        if presence.address and plan.run and plan.run.needs_resource_on(claim):
            run = plan.run.history
            props = {"runId": run.id, "attempt": run.attempt, "machineId": claim.machine.id, "keep": run.keep}
            props |= {"address": presence.address.dump(), "privateKey": "", "workspace": "", "seconds": 1}
            world.engine.register("Run", props | {"job": start_of(plan.run, plan.inputs, claim, presence)})
            kinds += ["Run"]
        return simulation.outputs_of(claim, presence) | {"expiresAt": rfc3339(expires)}, kinds


def _run_guard(state, command, lanes, usual=simulation.run_guard):
    if Simulation.current.network_is_down:
        raise GuardError("The guard could not run.")
    usual(state, command, lanes)


def _notes():
    return Simulation.current.notes.setdefault(Simulation.current.clone.name, {})


def _state_path(*parts):
    (path := Simulation.current.folder.joinpath(Simulation.current.clone.name, *parts)).parent.mkdir(
        parents=True, exist_ok=True
    )
    return path


@contextmanager
def _locked(name, *_):
    _state_path("locks", name).touch()
    yield


def install(monkeypatch):
    simulation.install(monkeypatch)

    def nothing(*_, **__):
        pass

    runs = {
        name: f"gpuladder.runs.{name}"
        for name in ("planner", "handing_over", "finding", "open_run", "pulling", "renting", "starting")
    }
    patches = {
        ("gpuladder.runs.status",): {"gpu_use_on": lambda _: ()},
        ("gpuladder.machines.context",): {"Backend": Backend},
        ("gpuladder.machines.context", "gpuladder.machines.noting", "gpuladder.runs.starting"): {
            "ProjectStores": Stores
        },
        ("gpuladder.machines.noting", "gpuladder.runs.starting"): {"project_outline": lambda _: {}},
        ("gpuladder.machines.owned_stack", "gpuladder.machines.gated_stack", "gpuladder.engine.operations"): {
            "PulumiRunner": PulumiRunner
        },
        ("gpuladder.machines.gated_stack",): {"run_guard": _run_guard},
        ("gpuladder.runs.assigning", "gpuladder.runs.identity"): {
            "made_of": lambda it, *_: {"the command": it.job.run}
        },
        ("gpuladder.runs.assigning",): {"step_script": lambda *_: ""},
        ("gpuladder.runs.kept_outputs",): {"WorkStore": WorkStore},
        (runs["pulling"],): {"locked": lambda *_: nullcontext(), "_flush": nothing},
        (runs["handing_over"], runs["renting"]): {"locked": _locked, "state_path": _state_path},
        ("gpuladder.runs.transfers",): {"for_each": lambda items, work, _: [work(item) for item in items]},
        (runs["planner"],): {"inputs_from": inputs_from, "settings_for": settings_for, "check_agent": nothing}
        | {"stack_config": lambda *_: True, "with_code_on_disk": lambda settings, *_: (settings, "")},
        (runs["planner"], runs["handing_over"], runs["finding"]): {
            "results_access": lambda *_: StoreAccess("s3://lab/runs")
        },
        (runs["finding"],): {"copy_of_format_1": lambda *_: []},
        (runs["handing_over"],): {"read_payload": lambda *_: Payload(env={})}
        | {"_log_in": lambda _, machine, __: SimpleNamespace(host=run_cloud.Host(machine.presence.address, ""))},
        (runs["handing_over"], "gpuladder.machines.noting"): {
            "known_machines": lambda _: list(_notes().values())[::-1],
            "forget_machine": lambda token: _notes().pop(token, None),
        },
        ("gpuladder.machines.noting",): {"remember_machine": lambda it: _notes().update({it.claim.marker.token: it})},
        (runs["open_run"],): {
            "pinned_address": lambda lane, claim, *_: ADDRESS.model_copy(update={"host": claim.machine.id})
        },
        (runs["open_run"], runs["handing_over"]): {"remembered_key": lambda _: "private"},
        (runs["open_run"], runs["pulling"], "providers.run"): {"Host": run_cloud.Host},
        (runs["starting"],): {"RECENT_LOGINS": run_cloud.Host},
        (runs["open_run"], runs["pulling"], runs["handing_over"], runs["starting"], "gpuladder.remote.remote_run"): {
            "RemoteRun": run_cloud.RemoteRun
        },
        ("gpuladder.store.opening",): {"Store": run_cloud.store_at},
        ("providers.run", "providers.attempts"): {"CALLER": simulation.CALLER},
        ("os",): {"fsync": nothing},
    }
    simulation.patch(monkeypatch, patches)
    monkeypatch.setattr(RunHistory, "model_validate_json", lru_cache(256)(RunHistory.model_validate_json))


class WorkStore(simulation.WorkStore):
    """The outputs that the gate fetches stay where it has put them."""

    def require_lasting(self):
        pass

    def bucket_for(self, run_id):
        return None

    def latest_outputs(self):
        return None

    def write(self, outputs):
        pass
