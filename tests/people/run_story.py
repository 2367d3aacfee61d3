"""What people do to a run, drawn from a seed, and what must hold after each step. run_simulation.py plays them."""

import random
from dataclasses import dataclass, field

from tests.people.story import GUARDS, BrokenPromiseError, Step, Story

STEPS = {
    "run": (9, ("with a store", "with a store", "with no store", "with --keep")),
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
    "revert settings": (2, (None,)),
    "wait": (7, ("out the grace", "out the grace", "until expired", "until overdue")),
}
COMMANDS = list(STEPS)[:13]
RECOVERIES = 2


def draw(seed, length=12):
    dice = random.Random(seed)
    steps = []
    for kind in ["run", *dice.choices(list(STEPS), [weight for weight, _ in STEPS.values()], k=length - 1)]:
        step = Step(kind, dice.choice(STEPS[kind][1]))
        if kind in COMMANDS and kind != "reap against wait" and dice.random() < 0.12:
            step = step._replace(killed_at=dice.randint(1, 30))
        elif kind in COMMANDS and dice.random() < 0.05:
            step = step._replace(handicap="no passphrase")
        steps.append(step)
    return Story(dice.choice(("runpod", "runpod", "gcp", "slurm")), dice.choice((None, None, GUARDS[0])), steps)


@dataclass
class Execution:
    """One start of the command, as it really went."""

    run_id: str
    attempt: int
    # What the user had asked for: the `runTag`.
    tag: str
    machine: str
    # running, exited, stopped (by a limit or a cancel), or lost
    state: str = "running"
    # Whether the fact that it has ended exists anywhere but on its machine.
    reported: bool = False

    @property
    def output(self):
        return f"{self.run_id} {self.attempt}".encode()


@dataclass
class RunWitness:
    world: object
    seen: set[str] = field(default_factory=set)

    def watch(self, step):
        world = self.world
        before, known, guard_passed = set(world.machines()), len(world.executions), bool(world.saved)
        said = world.do(step)
        for number in range(known, len(world.executions)):
            self._judge_start(world.executions[number], world.executions[:number], step)
        self.require(sum(it.state == "running" for it in world.executions) <= 1, "two attempts run at once")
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

    def _judge_start(self, new, earlier, step):
        same_wish = [it for it in earlier if it.tag == new.tag]
        finished = [it for it in same_wish if it.state in ("exited", "stopped") and it.reported]
        self.require(not finished, "a finished run was started again")
        self.require(all(it.attempt < new.attempt for it in earlier if it.run_id == new.run_id), "an attempt ran twice")
        self.require(new.attempt <= RECOVERIES + 1, "more attempts were made than allowed")
        if new.attempt > 1:
            self.seen.add(f"recovered by {step.kind}")

    def _judge_deletion(self, machine, step, guard_passed):
        world = self.world
        last = next((it for it in reversed(world.executions) if it.machine == machine), None)
        if step.kind == "console" or step.given == "--skip-guard" or last is None or world.lane == "slurm":
            return
        # A preempted machine's files are given up for those of the next attempt.
        if machine not in world.cloud.preempted:
            self.require(world.has_copy(last), "the only copy of a run's outputs was deleted")
        self.require(guard_passed or not world.story.guard, "a machine was deleted past a failing guard")
        self.seen.add(f"released by {step.kind}")

    def _judge_success(self, status, step, said):
        (ran,) = (it for it in self.world.executions if (it.run_id, it.attempt) == (status.run_id, status.attempt))
        self.require(ran.state == "exited", "succeeded, and its command did not")
        self.require(not status.saved or self.world.has_copy(ran), "saved, and there is no copy")
        if step.kind == "wait for it" and said.ok:
            self.require(self.world.has_copy(ran, pulled=True), "succeeded, and the outputs were not pulled")
