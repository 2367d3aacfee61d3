"""The policy of a make: which member goes to which machine, when another is rented, and when one is released."""

from gpuladder.core import packing
from gpuladder.core.job_keys import Awaited
from gpuladder.core.run_record import RunState
from gpuladder.machines.context import Context
from gpuladder.runs.make.board import Board
from gpuladder.runs.make.deciding import other_files_of
from gpuladder.runs.make.earlier_results import EarlierResults
from gpuladder.runs.make.errands import Errands
from gpuladder.runs.make.fleet import Fleet
from gpuladder.runs.make.job_runs import JobRuns
from gpuladder.runs.make.pool import Machine, Pool
from gpuladder.runs.make.tasks import LiveJob, Task

# Each `up` takes a few hundred MB of this computer's memory.
_MOST_RENTING = 8
_MOST_QUEUED = 1000
# A member that takes less has the next one queued behind it, so that no machine waits for this computer.
_SHORT_SECONDS = 60
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 30, 900
_FIT_SECONDS = 30
# What `timeout` exits with.
_OUT_OF_MONEY = 124


class Dealer:
    def __init__(
        self,
        context: Context,
        board: Board,
        pool: Pool,
        errands: Errands,
        fleet: Fleet,
        earlier: EarlierResults,
        runs: JobRuns,
    ) -> None:
        self._context, self._board, self._pool, self._errands = context, board, pool, errands
        self._fleet, self._earlier, self._runs = fleet, earlier, runs
        # Whether a job that finds no machine waits for a later pass, as the reaper's does, or fails.
        self.tries_again_later = False
        self._fits: dict[tuple[LiveJob, Machine, bool], tuple[float, int | None]] = {}
        self._cancelled, self._not_to_queue_early = set[str](), set[LiveJob]()

    def deal(self) -> None:
        for job in self._board.jobs:
            if job.is_cancelled:
                self._cancel(job)
            elif job.upstream is None:
                self._queue_behind_its_needs(job)
            elif job.ready or job.on_machines:
                self._deal(job)
        for machine in self._pool:
            for task in machine.with_their_turn(more=1 if self._errands.stays else 0):
                self._errands.follow(task, machine)
                self._errands.show_the_news(task, machine)
            if not (machine.queue or machine.is_busy or self._is_worth_holding(machine)):
                self._errands.release(machine)

    def waits_for_its_own_machine(self, job: LiveJob) -> bool:
        return bool(job.ready) and self._runs.has_own_machines(job) and self._room(job) <= 0

    def give_up_lost_machines(self) -> None:
        """Their disks may have had newer checkpoints, until their members succeeded elsewhere."""
        states = {task.row.name: task.row.state for task in self._board.tasks}
        for machine in self._pool.all.values():
            if (
                machine.lost_tasks
                and not machine.is_gone
                and all(states[it] == RunState.SUCCEEDED for it in machine.lost_tasks)
            ):
                self._errands.release(machine, gives_up_lost_runs=True)

    def _deal(self, job: LiveJob) -> None:
        fitting = {it: share for it in self._pool if (share := self._share(job, it))}
        for machine in sorted(fitting, key=lambda it: (it.facts and it.facts.price, it.load)):
            if job.ready and self._may_hand(job, machine) and machine.load + fitting[machine] <= machine.capacity:
                self._errands.hand(job.ready.popleft(), machine, fitting[machine])
        if not fitting and self._borrows_a_gpu(job):
            return
        while job.ready and self._may_rent(job, fitting):
            self._errands.rent(job.ready.popleft(), self._allowance(job))
        if job.ready:
            self._queue_ahead(job, fitting)
        elif job.unsettled - len(job.watched) == job.on_machines:
            self._even_out(job, fitting)
        if job.ready and not fitting:
            self._give_up_if_stuck(job)

    def _share(self, job: LiveJob, machine: Machine, *, as_if_it_had_no_gpu: bool = False) -> int:
        """Of the machine's capacity. It is 0 where the job does not fit."""
        if not (machine.facts and machine.is_usable) or self._runs.has_own_machines(job):
            return 0
        at, gpus = self._fits.get(key := (job, machine, as_if_it_had_no_gpu), (-_FIT_SECONDS, None))
        if self._now > at + _FIT_SECONDS:
            gpus = self._fleet.share_of(job, machine.facts, as_if_it_had_no_gpu=as_if_it_had_no_gpu)
            self._fits[key] = self._now, gpus
        return 0 if gpus is None else gpus or machine.capacity

    def _room(self, job: LiveJob) -> int:
        """On how many more machines it may run."""
        return job.plan.machines - sum(machine.has_tasks_of(job) for machine in self._pool)

    def _may_hand(self, job: LiveJob, machine: Machine) -> bool:
        return not machine.is_busy and (machine.has_tasks_of(job) or self._room(job) > 0)

    def _rentals(self, job: LiveJob) -> list[Machine]:
        """The machines that are on their way, and will fit it."""
        kind = self._runs.kind_of(job)
        return [it for it in self._pool if it.facts is None and it.is_usable and it.kind == kind]

    def _may_rent(self, job: LiveJob, fitting: dict[Machine, int]) -> bool:
        renting = sum(machine.facts is None and bool(machine.queue) for machine in self._pool)
        if self._room(job) <= 0 or renting >= _MOST_RENTING or self._is_refused(job):
            return False
        return self._is_worth_renting(job, fitting) and self._can_pay(job)

    def _is_refused(self, job: LiveJob) -> bool:
        if job not in self._errands.refusals:
            return False
        _, at, times = self._errands.refusals[job]
        return not self._errands.stays or self._now < at + min(_FIRST_RETRY_SECONDS * 2**times, _LAST_RETRY_SECONDS)

    def _is_worth_renting(self, job: LiveJob, fitting: dict[Machine, int]) -> bool:
        """Not if the last member that waits would have started elsewhere by the time that the machine has booted."""
        rentals, expected = self._rentals(job), job.expected_seconds
        slots = sum(it.capacity // share for it, share in fitting.items()) + len(rentals) * job.plan.per_machine
        if not slots or (expected is None and not self._errands.stays):
            return True
        boots = [it.facts.boot_seconds for it in fitting if it.facts and it.is_rented]
        if (boot := max(boots, default=job.boot_seconds)) is None and not fitting:
            return False
        boot = packing.LINGER_SECONDS if boot is None else boot
        placed = [task for machine in (*fitting, *rentals) for task in machine.queue]
        each = (
            expected if expected is not None else max((self._elapsed(it) for it in placed if it.job is job), default=0)
        )
        backlog = sum(self._seconds_left(task, each if task.job is job else 0) for task in placed)
        backlog += sum(max(0, it.began + boot - self._now) for it in rentals) + (len(job.ready) - 1) * each
        return packing.is_worth_renting(backlog, slots, boot)

    def _seconds_left(self, task: Task, if_unknown: float) -> float:
        expected = task.job.expected_seconds
        if task.row.started_at is None:
            return if_unknown if expected is None else expected
        return packing.seconds_left(expected, self._elapsed(task))

    def _elapsed(self, task: Task) -> float:
        return max(0, self._now - task.row.started_at) if task.row.started_at else 0

    def _can_pay(self, job: LiveJob) -> bool:
        if self._board.plan.max_cost is None:
            return True
        # An idle machine is released for it, and holds its allowance until then.
        if job in self._errands.out_of_money or any(it.allowance and not it.queue for it in self._pool):
            return False
        free, has_checkpoints = self._pool.free_dollars(self._now), bool(self._runs.settings_of(job).job.checkpoints)
        last = max((task.spent_allowance for task in job.tasks), default=0)
        return free > self._board.plan.max_cost / 1000 and packing.is_worth_going_on(
            free, last, has_checkpoints=has_checkpoints or bool(job.plan.mounts)
        )

    def _allowance(self, job: LiveJob) -> float | None:
        """`job` has just had a member taken from those that are ready."""
        if self._board.plan.max_cost is None:
            return None
        wanted = [
            self._runs.gpus_of(other)
            for other in self._board.jobs
            for _ in range(min(self._room(other), len(other.ready) + (other is job)))
            for _ in range(self._runs.settings_of(other).nodes)
        ]
        of_one_node = packing.allowance(self._pool.free_dollars(self._now), self._runs.gpus_of(job), wanted)
        return of_one_node * self._runs.settings_of(job).nodes

    def _queue_ahead(self, job: LiveJob, fitting: dict[Machine, int]) -> None:
        """Where machines save by themselves, or nobody stays, all is dealt once no more machines are to come."""
        expected, stays = job.expected_seconds, self._errands.stays
        is_final = not stays or self._room(job) <= 0 or self._is_refused(job) or bool(job.measured_seconds)
        deals_all = (self._earlier.access or not stays) and is_final and not self._rentals(job)
        is_short = bool(job.measured_seconds) and (expected or 0) < _SHORT_SECONDS and len(job.ready) > len(fitting)
        usable = {it: share for it, share in fitting.items() if it.has_tasks_of(job) or self._room(job) > 0}
        least = min((it.load / it.capacity for it in usable), default=0)
        for machine in sorted(usable, key=lambda it: it.load / it.capacity):
            is_next = is_short and machine.load <= machine.capacity and machine.has_tasks_of(job)
            is_even = deals_all and machine.load / machine.capacity <= least and len(machine.queue) < _MOST_QUEUED
            if job.ready and (is_next or is_even) and self._may_hand(job, machine):
                self._errands.hand(job.ready.popleft(), machine, usable[machine])

    def _even_out(self, job: LiveJob, fitting: dict[Machine, int]) -> None:
        """Members that are queued are taken back for a machine that is free, or for one that is worth renting."""
        queued = {it: self._queued(job, it) for it in self._pool if it.facts and not it.is_busy}
        donor = max(queued, key=lambda it: len(queued[it]), default=None)
        if donor is None or not queued[donor] or any(it.is_busy and it.has_tasks_of(job) for it in self._pool):
            return
        has_free = any(it.load + share <= it.capacity and self._may_hand(job, it) for it, share in fitting.items())
        if has_free or not donor.is_usable:
            self._errands.take_back(donor, queued[donor][-max(1, len(queued[donor]) // 2) :])
        elif self._may_rent(job, fitting):
            self._errands.take_back(donor, queued[donor][-1:])

    def _queued(self, job: LiveJob, machine: Machine) -> list[Task]:
        running = machine.with_their_turn()
        return [it for it in machine.queue if it.job is job and it.row.state == RunState.QUEUED and it not in running]

    def _seconds_to_borrow(self, job: LiveJob, machine: Machine) -> float | None:
        if not (
            machine.facts and machine.facts.gpus and self._runs.settings_of(job).wants_no_gpu and len(job.tasks) == 1
        ):
            return None
        if job.tasks[0].may_not_borrow or not self._share(job, machine, as_if_it_had_no_gpu=True):
            return None
        is_needed_later = any(it is not job and it.unsettled and self._share(it, machine) for it in self._board.jobs)
        return packing.seconds_to_borrow(machine.facts, job.expected_seconds, job.price, is_needed_later)

    def _borrows_a_gpu(self, job: LiveJob) -> bool:
        for machine in (it for it in self._pool if job.ready and not (it.queue or it.is_busy)):
            if seconds := self._seconds_to_borrow(job, machine):
                self._errands.hand(job.ready.popleft(), machine, machine.capacity, most_seconds=seconds)
                return True
        return False

    def _queue_behind_its_needs(self, job: LiveJob) -> None:
        """With a bucket, a job whose needs are all on one machine that fits it goes on there with nobody attached."""
        plan, stays = self._board.plan, self._errands.stays
        if not (self._earlier.access and job.undecided) or job in self._not_to_queue_early or job.plan.is_skypilots:
            return
        if any(need.has_failure or need.unsettled > need.on_machines for need in job.needs):
            return
        hosts = [it for it in self._pool if any(map(it.has_tasks_of, job.needs))]
        if len(hosts) != 1 or (machine := hosts[0]).is_busy or not self._share(job, machine):
            return
        task, decider = job.undecided[0], self._board.decider
        reason = decider.reason_before_its_needs(task, decider.last_of(task))
        # A client that stays does better for a sweep, and for a job that may well be up to date.
        is_better_later = stays and (not reason or (len(job.tasks) > 1 and job.plan.machines > 1))
        is_special = job.name in (*plan.forced, *plan.accepted) or job.plan.doubt or task.row.run_id
        if is_better_later or is_special or len(machine.queue) >= _MOST_QUEUED:
            self._not_to_queue_early.add(job)
            return
        runs = {
            need.name: {it.member.name: it.manifest.record.run_id if it.manifest else it.run_id for it in need.tasks}
            for need in job.needs
        }
        awaited = Awaited({}, self._earlier.entry_for(""), runs, other_files_of(job, self._runs))
        self._errands.hand(job.undecided.popleft(), machine, machine.capacity, awaited)

    def _give_up_if_stuck(self, job: LiveJob) -> None:
        """For a job that has members ready and no machine. Whatever else is under way may yet make room or money."""
        if self._board.loop.busy or any(self._pool):
            return
        if refusal := self._errands.refusals.get(job):
            if self.tries_again_later:
                self._errands.troubles.append(refusal[0])
                job.watched.extend(job.ready)
                job.ready.clear()
            else:
                self._board.fail(job.ready.popleft(), refusal[0])
                self._board.give_up(job, "blocked", "no machine could be had", refusal[0].exit_code)
        elif not self._can_pay(job):
            for task in [it for it in job.ready if it.spent_allowance]:
                job.ready.remove(task)
                self._board.end_task(task, RunState.TIMED_OUT, _OUT_OF_MONEY, detail="it reached `maxCost`")
            self._board.give_up(job, "blocked", "`maxCost` is spent", _OUT_OF_MONEY)

    def _cancel(self, job: LiveJob) -> None:
        """Those that are queued go first, or each would start as the one before it ends."""
        for machine in (it for it in self._pool if not it.is_busy and it.has_tasks_of(job)):
            if queued := self._queued(job, machine):
                self._errands.take_back(machine, queued)
                continue
            for task in reversed([it for it in machine.queue if it.job is job and it.is_placed]):
                if task.run_id not in self._cancelled:
                    self._cancelled.add(task.run_id)
                    self._errands.cancel(task)

    def _is_worth_holding(self, machine: Machine) -> bool:
        """Of an idle one. It waits as long as it lingers, for a job that it fits, unless another needs its money."""
        if not (machine.is_usable and machine.facts):
            return False
        jobs = [
            it for it in self._board.jobs if it.unsettled > it.on_machines + len(it.watched) and not it.is_cancelled
        ]
        if not machine.is_rented:
            return bool(jobs)
        is_in_the_way = machine.allowance or self._errands.refusals
        if is_in_the_way and any(it.ready and not self._share(it, machine) for it in jobs):
            return False
        # With nobody staying, only what is being decided right now can still come.
        has_time = self._now < machine.idle_since + packing.LINGER_SECONDS and (
            self._errands.stays or self._board.loop.busy
        )
        return bool(has_time) and any(self._may_want(job, machine) for job in jobs)

    def _may_want(self, job: LiveJob, machine: Machine) -> bool:
        if self._share(job, machine):
            return True
        # Until it is decided, its earlier time is not known.
        is_next = all(need.unsettled == len(need.undecided) or need.is_deciding for need in job.needs)
        return is_next and (job.is_deciding or bool(job.undecided)) and self._runs.settings_of(job).wants_no_gpu

    @property
    def _now(self) -> float:
        return self._context.clock.now()
