"""Gives an attempt to the machine that `pulumi up` has just bootstrapped for it."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, stop_before_delay, wait_chain, wait_fixed

from gpuladder.agent.assignment import Assignment
from gpuladder.config.settings_file import project_outline
from gpuladder.core.caller import Caller
from gpuladder.core.errors import CouldNotAskError, MachineError
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import AttemptRecord, EndReason, to_json
from gpuladder.engine.project import ProjectFolder
from gpuladder.machines.stores import ProjectStores
from gpuladder.remote.host import Host
from gpuladder.remote.remote_run import RemoteRun
from gpuladder.runs.carrying import carry_earlier_runs, carry_to_machine
from gpuladder.runs.inputs.delivering import Delivery
from gpuladder.store.records import RunRecords, note_here
from gpuladder.store.workers import in_background

_PAUSES_SECONDS = (1, 3, 6)


@dataclass(frozen=True)
class Start:
    """The program hands this to the provider."""

    assignment: Assignment
    # As its store has it, and on its machine.
    recorded: RunHistory
    placed: RunHistory

    def to_json(self) -> str:
        return to_json(
            {"assignment": self.assignment, "recorded": self.recorded.dump(), "placed": self.placed.dump()}
        ).decode()

    @classmethod
    def from_json(cls, text: str) -> "Start":
        given = json.loads(text)
        return cls(
            Assignment.from_document(given["assignment"]),
            *(RunHistory.model_validate(given[it]) for it in ("recorded", "placed")),
        )


def deliver_inputs(start: Start, log_in: Callable[[], Host], workspace: str, caller: Caller) -> None:
    job = start.assignment
    if job.inputs.pins:
        Delivery(job.inputs, job.run_id, _stores().folder, job.store, caller).to_the_cache(log_in, workspace)


def deliver_inputs_early(
    start: Start, log_in: Callable[[], Host], workspace: str, caller: Caller
) -> Callable[[], None]:
    """In the background, while the machine installs. Call the result to stop it. The run's start then does the rest."""
    over = threading.Event()
    quiet = Caller(caller.clock, Reporter(), caller.cancellation.when(over.is_set, "The bootstrap has ended."))
    in_background(partial(deliver_inputs, start, log_in, workspace, quiet))
    return over.set


def start_attempt(start: Start, remote: RemoteRun, seconds: float, caller: Caller) -> AttemptRecord:
    """The machine is on record first, so that whoever finds the run there later knows where to ask."""
    job, stores = start.assignment, _stores()
    records = RunRecords(stores.local, stores.results(job.store) if job.store else None)
    run = records.decide(start.placed.replace(placed_at=caller.clock.now()), after=start.recorded)

    def submit() -> AttemptRecord:
        """Asking again after a broken connection is safe, since a machine accepts no attempt twice."""
        caller.cancellation.raise_if_cancelled()
        remote.install_for(job)
        if job.checkpoints and not job.store and job.attempt > 1:
            carry_to_machine(stores.files_here(run.id).folder, remote)
        carry_earlier_runs(job, lambda run_id: stores.files_here(run_id).folder, remote)
        return [
            remote.submit(job, keep=run.keep, seconds=seconds),
            *remote.await_start(None if job.inputs.pins else seconds),
        ][-1]

    record = Retrying(
        retry=retry_if_exception_type(CouldNotAskError),
        stop=stop_after_attempt(len(_PAUSES_SECONDS) + 1) | stop_before_delay(seconds),
        wait=wait_chain(*map(wait_fixed, _PAUSES_SECONDS)),
        sleep=caller.sleep,
        reraise=True,
    )(submit)
    if record.reason == EndReason.DECLINED:
        raise MachineError(f"it has declined the run, since {record.detail}")
    note_here(stores.local, run.with_newer_record(record))
    return record


def _stores() -> ProjectStores:
    return ProjectStores(ProjectFolder(folder := Path.cwd(), str(project_outline(folder).get("name", ""))))
