"""What people do to a stack, drawn from a seed, and what must hold after each step.

The same stories are played in memory (simulation.py) and on the real engine (real_world.py). The witness knows
only what a user could: what each command said, and which machines the cloud has."""

import random
import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

GUARDS = ("first", "second")
RESOURCES = ("Lease", "Placement", "machine", "Deadline")
HANDICAPS = ("no passphrase", "full disk", "clock ahead", "clock behind")
# For each kind of step, how often it is drawn and what it may be given.
STEPS = {
    "provision": (8, (None, None, "short", "long")),
    "up": (3, (None,)),
    "extend": (9, (None,)),
    "stop": (7, (None,)),
    "resume": (4, (None,)),
    "terminate": (4, (None, None, "--skip-guard")),
    "destroy": (3, (None,)),
    "edit": (6, (None,)),
    "reap": (12, (None,)),
    "reap against extend": (5, tuple(range(1, 14))),
    "set ttl": (3, ("short", "long")),
    "set guard": (5, (None, *GUARDS)),
    "set gpus": (1, (1, 2)),
    "break settings": (2, (None,)),
    "revert settings": (5, (None,)),
    "use the other clone": (5, (None,)),
    "replace": (4, RESOURCES),
    "remove from state": (4, RESOURCES),
    "adopt": (1, (None,)),
    "console": (8, ("restart", "restart", "restart", "stop", "stop", "fail", "delete")),
    "toggle saved": (3, GUARDS),
    "wait": (14, ("until expired", "until expired", "until overdue")),
}
# On these lanes a stopped machine can start unasked: a spot machine that was preempted, or one whose start was queued.
ON_A_MARKET = {"aws", "vast"}
MARKET_STEPS = STEPS | {"preempt": (6, (None,)), "stock": (14, ("runs out", "returns", "returns"))}
COMMANDS = ("provision", "up", "extend", "stop", "resume", "terminate", "destroy", "reap", "replace", "adopt")
SETS_THE_TERMS = ("provision", "up", "replace", "adopt")


class Step(NamedTuple):
    kind: str
    given: object = None
    handicap: str | None = None
    # How far the command gets before it is killed, from 1 to 20.
    killed_at: int | None = None


class Story(NamedTuple):
    lane: str
    # The settings that were committed, which both clones start from.
    guard: str | None
    steps: list[Step]
    spot: bool = False
    # Whether a client hears what a machine says as it stops. AWS may lose it, and Vast.ai may not take it.
    words_arrive: bool = False


class Said(NamedTuple):
    ok: bool
    text: str = ""
    # The expiry that an extension or an `up` which succeeded has reported.
    expires: float | None = None
    error: str = ""


def draw(seed, lane=None, length=14):
    dice = random.Random(seed)
    steps = [Step("provision", killed_at=dice.randint(1, 20) if dice.random() < 0.1 else None)]
    table = MARKET_STEPS if lane in ON_A_MARKET else STEPS
    for kind in dice.choices(list(table), [weight for weight, _ in table.values()], k=length - 1):
        step = Step(kind, dice.choice(table[kind][1]))
        if kind in COMMANDS and dice.random() < 0.1:
            step = step._replace(killed_at=dice.randint(1, 20))
        elif kind in (*COMMANDS, "reap against extend") and dice.random() < 0.2:
            step = step._replace(handicap=dice.choice(HANDICAPS))
        steps.append(step)
    lane, guard = lane or dice.choice(("runpod", "runpod", "gcp", "slurm")), dice.choice((None, GUARDS[0]))
    return Story(lane, guard, steps, lane in ON_A_MARKET and dice.random() < 0.5, dice.random() < 0.5)


class BrokenPromiseError(AssertionError):
    pass


@dataclass
class Promise:
    """What the owner of a machine with work on it has been told."""

    expires: float
    guard: str | None
    # The latest expiry that any command has asked for, after which nothing may excuse it.
    latest: float


