"""How far each job of a make has got. A job is decided once all that it needs has succeeded."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from gpuladder.core.errors import GpuladderError
from gpuladder.core.events import JobChanged
from gpuladder.core.make_report import JobState
from gpuladder.core.run_record import RunState
from gpuladder.local.make_journal import Journal
from gpuladder.machines.context import Context
from gpuladder.runs.make.deciding import Decider, Decision, slim
from gpuladder.runs.make.loop import Loop
from gpuladder.runs.make.plan import MakePlan
from gpuladder.runs.make.tasks import LiveJob, Task

_MOST_BRINGING = 4


class Board:
    def __init__(self, context: Context, plan: MakePlan, decider: Decider, loop: Loop, *, is_dry_run: bool) -> None:
        self._context, self.plan, self.decider, self.loop, self._is_dry_run = context, plan, decider, loop, is_dry_run
        by_name: dict[str, LiveJob] = {}
        for job in plan.jobs:
            by_name[job.name] = LiveJob(job, [by_name[it] for it in job.needs], is_of_a_file=plan.is_of_a_file)
        self.jobs = list(by_name.values())
        self.journal: Journal | None = None
        # Results of this make's own runs. The jobs that need them do not wait for their download.
        self._to_bring, self._bringing = list[Task](), 0

    @property
    def tasks(self) -> list[Task]:
        return [task for job in self.jobs for task in job.tasks]

    def resume(self, journal: Journal) -> list[Task]:
        """Returns the tasks that have a run under way, in the order in which those were started."""
        self.journal, saved, started = journal, journal.read("job"), list[Task]()
        for job in self.jobs:
            job.undecided.clear()
            for task in job.tasks:
                if fields := saved.get(task.row.name):
                    task.take_from_the_journal(fields)
                # A result is looked up again, since the jobs that need it want its files.
                task.is_settled &= task.row.state != RunState.SUCCEEDED
                job.unsettled, job.has_failure = job.unsettled - task.is_settled, job.has_failure or task.is_settled
                if not task.is_settled:
                    (started if task.run_id else job.undecided).append(task)
        return sorted(started, key=lambda task: task.order)

    def advance(self) -> None:
        for job in self.jobs:
            if job.is_cancelled:
                self.give_up(job, RunState.CANCELLED, "", 143)
            elif failed := next((it for it in job.needs if it.has_failure), None):
                self.give_up(job, "blocked", f"{failed.name}, which it needs, has not succeeded", 1)
            elif job.undecided and not job.is_deciding and all(need.has_succeeded for need in job.needs):
                tasks, job.is_deciding = list(job.undecided), True
                job.undecided.clear()
                work = partial(self.decider.decide, job, tasks)
                self.loop.spawn(work, partial(self._decided, job, tasks), partial(self._not_decided, job, tasks))
        while self._to_bring and self._bringing < _MOST_BRINGING:
            self._bring(self._to_bring.pop(0))

    def look_again_at_the_watched(self) -> None:
        for job in self.jobs:
            job.undecided.extend(job.watched)
            job.watched.clear()

    def give_up(
        self, job: LiveJob, state: JobState, reason: str, exit_status: int, error: GpuladderError | None = None
    ) -> None:
        """Settles those of its tasks that have no run. One whose run has succeeded keeps its result."""
        done = [task for task in job.undecided if task.succeeded_as and all(it.has_succeeded for it in job.needs)]
        tasks = [task for task in (*job.undecided, *job.ready, *job.watched) if task not in done]
        for waiting in (job.undecided, job.ready, job.watched):
            waiting.clear()
        if done:
            work = partial(self.decider.decide, job, done)
            self.loop.spawn(work, partial(self._decided, job, done), partial(self._not_decided, job, done))
        for task in tasks:
            changes = {"action": "blocked", "reason": reason} if state == "blocked" else {"detail": reason}
            self.end_task(task, state, exit_status, error, **changes)

    def fail(self, task: Task, error: GpuladderError) -> None:
        self.end_task(task, RunState.FAILED, error.exit_code, error, detail=str(error).strip().splitlines()[-1])

    def end_task(
        self, task: Task, state: JobState, exit_status: int, error: GpuladderError | None = None, **changes: Any
    ) -> None:
        task.is_settled, task.error = True, error
        task.job.unsettled -= 1
        task.job.has_failure |= state != RunState.SUCCEEDED
        self.show(task, state=state, exit_status=exit_status, **changes)
        self.keep(task)

    def show(self, task: Task, **changes: Any) -> None:
        if any(getattr(task.row, name) != value for name, value in changes.items()):
            task.row = row = task.row.model_copy(update=changes)
            if not self._is_dry_run:
                self._context.reporter.emit(JobChanged(text=row.state, stack=row.run_name, job=row))

    def keep(self, task: Task, *, must_last: bool = False) -> None:
        if self.journal:
            self.journal.add("job", task.row.name, task.for_the_journal(), must_last=must_last)

    def finish_results(self) -> None:
        if outputs := self.decider.outputs:
            for job in self.jobs:
                outputs.tidy(job.plan)
                if job.has_succeeded and not any(task.error for task in job.tasks):
                    outputs.finish(job.plan)

    def _decided(self, job: LiveJob, tasks: Sequence[Task], decisions: Sequence[Decision]) -> None:
        job.is_deciding = False
        for task, decision in zip(tasks, decisions, strict=True):
            if decision.last:
                job.learn_from(decision.last)
            self._apply(task, decision)

    def _apply(self, task: Task, decision: Decision) -> None:
        job, found = task.job, decision.finding
        task.key, task.count, task.unfinished = decision.key, found.count, found.unfinished
        # A task that comes back, as from a lost machine, keeps the reason for which it was first run.
        reason = task.row.reason if task.row.run_id and not task.waits_for else decision.reason
        if found.manifest:
            task.manifest = slim(found.manifest)
            run_id = found.manifest.record.run_id
            if decision.what == "made" and self.decider.outputs:
                task.manifest = found.manifest
                self._to_bring.append(task)
            is_known = decision.what == "made" or (task.row.run_id == run_id and task.row.state == RunState.SUCCEEDED)
            how = {} if is_known else {"action": "reuse", "reason": decision.reason, "machine": "", "detail": ""}
            self.end_task(task, RunState.SUCCEEDED, 0, None, run_id=run_id, **how)
        elif found.live:
            task.waits_for = found.live.run_id
            job.watched.append(task)
            self.show(task, action="reuse", reason=decision.reason, run_id=task.waits_for, state=RunState.RUNNING)
        elif decision.what == "failed" and found.failed and (record := found.failed.record):
            self.end_task(
                task, record.state, record.exit_code or 1, detail=f"{found.failed.owner}'s run is {record.state}"
            )
        else:
            task.waits_for = ""
            job.ready.append(task)
            self.show(task, action="run", reason=reason, state="waiting")

    def _not_decided(self, job: LiveJob, tasks: Sequence[Task], error: GpuladderError) -> None:
        job.is_deciding = False
        for task in tasks:
            self.fail(task, error)

    def _bring(self, task: Task) -> None:
        def over(error: object) -> None:
            self._bringing -= 1
            if isinstance(error, GpuladderError):
                task.error = error
                self.show(task, detail=str(error), exit_status=error.exit_code)

        assert task.manifest is not None
        self._bringing += 1
        self.loop.spawn(partial(self.decider.bring, task, task.manifest, self.decider.parts_of(task)), over, over)
        task.manifest = slim(task.manifest)
