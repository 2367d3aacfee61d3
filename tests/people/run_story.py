"""What people do to a run, drawn from a seed, and what must hold after each step. run_simulation.py plays them."""

import random
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.people.story import GUARDS, ON_A_MARKET, BrokenPromiseError, Said, Step

STEPS = {
    "run": (9, ("with a store", "with a store", "with no store", "with --keep")),
    "run against the end": (0, tuple(range(1, 12))),
    "run against reap": (0, tuple(range(1, 25))),
    "up": (6, (None,)),
    "status": (3, (None,)),
    "wait for it": (6, (0, 0, 3)),
    "cancel": (3, (None,)),
    "pull": (5, (None,)),
    "reap": (10, (None,)),
    "reap against wait": (4, tuple(range(1, 30))),
    "provision": (2, (None,)),
    "extend": (2, (None,)),
    "stop": (3, (None,)),
    "resume": (3, (None,)),
    "terminate": (3, (None, None, "--skip-guard")),
    "the command ends": (10, (0, 0, 3)),
    "console": (12, ("delete", "delete", "preempt", "preempt", "restart", "stop")),
    "toggle the store": (4, (None,)),
    "toggle the network": (2, (None,)),
    "toggle saved": (2, GUARDS[:1]),
    "use the other clone": (4, (None,)),
    "use another name": (0, ("issue-156", "b", "c")),
    "set run": (3, (None,)),
    "revert settings": (2, (None,)),
    "wait": (7, ("out the grace", "out the grace", "until expired", "until overdue")),
}
# In these stories machines linger, and runs of several names are handed to them.
WITH_A_QUEUE = STEPS | {
    "run": (26, (*["with --linger"] * 4, "with --linger and no store", "with a store", "with no store")),
    "run against the end": (5, STEPS["run against the end"][1]),
    "run against reap": (4, STEPS["run against reap"][1]),
    "use another name": (22, STEPS["use another name"][1]),
    "the command ends": (18, (0, 0, 3)),
}
COMMANDS = list(STEPS)[:15]
RECOVERIES = 2


class RunStory(NamedTuple):
    lane: str
    guard: str | None
    steps: list[Step]
    # Whether the two clones have one state folder, and so one store of the project's own.
    shares_a_folder: bool
    spot: bool = False
    words_arrive: bool = False


def draw(seed, lane=None):
    dice = random.Random(seed)
    table, length = (WITH_A_QUEUE, 18) if seed % 2 else (STEPS, 12)
    table = table | {"stock": (12, ("runs out", "returns", "returns", "returns"))} if lane in ON_A_MARKET else table
    steps = []
    for kind in ["run", *dice.choices(list(table), [weight for weight, _ in table.values()], k=length - 1)]:
        step = Step(kind, dice.choice(table[kind][1]))
        if kind in COMMANDS and "against" not in kind and dice.random() < 0.12:
            step = step._replace(killed_at=dice.randint(1, 30))
        elif kind in COMMANDS and dice.random() < 0.05:
            step = step._replace(handicap="no passphrase")
        steps.append(step)
    lane, guard = lane or dice.choice(("runpod", "runpod", "gcp", "slurm")), dice.choice((None, None, GUARDS[0]))
    return RunStory(
        lane,
        guard,
        [*steps, Step("follow every run")],
        dice.random() < 0.6,
        lane in ON_A_MARKET and dice.random() < 0.7,
        dice.random() < 0.5,
    )


@dataclass
class Execution:
    """One start of the command, as it really went."""

    run_id: str
    attempt: int
    # What the user had asked for: the command.
    tag: str
    machine: str
    # running, exited, stopped (by a limit or a cancel), or lost
    state: str = "running"
    # Whether the fact that it has ended exists anywhere but on its machine.
    reported: bool = False
    pulls_while_running: int = 0

    @property
    def output(self):
        return f"{self.run_id} {self.attempt}".encode()


