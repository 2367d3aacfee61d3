"""Each thing that a make does with a machine: it is noted, done in a thread, and its outcome is put on the board."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal, TypeVar

from gpuladder.core.errors import (
    CouldNotAskError,
    GpuladderError,
    LockedError,
    NoComputeAvailableError,
    SettingsError,
)
from gpuladder.core.job_keys import Awaited, key_of
from gpuladder.core.names import new_id
from gpuladder.core.packing import LINGER_SECONDS, MachineFacts
from gpuladder.core.run_record import LIVE_STATES, RunState
from gpuladder.core.tables import dollars
from gpuladder.local.make_journal import Journal
from gpuladder.machines.context import Context
from gpuladder.runs.make.board import Board
from gpuladder.runs.make.earlier_results import EarlierResults
from gpuladder.runs.make.fleet import Fleet, Sighting
from gpuladder.runs.make.job_runs import JobRuns, Start
from gpuladder.runs.make.pool import Machine, Pool
from gpuladder.runs.make.tasks import LiveJob, Task

T = TypeVar("T")
# With nobody attached, no run comes later than the last one that is dealt.
_UNATTENDED_LINGER_SECONDS = 20
# For a machine that has ended itself: from the end of its linger until the billing stopped.
_ENDING_SECONDS = 30
_MOST_LOGS_SHOWN = 2
# A run that machines keep handing back, or losing before it has started, is given up after so many.
_MOST_FALSE_STARTS = 10


class Errands:
    def __init__(
        self, context: Context, board: Board, pool: Pool, fleet: Fleet, earlier: EarlierResults, runs: JobRuns
    ) -> None:
        self._context, self._board, self._pool, self._fleet = context, board, pool, fleet
        self._earlier, self._runs, self._spawn = earlier, runs, board.loop.spawn
        # Whether the client stays to follow the runs.
        self.stays = True
        # By job: why no machine could be rented for it, when, and how often in a row.
        self.refusals: dict[LiveJob, tuple[GpuladderError, float, int]] = {}
        # The jobs for which the budget buys no machine.
        self.out_of_money = set[LiveJob]()
        # Errors that leave a run or a machine as it was, for the next `wait` or the reaper.
        self.troubles = list[GpuladderError]()
        self._order, self._looked_at = count(int(context.clock.now() * 1000)), set[str]()
        self._collecting = set[str]()
        self._logs_shown, self._false_starts = Counter[LiveJob](), Counter[Task]()

    def hand(
        self,
        task: Task,
        machine: Machine,
        share: int,
        awaited: Awaited | None = None,
        most_seconds: float | None = None,
    ) -> None:
        assert machine.facts is not None
        may_wait, machine.is_busy = machine.is_rented or bool(machine.queue), True
        self._pool.keep(machine)
        start = replace(self._begin(task, machine, share, new_id(self._now)), most_seconds=most_seconds)
        if awaited:
            entry = replace(awaited.entry, run_id=start.run_id)
            start = replace(start, awaited=replace(awaited, parts=start.parts, entry=entry))
        task.is_borrowing = most_seconds is not None
        self._board.keep(task)
        work = partial(self._claimed, start, partial(self._fleet.hand, start, machine.facts, may_wait=may_wait))
        self._spawn(work, partial(self._handed, task, machine), partial(self._not_started, task, machine))

    def rent(self, task: Task, allowance: float | None) -> None:
        own, kind = self._runs.settings_of(task.job).job, self._runs.kind_of(task.job)
        stays, takes_others = own.keep or own.linger_seconds > 0, not self._runs.has_own_machines(task.job)
        machine = Machine(
            new_id(self._now), allowance=allowance, stays=stays, kind=kind, began=self._now, is_usable=takes_others
        )
        start = replace(self._begin(task, machine, 1, machine.key), allowance=allowance)
        self._pool.keep(machine)
        self._board.keep(task, must_last=True)
        work = partial(self._claimed, start, partial(self._fleet.rent, start))
        self._spawn(work, partial(self._landed, task, machine), partial(self._not_started, task, machine))

    def resume(self, task: Task) -> None:
        """For a run that an earlier client has started."""
        machine = self._pool.all[task.machine]
        machine.ended_at = None
        self._put_on(
            task, machine, (machine.facts and self._fleet.share_of(task.job, machine.facts)) or machine.capacity
        )
        task.is_placed = machine.facts is not None
        if not task.is_placed:
            machine.kind, machine.began = self._runs.kind_of(task.job), self._now
            work = partial(self._fleet.land, task, task.run_id)
            self._spawn(work, partial(self._landed, task, machine), partial(self._not_started, task, machine))

    def follow(self, task: Task, machine: Machine) -> None:
        if task.is_followed or not task.is_placed or (task.run_id in self._looked_at and not self.stays):
            return
        task.is_followed, run_id = True, task.run_id
        work = partial(self._fleet.follow, task, run_id, self._folder_for(task, run_id), stays=self.stays)
        self._spawn(work, partial(self._seen, task, machine, run_id), partial(self._lost_sight, task, machine, run_id))

    def collect(self, task: Task) -> None:
        """For a run of the user's whose make nobody drives. With no bucket, it has no result until it is pulled."""

        def look() -> None:
            run = self._earlier.runs.read(run_id)
            if run and run.make and self._earlier.is_own(run) and not Journal(run.project, run.make.id).is_driven:
                self._fleet.follow(task, run_id, self._folder_for(task, run_id), stays=False)

        def over(_: object) -> None:
            self._collecting.discard(run_id)

        if (run_id := task.waits_for) and run_id not in self._collecting:
            self._collecting.add(run_id)
            self._spawn(look, over, over)

    def take_back(self, machine: Machine, tasks: Sequence[Task]) -> None:
        assert machine.facts is not None
        by_run, machine.is_busy = {task.run_id: task for task in tasks}, True

        def over(taken: Sequence[str] | GpuladderError) -> None:
            machine.is_busy = False
            for run_id, task in by_run.items():
                if task.run_id != run_id:
                    continue
                if isinstance(taken, GpuladderError) or run_id not in taken:
                    self._board.show(task, state=RunState.STARTING)
                else:
                    self._again(task, machine)

        self._spawn(partial(self._fleet.take_back, machine.facts, list(by_run)), over, over)

    def cancel(self, task: Task) -> None:
        """Whoever follows the run sees its end."""
        self._spawn(partial(self._fleet.cancel, task, task.run_id), lambda _: None, self.troubles.append)

    def release(self, machine: Machine, *, gives_up_lost_runs: bool = False) -> None:
        """One that is not the make's to end is only left."""
        machine.is_usable = False

        def over(outcome: bool | GpuladderError) -> None:
            machine.is_busy, machine.is_gone = False, outcome is True
            if isinstance(outcome, GpuladderError):
                self.troubles.append(outcome)
            # It may have ended itself long ago, or go on until its cutoff.
            machine.stays |= not (machine.is_gone or machine.lost_tasks)
            by_itself = machine.idle_since + LINGER_SECONDS + _ENDING_SECONDS
            machine.ended_at = machine.ended_at or (min(self._now, by_itself) if machine.is_gone else self._now)
            self._pool.keep(machine)
            self.refusals.clear()

        if machine.facts is None or machine.stays or not machine.is_rented:
            machine.ended_at = self._now
            self._pool.keep(machine)
        else:
            machine.is_busy = True
            work = partial(self._fleet.release, machine.facts, machine.runs, gives_up_lost_runs=gives_up_lost_runs)
            self._spawn(work, over, over)

    def show_the_news(self, task: Task, machine: Machine) -> None:
        news = task.news.copy()
        if (state := news.pop("live_state", None)) in LIVE_STATES:
            news["state"] = state
        if (started := news.get("started_at") or task.row.started_at) and machine.facts:
            price = machine.facts.price * machine.queue[task] / machine.capacity
            news |= {"started_at": started, "cost": round(task.cost_before + price * (self._now - started) / 3600, 2)}
        self._board.show(task, **news)

    @property
    def _now(self) -> float:
        return self._context.clock.now()

    def _folder_for(self, task: Task, run_id: str) -> Path | None:
        outputs, results = self._board.decider.outputs, self._board.plan.results
        return outputs.staging_of(task.job.plan, run_id) if outputs else results and results / task.row.run_name

    def _begin(self, task: Task, machine: Machine, share: int, run_id: str) -> Start:
        task.run_id, task.machine, task.is_placed, task.news = run_id, machine.key, False, {}
        task.order = next(self._order)
        self._put_on(task, machine, share)
        name = machine.facts.name if machine.facts else ""
        where = {"machine": name, "nodes": self._runs.settings_of(task.job).nodes}
        self._board.show(task, state=RunState.STARTING, run_id=run_id, started_at=None, ended_at=None, **where)
        linger = LINGER_SECONDS if self.stays else _UNATTENDED_LINGER_SECONDS
        return Start(task, run_id, self._board.decider.parts_of(task), linger)

    def _put_on(self, task: Task, machine: Machine, share: int) -> None:
        machine.queue[task] = share
        task.job.on_machines += 1

    def _claimed(self, start: Start, begin: Callable[[], T]) -> T | Literal["taken"]:
        """Of all who want a key at once, one gets it. A run that waits for its needs is claimed by its machine."""
        if start.awaited:
            return begin()
        key, entries = key_of(start.parts), start.task.count
        self._runs.sendable(start.task.job)
        if not self._earlier.claim(key, entries, start.run_id):
            return "taken"
        try:
            return begin()
        finally:
            self._earlier.take_back_unless_recorded(key, entries, start.run_id)

    def _handed(self, task: Task, machine: Machine, seen: Sighting | Literal["taken"] | None) -> None:
        machine.is_busy = False
        if not isinstance(seen, Sighting):
            machine.is_usable &= seen == "taken"
            return self._again(task, machine)
        task.is_placed = True
        self._show(task, seen)
        self._board.keep(task)
        self._looked_at.add(task.run_id)
        return None

    def _landed(self, task: Task, machine: Machine, facts: MachineFacts | Literal["taken"] | None) -> None:
        job = task.job
        if facts == "taken":
            machine.ended_at, machine.is_gone = self._now, True
            self._again(task, machine)
        else:
            task.is_placed, machine.is_usable = True, machine.is_usable and facts is not None
        if isinstance(facts, MachineFacts):
            machine.facts, job.boot_seconds, job.price = facts, facts.boot_seconds, facts.price
            machine.queue[task] = self._fleet.share_of(job, facts) or machine.capacity
            self.refusals.pop(job, None)
            self._board.show(
                task, machine=facts.name, state=RunState.RUNNING, started_at=facts.claimed + facts.boot_seconds
            )
            self._board.keep(task)
            bound = f", and at most {dollars(machine.allowance)} in all" if facts.cutoff else ""
            up = f"{facts.name} is up for {job.name}" + (f" on {facts.nodes} nodes" if facts.nodes > 1 else "")
            self._context.reporter.say(f"{up}, at {dollars(facts.price)} an hour{bound}.")
        self._pool.keep(machine)

    def _not_started(self, task: Task, machine: Machine, error: GpuladderError) -> None:
        job, is_renting, machine.is_busy = task.job, machine.facts is None, False
        machine.note_run(task.run_id)
        if is_renting:
            self._after_a_failed_rental(task, machine)
        if is_renting and isinstance(error, NoComputeAvailableError | LockedError | CouldNotAskError):
            self.refusals[job] = error, self._now, self.refusals.get(job, (error, 0, 0))[2] + 1
        elif is_renting and isinstance(error, SettingsError) and machine.allowance and self._has_spent_some:
            self.out_of_money.add(job)
        else:
            self._take_off(task, machine)
            self._board.fail(task, error)
            # Its other members would fail alike, each on a machine of its own.
            return self._board.give_up(job, "blocked", f"{task.row.name} could not be started", error.exit_code)
        return self._again(task, machine)

    @property
    def _has_spent_some(self) -> bool:
        return any(it.facts and it.is_rented for it in self._pool.all.values())

    def _after_a_failed_rental(self, task: Task, machine: Machine) -> None:
        """A machine whose bootstrap has failed has billed all the same."""
        machine.facts, machine.is_gone = self._fleet.what_was_rented(task.run_id)
        machine.ended_at, machine.stays = self._now, not machine.is_gone
        self._pool.keep(machine)

    def _seen(self, task: Task, machine: Machine, run_id: str, seen: Sighting) -> None:
        if task.run_id != run_id:
            return None
        task.is_followed, job, status = False, task.job, seen.status
        self._looked_at.add(run_id)
        self._show(task, seen)
        if not seen.is_over:
            return self._board.keep(task)
        seconds = (seen.ended_at or self._now) - seen.started_at if seen.started_at else 0
        task.seconds_used, task.cost_before = task.seconds_used + seconds, task.row.cost
        machine.note_run(run_id)
        machine.idle_since = max(machine.idle_since, self._now if seen.is_replaced else seen.ended_at or self._now)
        machine.is_usable &= not status or (status.machine == "running" and not seen.lost_rung)
        if seen.lost_rung:
            task.lost_rungs.append(seen.lost_rung)
            machine.lost_tasks.append(task.row.name)
            self._context.reporter.warn(f"{task.row.name} has lost its machine, and is started again.")
        self._pool.keep(machine)
        if status and status.state == RunState.SUCCEEDED:
            task.succeeded_as = run_id
            job.measured_seconds.append(seconds)
            return self._again(task, machine)
        if outputs := self._board.decider.outputs:
            outputs.drop_staging_if_kept(job.plan, run_id)
        self._false_starts[task] += not seen.started_at
        if status and seen.has_reached_the_budget:
            is_of_the_budget = not task.is_borrowing or bool(machine.facts and machine.facts.cutoff)
            machine.is_usable &= not is_of_the_budget
            task.may_not_borrow, task.spent_allowance = True, (machine.allowance or 0) if is_of_the_budget else 0
        elif status and not (seen.is_replaced and self._false_starts[task] < _MOST_FALSE_STARTS):
            return self._failed(task, machine, seen)
        return self._again(task, machine)

    def _failed(self, task: Task, machine: Machine, seen: Sighting) -> None:
        status = seen.status
        assert status is not None
        self._take_off(task, machine)
        how = status.detail or ("" if status.exit_code is None else f"it exited {status.exit_code}")
        self._board.end_task(task, status.state, status.exit_status, detail=how)
        if seen.log_tail and task.is_of_a_file and self._logs_shown[task.job] < _MOST_LOGS_SHOWN:
            self._logs_shown[task.job] += 1
            self._context.reporter.warn(f"{task.row.name} has failed. Its log ends:\n{seen.log_tail}")

    def _lost_sight(self, task: Task, machine: Machine, run_id: str, error: GpuladderError) -> None:
        """The journal goes on naming the run, so the next client follows it."""
        if task.run_id == run_id:
            task.is_followed, task.is_placed, task.error, machine.is_usable = False, False, error, False
            self.troubles.append(error)
            del machine.queue[task]
            machine.stays = True
            self._board.show(task, detail=str(error).partition("\n")[0], exit_status=error.exit_code)

    def _show(self, task: Task, seen: Sighting) -> None:
        if status := seen.status:
            task.news = {key: it for key, it in task.news.items() if key == "detail"}
            times = {"started_at": seen.started_at, "ended_at": seen.ended_at, "cost": task.cost_before + status.cost}
            self._board.show(task, **times, **task.news, **({} if seen.is_over else {"state": status.state}))

    def _again(self, task: Task, machine: Machine) -> None:
        """The store says what follows: a result, somebody else's run, or a new one that goes on from the last."""
        self._take_off(task, machine)
        task.job.undecided.appendleft(task)
        self._board.keep(task)

    def _take_off(self, task: Task, machine: Machine) -> None:
        del machine.queue[task]
        task.job.on_machines -= 1
        task.run_id, task.machine, task.is_placed, task.is_followed = "", "", False, False
        machine.idle_since = machine.idle_since or self._now