@dataclass
class Witness:
    world: object
    promises: dict[str, Promise] = field(default_factory=dict)
    # What the story has come across, so that a test can tell that it was not all trivial.
    seen: set[str] = field(default_factory=set)
    # Whether a command has said that the machine is stopped, and nobody has asked for a start since.
    stays_stopped: bool = False

    def watch(self, step):
        world = self.world
        saved_before, began, was_running = set(world.saved), world.now(), _any_runs(world.machines())
        said = world.do(step)
        machines, set_guard = world.machines(), world.guard_in_settings()
        self.require(len(machines) <= 1, "two machines are billing")
        self._listen(step, said, machines, set_guard)
        for machine in self.promises.keys() - machines.keys():
            self._judge_deletion(step, machine, set_guard, saved_before | world.saved)
        self._judge_starts(step, said, was_running, _any_runs(machines))
        if said.ok:
            self._judge_success(step, machines, began)
        if machines and world.can_try_things_out:
            self.require(world.would_be_ended_by_one_command(), "a machine bills that no one command ends")

    def require(self, condition, fault):
        if not condition:
            raise BrokenPromiseError(fault)

    def _listen(self, step, said, machines, set_guard):
        for machine, promise in self.promises.items():
            if machine in machines:
                promise.latest = max(promise.latest, self._latest(machines[machine]), said.expires or 0)
            if step.kind in SETS_THE_TERMS:
                if told := re.search(r"warning: .* now expires at (\S+Z)", said.text):
                    promise.expires = min(promise.expires, datetime.fromisoformat(told[1]).timestamp())
                    self.seen.add("told of a shorter life")
                if re.search(r"warning: .*(drops the guard|had no terms)", said.text):
                    promise.guard = None
                    self.seen.add("told of a dropped guard")
            if said.expires:
                promise.expires = max(promise.expires, said.expires)
                promise.guard = promise.guard or (set_guard if step.kind in SETS_THE_TERMS else None)
        for machine in machines.keys() - self.promises.keys() if said.expires else ():
            guard = set_guard if step.kind in SETS_THE_TERMS else None
            self.promises[machine] = Promise(said.expires, guard, max(said.expires, self._latest(machines[machine])))

    def _judge_starts(self, step, said, was_running, is_running):
        if step.kind == "stock" and is_running and not was_running:
            self.require(not self.stays_stopped, "a machine that was said to be stopped has started unasked")
            self.seen.add("started unasked")
        if is_running or step.killed_at or step[:2] == ("console", "restart"):
            self.stays_stopped = False
        elif (step.kind == "stop" and said.ok) or re.search("It (is|stays) stopped", said.text + said.error):
            self.stays_stopped = True
            self.seen |= {"no room to resume"} if "cannot resume now" in said.text + said.error else set()

    def _latest(self, machine):
        return machine.claimed + self.world.longest

    def _judge_deletion(self, step, machine, set_guard, saved):
        promise, now = self.promises.pop(machine), self.world.now()
        if step[:2] in (("console", "delete"), ("terminate", "--skip-guard")):
            return
        self.require(
            step.kind in ("terminate", "destroy") or now >= promise.expires, "work was deleted before its expiry"
        )
        # A job's files outlive it.
        if self.world.lane != "slurm" and (is_saved := self.world.edit_is_saved(machine)) is not None:
            self.require(is_saved, "an edit was deleted unsaved")
            self.seen.add("saved an edit")
        overdue = now >= promise.expires + self.world.grace_seconds
        if overdue and self.world.lane == "slurm" and self.world.watchdog_ran:
            # A job cannot be stopped, and its files outlive it.
            return
        # The watchdog cannot know of a guard that was never applied.
        guards = {promise.guard, None if overdue and self.world.watchdog_ran else set_guard} - {None}
        self.require(guards <= saved, "work was deleted past a failing guard")
        self.seen.add(f"deleted by {'the watchdog' if step.kind == 'wait' else step.kind}")

    def _judge_success(self, step, machines, began):
        running = [machine for machine in machines.values() if machine.status != "stopped"]
        if step.kind == "terminate":
            self.require(not machines, "terminate exited 0, and the machine bills")
        elif step.kind == "stop":
            self.require(not running, "stop exited 0, and the machine runs")
        elif step.kind == "reap":
            late = [
                machine for machine in machines if machine in self.promises and self.promises[machine].latest < began
            ]
            self.require(not late, "reap exited 0, and an expired machine bills")
        elif step.kind in ("provision", "resume") and not self.world.watchdog_ran:
            self.require(running, f"{step.kind} exited 0, and no machine runs")


def _any_runs(machines):
    return any(machine.status != "stopped" for machine in machines.values())


def play(story, world, kind_of_witness=Witness):
    """Returns what the story came across."""
    witness = kind_of_witness(world)
    for count, step in enumerate(story.steps, 1):
        try:
            witness.watch(step)
        except BrokenPromiseError as fault:
            steps = "".join(f"\n  {' '.join(str(part) for part in s if part is not None)}" for s in story.steps[:count])
            raise BrokenPromiseError(f"{fault}, in {story._replace(steps=...)}, after:{steps}") from None
    return witness.seen