@dataclass
class RunWitness:
    world: object
    seen: set[str] = field(default_factory=set)
    # The runs whose machine somebody may have ended, stopped or taken for other work.
    given_up: set[str] = field(default_factory=set)

    def watch(self, step):
        world = self.world
        before, known, guard_passed = set(world.machines()), len(world.executions), bool(world.saved)
        said = self._judge_that_none_is_lost() if step.kind == "follow every run" else world.do(step)
        if step.kind in ("terminate", "stop", "provision") or step.given == "stop":
            self.given_up |= set(world.submitted)
        for number in range(known, len(world.executions)):
            self._judge_start(world.executions[number], world.executions[:number], step)
        running = [it.tag for it in world.executions if it.state == "running"]
        self.require(len(set(running)) == len(running), "two attempts run at once")
        for machine in before - world.machines().keys():
            self._judge_deletion(machine, step, guard_passed)
        if (status := world.status) and status.state == "succeeded":
            self._judge_success(status, step, said)
        if step[:2] == ("wait", "until overdue"):
            running = [machine for machine in world.machines().values() if machine.status == "running"]
            self.require(not running, "a machine runs past its bound")
        self.require(not world.machines() or world.would_be_ended_by_one_command(), "no one command ends the billing")

    def require(self, condition, fault):
        if not condition:
            raise BrokenPromiseError(fault)

    def _judge_that_none_is_lost(self):
        """A run that no machine has started was cancelled, has expired or lost its machines, or its user was told."""
        world = self.world
        for run_id in world.submitted:
            status = world.followed_to_its_end(run_id)
            if not (run_id in self.given_up or any(it.run_id == run_id for it in world.executions)):
                has_a_cause = status and re.search("has expired|allows no more attempts", status.detail)
                self.require(has_a_cause or (status and status.state == "cancelled"), "a run was lost")
        return Said(ok=False)

    def _judge_start(self, new, earlier, step):
        same_wish = [it for it in earlier if it.tag == new.tag]
        finished = [it for it in same_wish if it.state in ("exited", "stopped") and it.reported]
        self.require(not finished, "a finished run was started again")
        kept = self.world.machines().keys() - self.world.cloud.ever_preempted
        on_a_disk = [it for it in same_wish if it.state == "exited" and it.machine in kept]
        self.require(not on_a_disk, "a run was started again, whose results wait on a machine that was not preempted")
        self.require(all(it.attempt < new.attempt for it in earlier if it.run_id == new.run_id), "an attempt ran twice")
        self.require(new.attempt <= RECOVERIES + 1, "more attempts were made than allowed")
        if any(it.machine == new.machine and it.run_id != new.run_id for it in earlier):
            self.seen.add("taken from the queue" if step.kind == "the command ends" else "a machine used again")
        if new.attempt > 1:
            self.seen.add(f"recovered by {step.kind}")

    def _judge_deletion(self, machine, step, guard_passed):
        world = self.world
        last = {it.run_id: it for it in world.executions if it.machine == machine}
        if step.kind == "console" or step.given == "--skip-guard" or not last or world.lane == "slurm":
            return
        # A preempted machine's files are given up for those of the next attempt.
        if machine not in world.cloud.preempted:
            # So are those of an attempt that has had a successor.
            newest = {it.run_id: it for it in world.executions}
            at_stake = [it for it in last.values() if newest[it.run_id] is it]
            self.require(all(map(world.has_copy, at_stake)), "the only copy of a run's outputs was deleted")
        self.require(guard_passed or not world.story.guard, "a machine was deleted past a failing guard")
        self.seen.add(f"released by {step.kind}")

    def _judge_success(self, status, step, said):
        (ran,) = (it for it in self.world.executions if (it.run_id, it.attempt) == (status.run_id, status.attempt))
        self.require(ran.state == "exited", "succeeded, and its command did not")
        self.require(not status.saved or self.world.has_copy(ran), "saved, and there is no copy")
        if step.kind == "wait for it" and said.ok:
            self.require(self.world.has_copy(ran, pulled=True), "succeeded, and the outputs were not pulled")
