"""What a make does with machines. Each method blocks, and runs in a thread of its own."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gpuladder.core import power
from gpuladder.core.errors import CloudError, GpuladderError, MachineError
from gpuladder.core.events import Event, LogText, RunChanged
from gpuladder.core.gpus import NO_GPU
from gpuladder.core.node_choice import nodes_of
from gpuladder.core.packing import LINGER_SECONDS, MachineFacts
from gpuladder.core.policy import DAY
from gpuladder.core.reconcile import NextStep, Verdict, left_to_its_make
from gpuladder.core.records import Claim
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_history import InMake, LostMachine, RunHistory
from gpuladder.core.run_record import EndReason, RunState, declined
from gpuladder.core.run_status import RunStatus
from gpuladder.lanes.registry import spec_of
from gpuladder.local.known_machines import KnownMachine, forget_machine, known_machines
from gpuladder.machines.context import Context
from gpuladder.machines.fit import gpus_to_take, why_it_does_not_fit
from gpuladder.remote.agent_session import AgentSession
from gpuladder.remote.remote_run import RemoteRun
from gpuladder.runs.assigning import new_history
from gpuladder.runs.early_login import log_in
from gpuladder.runs.finding import latest_run, runs_of
from gpuladder.runs.handing_over import Chosen, hand_over
from gpuladder.runs.make.earlier_results import EarlierResults
from gpuladder.runs.make.job_runs import JobRuns, Start
from gpuladder.runs.make.plan import MakePlan
from gpuladder.runs.make.tasks import LiveJob, Task
from gpuladder.runs.open_run import OpenRun, RunObservation
from gpuladder.runs.pulling import keep_what_was_pulled
from gpuladder.runs.releasing import record_end_and_release, tidy_stack
from gpuladder.runs.resolving import ResolvedJob
from gpuladder.runs.status import status_of
from gpuladder.runs.submit import submit, uploading_inputs
from gpuladder.runs.waiting import cancel, wait

_TAIL_BYTES, _TAIL_LINES = 4000, 15


@dataclass(frozen=True)
class Sighting:
    """A run as it was last seen. `status` is None for one that was never put on record."""

    status: RunStatus | None
    is_over: bool = True
    # It is to be started again: its machine was lost, or has handed it back.
    is_replaced: bool = False
    # The rung of a machine that was lost under it.
    lost_rung: str = ""
    has_reached_the_budget: bool = False
    started_at: float | None = None
    ended_at: float | None = None
    # The end of the log of a run that has failed.
    log_tail: str = ""


class Fleet:
    def __init__(self, context: Context, plan: MakePlan, earlier: EarlierResults, runs: JobRuns) -> None:
        self._context, self._plan, self._earlier, self._runs = context, plan, earlier, runs
        self._known: dict[str, KnownMachine] = {}
        # By machine, the logins that no run is using.
        self._logins: dict[str, list[AgentSession]] = {}
        self._abandoned = threading.Event()

    def close(self) -> None:
        self._abandoned.set()
        for machine in list(self._logins):
            self._log_out(machine)

    def lingering(self, owner: str) -> list[MachineFacts]:
        now = self._context.clock.now()
        known = known_machines(self._context.stores.project_id)
        return [
            _facts(it.claim, LINGER_SECONDS)
            for it in known
            if it.owner == owner and not it.is_kept and it.expires > now
        ]

    def share_of(self, job: LiveJob, machine: MachineFacts, *, as_if_it_had_no_gpu: bool = False) -> int | None:
        """How many of the machine's GPUs a member would get. None if it does not fit. This does not block."""
        settings, now = self._runs.settings_of(job), self._context.clock.now()
        if (known := self._note_on(machine.id)) is None or known.expires <= now:
            return None
        if known.claim.marker.cutoff or (settings.job.max_hours or 0) * 3600 >= settings.ttl_days * DAY:
            # No new machine would live long enough either.
            known = known.model_copy(update={"expires": int(now + 400 * DAY)})
        if as_if_it_had_no_gpu:
            rung = known.claim.rung.model_copy(update={"gpu_count": 0, "gpu_type": NO_GPU.name, "gpu_memory_gb": None})
            known = known.model_copy(update={"claim": known.claim.model_copy(update={"rung": rung})})
            settings = settings.replace(max_price=None)
        return None if why_it_does_not_fit(known, settings, now, job.inputs.sources) else gpus_to_take(known, settings)

    def hand(self, start: Start, machine: MachineFacts, *, may_wait: bool) -> Sighting | None:
        """None, with nothing on record, if the machine does not take it."""
        if (known := self._note_on(machine.id)) is None:
            return None
        worker, job = self._worker(start.task), self._runs.for_start(start)
        run, count = self._new_run(worker, start, job, is_renting=False)
        if (handed := hand_over(worker, run, job, count, self, Chosen(known, may_wait))) is None:
            return None
        with handed[0] as opened:
            self._keep_login(opened, machine.id)
            return _sighting(
                opened, status_of(opened, RunObservation(NextStep.WATCH, opened.run, opened.run, "running"))
            )

    def rent(self, start: Start) -> MachineFacts | None:
        """Returns once the command has started, or the run has ended. None for a machine that takes no other run."""
        from gpuladder.runs.renting import rent_for

        worker, job = self._worker(start.task), self._runs.for_start(start)
        job = job if job.settings.job.keep else self._runs.to_rent_for(start.task.job, job)
        run, count = self._new_run(worker, start, job, is_renting=True)
        waits = self._plan.wait_for_capacity
        try:
            if run.keep:
                submit(worker, job, wait_for_capacity=waits, new_run=run).close()
            else:
                with uploading_inputs(worker, run, job):
                    rent_for(worker, run, job, count, wait_for_capacity=waits, early=None)
        except GpuladderError:
            self._close_if_it_has_no_machine(worker, run.id)
            raise
        return self.land(start.task, run.id)

    def land(self, task: Task, run_id: str) -> MachineFacts | None:
        """The machine that is being rented for a run, perhaps by a make that was interrupted."""
        if (run := self._earlier.runs.read(run_id)) is None:
            return None
        with OpenRun(self._worker(task), run) as opened:
            opened.read_records_and_state()
            if not (opened.run.current_attempt_accepted or opened.run.finished):
                wait(opened, None, pull=False, for_as_long_as=lambda: not opened.run.current_attempt_accepted)
            run, now = opened.run, self._context.clock.now()
        if run.claim is None:
            return None
        return _facts(run.claim, ((run.record and run.record.started_at) or now) - run.claim.marker.claimed)

    def what_was_rented(self, run_id: str) -> tuple[MachineFacts | None, bool]:
        """The machine of a start that has failed, if it had one, and whether that has gone. It asks no cloud."""
        run = self._context.stores.local.read(run_id)
        claims = [run.claim, *(it.claim for it in run.lost)] if run else []
        claim = next(filter(None, claims), None)
        return _facts(claim, 0) if claim else None, not (run and run.claim) or run.closed

    def follow(self, task: Task, run_id: str, to: Path | None, *, stays: bool) -> Sighting:
        """Without `stays`, a run that is still at work is only looked at."""
        if (run := self._earlier.runs.read(run_id)) is None:
            return Sighting(None, is_replaced=True)
        machine = run.claim.machine.id if run.claim else ""
        with self._opened(task, run) as opened:
            if not stays and (observed := _looked_at(opened)).step == NextStep.WATCH:
                self._keep_login(opened, machine)
                return _sighting(opened, status_of(opened, observed))
            # From a bucket the outputs come later, while the jobs that need them run.
            pulls = not (run.results and self._plan.is_of_a_file)
            status = wait(opened, to, pull=pulls)
            if not pulls and status.started_at and not (status.saved or opened.run.is_replaced):
                with suppress(MachineError):
                    status = wait(opened, None)
            if to:
                keep_what_was_pulled(opened, to)
            if opened.machine_stays:
                self._keep_login(opened, machine)
            return replace(_sighting(opened, status), is_over=True)

    def take_back(self, machine: MachineFacts, run_ids: Sequence[str]) -> list[str]:
        """Those of the runs that were still queued there. They are closed."""
        if (known := self._note_on(machine.id)) is None:
            return []
        login = self.take(known.claim)
        session = (
            login.result() if login else log_in(self._context.for_worker(known.stack), known.claim, known.presence)
        )
        try:
            taken = RemoteRun(session.host, session.workspace, "", session).take_back(run_ids)
        finally:
            self._logins.setdefault(machine.id, []).append(session)
        now = self._context.clock.now()
        for run in filter(None, map(self._earlier.runs.read, taken)):
            # Whoever follows it may be quicker.
            with suppress(GpuladderError), OpenRun(self._context.for_worker(run.name), run) as opened:
                back = run.replace(record=declined(run.id, run.attempt, "it was taken out of the queue", now))
                opened.decide(left_to_its_make(back, Verdict(NextStep.RECOVER, back), now).run)
        return taken

    def cancel(self, task: Task, run_id: str) -> None:
        if run := self._earlier.runs.read(run_id):
            with OpenRun(self._context.for_worker(task.row.run_name, self._abandoned), run) as opened:
                cancel(opened)

    def release(self, machine: MachineFacts, run_ids: Sequence[str], *, gives_up_lost_runs: bool) -> bool:
        """Returns whether it has gone. One that has lost a run is only stopped, unless that run is given up."""
        worker = self._context.for_worker(machine.stack, self._abandoned)
        self._log_out(machine.id)
        runs = [run for run in map(worker.stores.local.read, reversed(run_ids)) if run and run.claim]
        if (last := next((it for it in runs if it.releases_machine), next(iter(runs), None))) is None:
            return False
        claim = last.claim
        assert claim is not None
        with OpenRun(worker, last) as opened:
            opened.is_in_the_way = True
            if (observed := opened.observe()).step == NextStep.DONE:
                record_end_and_release(opened, observed)
            opened.read_state_again()
            state = opened.state
        lane = worker.lanes(claim.site)
        if (live := lane.describe(claim.machine)) and state.lease:
            others = [it for it in runs_of(worker, state) if it.is_on(claim)]
            holds_nothing_else = all(
                it.finished and (it.is_saved or it.is_replaced or not it.any_attempt_started) for it in others
            )
            if holds_nothing_else and any(it.is_replaced and it.any_attempt_started for it in others):
                self._end_after_a_loss(worker, last, state.stack, is_active=live.active, gives_up=gives_up_lost_runs)
                live = lane.describe(claim.machine)
        if not (live and live.active):
            forget_machine(claim.marker.token)
        return live is None

    def take(self, claim: Claim) -> Future[AgentSession] | None:
        with suppress(KeyError, IndexError):
            session, login = self._logins[claim.machine.id].pop(), Future[AgentSession]()
            login.set_result(session)
            return login
        return None

    def _end_after_a_loss(
        self, worker: Context, run: RunHistory, stack: str, *, is_active: bool, gives_up: bool
    ) -> None:
        from gpuladder.machines.gated_stack import gate_of

        assert run.claim is not None
        lane = worker.lanes(run.claim.site)
        # The nodes that are left of a group would otherwise bill beside its successor.
        if gives_up or (run.claim.rung.nodes and not _can_stop(run.claim)):
            gate_of(worker, stack).release_after_run(
                run, lambda it, guards: not (guards or lane.last_words(it).has_work)
            )
            tidy_stack(worker, stack)
        elif is_active:
            with suppress(GpuladderError):
                power.stop(lane, run.claim, worker.caller)

    def _new_run(self, worker: Context, start: Start, job: ResolvedJob, *, is_renting: bool) -> tuple[RunHistory, int]:
        """Also how many runs its name has had."""
        task, settings, plan = start.task, job.settings, start.task.job.plan
        make = InMake(
            id=self._plan.id,
            job=task.row.name,
            # A group's lost nodes are replaced within its run. But only a new run gets what was written to a mount.
            is_packed=not settings.job.keep and (settings.nodes == 1 or bool(plan.mounts)),
            needs_its_make=bool(self._plan.max_cost or plan.mounts),
            gpus=self._runs.gpus_of(task.job)
            if is_renting and plan.per_machine > 1 and not settings.job.keep
            else None,
            most_seconds=start.most_seconds,
            earlier_runs=task.unfinished,
            mounts=plan.mounts,
            awaited=start.awaited,
        )
        lost = (LostMachine(machine_id="", rung=rung, died_at_boot=False, dollars=0) for rung in task.lost_rungs)
        run = new_history(worker, job.name.stack, job.code, settings, job.inputs.pins, start.parts)
        latest = latest_run(worker, job.name.stack, settings, only_own=True, read_state=False)
        run = run.replace(id=start.run_id, make=make, lost=tuple(lost), from_checkout=job.from_checkout).after(
            latest.run
        )
        return run, latest.count_for(run)

    def _close_if_it_has_no_machine(self, worker: Context, run_id: str) -> None:
        """Or `wait` would rent for it, beside the run that takes its place."""
        with suppress(GpuladderError):
            if (run := self._earlier.runs.read(run_id)) and not (run.claim or run.finished):
                with OpenRun(worker, run) as opened:
                    cancel(opened)

    @contextmanager
    def _opened(self, task: Task, run: RunHistory) -> Iterator[OpenRun]:
        with OpenRun(self._worker(task), run) as opened:
            if run.claim and run.presence and (login := self.take(run.claim)):
                session = login.result()
                remote = RemoteRun(session.host, session.workspace, run.id, session)
                opened.go_on_with(remote, opened.records, run.presence.machine)
            yield opened

    def _worker(self, task: Task) -> Context:
        worker = self._context.for_worker(task.row.run_name, self._abandoned)
        return worker.reporting_to(Reporter(partial(_hear, task, worker.reporter.emit)))

    def _note_on(self, machine: str) -> KnownMachine | None:
        if machine not in self._known:
            self._known |= {it.claim.machine.id: it for it in known_machines(self._context.stores.project_id)}
        return self._known.get(machine)

    def _keep_login(self, opened: OpenRun, machine: str) -> None:
        if not self._abandoned.is_set() and (session := opened.take_login()):
            self._logins.setdefault(machine, []).append(session)

    def _log_out(self, machine: str) -> None:
        for session in self._logins.pop(machine, ()):
            session.close()
            with suppress(CloudError):
                session.host.close()


