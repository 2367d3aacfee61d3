"""Drives one make: to its end, or until all is dealt that can be dealt now."""

from collections.abc import Callable
from contextlib import closing
from functools import cached_property

from gpuladder.core.errors import GpuladderError, combined_error
from gpuladder.core.make_report import MakeReport
from gpuladder.local.made_folder import keep_out_of_git
from gpuladder.local.make_journal import Journal
from gpuladder.machines.context import Context
from gpuladder.machines.stores import results_access
from gpuladder.runs.make.board import Board
from gpuladder.runs.make.deciding import Decider
from gpuladder.runs.make.earlier_results import EarlierResults
from gpuladder.runs.make.job_runs import JobRuns
from gpuladder.runs.make.loop import Loop
from gpuladder.runs.make.plan import MakePlan
from gpuladder.runs.make.pool import Machine, Pool
from gpuladder.runs.make.tasks import Task

_TURN_SECONDS = 0.25
# The pause before the store is asked again about somebody else's run grows from the first to the second.
_WATCH_SECONDS = 1, 15
_MOST_COLLECTED = 8


class Driver:
    def __init__(self, context: Context, plan: MakePlan, *, is_dry_run: bool = False) -> None:
        self._context, self.plan, self._is_dry_run = context, plan, is_dry_run
        context.results_root = plan.typed_in
        settings = context.project.settings(None, plan.jobs[0].changes)
        access = results_access(context.project, settings, url) if (url := settings.job.results) else None
        self._owner = settings.owner
        self.earlier = EarlierResults(context, access, settings.owner, plan.id)
        self.runs = JobRuns(context, plan, self.earlier)
        decider = Decider(context, plan, self.earlier, self.runs, is_dry_run=is_dry_run)
        self.board = Board(context, plan, decider, Loop(), is_dry_run=is_dry_run)
        self.journal = Journal(context.stores.project_id, plan.id)
        self._troubles = list[GpuladderError]()
        if plan.is_of_a_file and plan.results and not is_dry_run:
            keep_out_of_git(plan.results, [job.name for job in plan.jobs])

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.plan.max_cost, self.journal)

    @property
    def is_over(self) -> bool:
        return not any(job.unsettled for job in self.board.jobs)

    def look(self) -> None:
        """Decides all that can be decided with no run."""
        self.board.advance()
        while self.board.loop.busy:
            self.board.loop.hear(_TURN_SECONDS)
            self.board.advance()

    def drive(self, *, stays: bool, resumes: bool = False, tries_again_later: bool = False) -> None:
        """The caller holds the journal's lock."""
        from gpuladder.runs.make.dealing import Dealer
        from gpuladder.runs.make.errands import Errands
        from gpuladder.runs.make.fleet import Fleet

        context, board, pool, earlier, runs = self._context, self.board, self.pool, self.earlier, self.runs
        started = board.resume(self.journal) if resumes else []
        board.journal = self.journal
        earlier.try_the_store()
        with closing(Fleet(context, self.plan, earlier, runs)) as fleet:
            errands = Errands(context, board, pool, fleet, earlier, runs)
            dealer = Dealer(context, board, pool, errands, fleet, earlier, runs)
            self._troubles, dealer.tries_again_later = errands.troubles, tries_again_later
            # A budget cannot bound a machine that was rented without it.
            ours = {it.facts.id for it in pool.all.values() if it.facts}
            for facts in fleet.lingering(self._owner) if self.plan.max_cost is None else ():
                if facts.id not in ours:
                    pool.all[facts.id] = Machine(facts.id, facts, is_rented=False)
            for task in started:
                errands.resume(task)
            for job in (it for it in board.jobs if it.unsettled and not stays and not resumes):
                runs.upload_inputs(job)

            def turn() -> None:
                # A kept machine or a group takes no queue, so the members of such a job are started from here.
                errands.stays = stays or (not resumes and any(map(dealer.waits_for_its_own_machine, board.jobs)))
                cancelled = self.journal.cancelled()
                for job in board.jobs:
                    job.is_cancelled = job.name in cancelled
                board.advance()
                dealer.deal()
                board.advance()

            self._until_done(turn, stays, errands.collect)
            if self.is_over:
                dealer.give_up_lost_machines()
                self._until_done(turn, stays, collect=lambda _: None)

    def report(self, max_cost: float | None = None, estimated_cost: float | None = None) -> MakeReport:
        has_pool, now = "pool" in vars(self), self._context.clock.now()
        return MakeReport(
            id="" if self._is_dry_run else self.plan.id,
            jobs=tuple(task.row for task in self.board.tasks),
            max_cost=max_cost,
            estimated_cost=estimated_cost,
            cost=self.pool.cost(now) if has_pool else 0,
            is_dry_run=self._is_dry_run,
            is_over=self._is_dry_run or self.is_over,
            results=str(self.plan.results or ""),
            machines=self.pool.billing() if has_pool else (),
        )

    def failure(self) -> GpuladderError | None:
        """gpuladder's own errors, as one. A job whose command has failed is not among them."""
        named = {str(task.error): (task.row.name, task.error) for task in reversed(self.board.tasks) if task.error}
        lines = [f"{name}: {error}" for name, error in reversed(named.values())]
        others = list({str(error): error for error in self._troubles if str(error) not in named}.values())
        errors = [error for _, error in reversed(named.values())]
        return combined_error("\n".join([*lines, *map(str, others)]), [*errors, *others])

    def _until_done(self, turn: Callable[[], None], stays: bool, collect: Callable[[Task], object]) -> None:
        board, clock = self.board, self._context.clock
        began, watch_at, quiet_turns = clock.now(), 0.0, 0
        while True:
            self._context.caller.cancellation.raise_if_cancelled()
            turn()
            watched = [task for job in board.jobs for task in job.watched]
            if watched and clock.now() >= watch_at and (stays or not watch_at):
                least, most = _WATCH_SECONDS
                watch_at = clock.now() + min(most, max(least, (clock.now() - began) / 20))
                for task in watched[:_MOST_COLLECTED]:
                    collect(task)
                board.look_again_at_the_watched()
                continue
            # One turn may end a task or release a machine, which only the next one acts on.
            quiet_turns = 0 if board.loop.busy else quiet_turns + 1
            waits = stays and any(job.watched or job.ready for job in board.jobs)
            if quiet_turns > len(board.jobs) and not waits:
                return
            if board.loop.busy or (waits and quiet_turns > 2):
                board.loop.hear(_TURN_SECONDS)
