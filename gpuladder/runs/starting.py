"""Gives an attempt to the machine that `pulumi up` has just bootstrapped for it."""

import json
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, stop_before_delay, wait_chain, wait_fixed

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.input_order import InputOrder
from gpuladder.config.settings_file import project_outline
from gpuladder.core.caller import Caller
from gpuladder.core.errors import CouldNotAskError, MachineError
from gpuladder.core.groups import on_each
from gpuladder.core.records import Address
from gpuladder.core.reporter import Reporter
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import AttemptRecord, EndReason, to_json
from gpuladder.engine.project import ProjectFolder
from gpuladder.machines.stores import ProjectStores
from gpuladder.remote.host import Host
from gpuladder.remote.recent_logins import RECENT_LOGINS
from gpuladder.remote.remote_run import RemoteRun
from gpuladder.runs.carrying import carry_earlier_runs, carry_to_machine
from gpuladder.runs.inputs.delivering import Delivery
from gpuladder.runs.node_parts import node_parts
from gpuladder.store.records import RunRecords, note_here
from gpuladder.store.workers import in_background

T = TypeVar("T")

_PAUSES_SECONDS = (1, 3, 6)


LogIn = Callable[[Address], Host]


class _Node(NamedTuple):
    job: Assignment
    address: Address
    workspace: str


@dataclass(frozen=True)
class Start:
    """The program hands this to the provider."""

    assignment: Assignment
    # As its store has it, and on its machine.
    recorded: RunHistory
    placed: RunHistory
    # For a group: those of the nodes from rank 1 on.
    workers: Sequence[Assignment] = ()

    def to_json(self) -> str:
        histories = {"recorded": self.recorded.dump(), "placed": self.placed.dump()}
        return to_json({"assignment": self.assignment, "workers": self.workers} | histories).decode()

    @classmethod
    def from_json(cls, text: str) -> "Start":
        given = json.loads(text)
        return cls(
            Assignment.from_document(given["assignment"]),
            RunHistory.model_validate(given["recorded"]),
            RunHistory.model_validate(given["placed"]),
            [Assignment.from_document(it) for it in given.get("workers", ())],
        )

    def nodes(self, private_key: str = "") -> list[_Node]:
        """By rank. Given the stack's key, each node of a group is told of the others."""
        run, jobs = self.placed, [self.assignment, *self.workers]
        assert run.claim is not None
        assert run.presence is not None
        if self.workers and private_key:
            parts = node_parts(run.id, run.attempt, run.claim, run.presence, private_key)
            jobs = [replace(job, node=part) for job, part in zip(jobs, parts, strict=True)]
        return [
            _Node(job, node.address, run.claim.of_member(node.machine).workspace)
            for job, node in zip(jobs, run.presence.nodes, strict=True)
            if node.address
        ]


def deliver_inputs(start: Start, log_in: LogIn, caller: Caller) -> None:
    """What only this computer has goes to the head alone, which passes it on."""
    head, *workers = start.nodes()
    job = head.job

    def deliver(node: _Node, order: InputOrder) -> None:
        if order.pins:
            delivery = Delivery(order, job.run_id, _stores().folder, job.store, caller)
            delivery.to_the_cache(partial(log_in, node.address), node.workspace)

    deliver(head, job.inputs)
    on_each(lambda node: deliver(node, node.job.inputs.only_fetched()), workers)


def deliver_inputs_early(start: Start, log_in: LogIn, caller: Caller) -> Callable[[], None]:
    """In the background, while the machine installs. Call the result to stop it. The run's start then does the rest."""
    over = threading.Event()
    quiet = Caller(caller.clock, Reporter(), caller.cancellation.when(over.is_set, "The bootstrap has ended."))
    in_background(partial(deliver_inputs, start, log_in, quiet))
    return over.set


def start_attempt(start: Start, private_key: str, seconds: float, caller: Caller) -> AttemptRecord:
    """The machine is on record first, so that whoever finds the run there later knows where to ask.

    The head comes last, so one that has accepted the attempt knows that the others have."""
    (head, *workers), stores = start.nodes(private_key), _stores()
    records = RunRecords(stores.local, stores.results(head.job.store) if head.job.store else None)
    with ExitStack() as logins:

        def logged_in(node: _Node) -> tuple[Assignment, RemoteRun]:
            host = logins.enter_context(RECENT_LOGINS(node.address, private_key))
            return node.job, logins.enter_context(closing(RemoteRun(host, node.workspace, node.job.run_id)))

        (job, remote), *others = on_each(logged_in, [head, *workers])
        run = records.decide(start.placed.replace(placed_at=caller.clock.now()), after=start.recorded)

        def submit_to_worker(job: Assignment, remote: RemoteRun) -> AttemptRecord:
            remote.install_for(job)
            return remote.submit(job, keep=run.keep, seconds=seconds)

        def prepare_the_head() -> None:
            remote.install_for(job)
            if job.checkpoints and not job.store and job.attempt > 1:
                carry_to_machine(stores.files_here(run.id).folder, remote)
            carry_earlier_runs(job, lambda run_id: stores.files_here(run_id).folder, remote)

        def submit_to_the_head() -> AttemptRecord:
            first = remote.submit(job, keep=run.keep, seconds=seconds)
            return [first, *remote.await_start(None if job.inputs.pins or others else seconds)][-1]

        _asking_again(prepare_the_head, seconds, caller)
        for record in on_each(lambda it: _asking_again(partial(submit_to_worker, *it), seconds, caller), others):
            _refuse_if_declined(record)
        record = _refuse_if_declined(_asking_again(submit_to_the_head, seconds, caller))
    note_here(stores.local, run.with_newer_record(record))
    return record


def _asking_again(request: Callable[[], T], seconds: float, caller: Caller) -> T:
    """That is safe after a broken connection, since a machine accepts no attempt twice."""
    return Retrying(
        retry=retry_if_exception_type(CouldNotAskError),
        stop=stop_after_attempt(len(_PAUSES_SECONDS) + 1) | stop_before_delay(seconds),
        wait=wait_chain(*map(wait_fixed, _PAUSES_SECONDS)),
        before=lambda _: caller.cancellation.raise_if_cancelled(),
        sleep=caller.sleep,
        reraise=True,
    )(request)


def _refuse_if_declined(record: AttemptRecord) -> AttemptRecord:
    if record.reason == EndReason.DECLINED:
        raise MachineError(f"it has declined the run, since {record.detail}")
    return record


def _stores() -> ProjectStores:
    return ProjectStores(ProjectFolder(folder := Path.cwd(), str(project_outline(folder).get("name", ""))))