def _looked_at(opened: OpenRun) -> RunObservation:
    """A run that recovers by itself is given its next attempt, but is not followed to that one's end."""
    from gpuladder.runs.renting import start_attempts_that_are_due

    return start_attempts_that_are_due(opened) if nodes_of(opened.run) > 1 else opened.observe()


def _hear(task: Task, pass_on: Callable[[Event], object], event: Event) -> None:
    if isinstance(event, RunChanged):
        started = event.status.started_at
        task.news.update(live_state=event.status.state, started_at=started and started.timestamp())
    elif lines := event.text[-500:].strip().splitlines():
        is_progress_of_ours = not isinstance(event, LogText) and task.row.state == RunState.RUNNING
        task.news.update({} if is_progress_of_ours else {"detail": "".join(filter(str.isprintable, lines[-1]))})
    pass_on(event)


def _sighting(opened: OpenRun, status: RunStatus) -> Sighting:
    run, record = opened.run, opened.run.record
    is_lost = run.is_replaced and run.any_attempt_started
    is_cut_off = status.reason == EndReason.EXPIRY and bool(run.claim and run.claim.marker.cutoff)
    log_tail = ""
    if status.state in (RunState.FAILED, RunState.STALLED):
        size = opened.files_here.log_size(status.attempt)
        tail = b"".join(opened.files_here.read_log(status.attempt, max(0, size - _TAIL_BYTES)))
        log_tail = "\n".join(tail.decode(errors="replace").strip().splitlines()[-_TAIL_LINES:])
    return Sighting(
        status,
        is_over=False,
        is_replaced=run.is_replaced,
        lost_rung=run.claim.rung.name if is_lost and run.claim else "",
        has_reached_the_budget=status.reason == EndReason.MAX_COST or is_cut_off,
        started_at=record.started_at if record else None,
        ended_at=record.ended_at if record else None,
        log_tail=log_tail,
    )


def _can_stop(claim: Claim) -> bool:
    return spec_of(claim.site.lane).can_stop and not claim.machine.stop_erases


def _facts(claim: Claim, boot_seconds: float) -> MachineFacts:
    return MachineFacts(
        id=claim.machine.id,
        name=claim.name,
        stack=claim.marker.stack,
        gpus=claim.rung.gpu_count,
        price=claim.price_with_disk + claim.rung.traffic_price,
        claimed=claim.marker.claimed,
        boot_seconds=boot_seconds,
        cutoff=claim.marker.cutoff,
        nodes=claim.rung.nodes or 1,
    )
