"""OpenRun: one run, and the places that know of it: its stores, its machine, its cloud, and its machine's stack."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from gpuladder.core.costs import CostRecord
from gpuladder.core.errors import CouldNotAskError, GpuladderError, MachineError, OutcomeUnknownError
from gpuladder.core.existing_machine import check_owner
from gpuladder.core.lost_nodes import lost_with_its_head, state_of_group
from gpuladder.core.names import as_label
from gpuladder.core.reconcile import NextStep, RunMachineState, Verdict, close, left_to_its_make, reconcile
from gpuladder.core.records import Address, Claim, Machine
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import AttemptRecord, EndReason, RunState, declined
from gpuladder.engine.state import StackState
from gpuladder.local.make_journal import is_unfinished_here
from gpuladder.local.ssh_config import remembered_key
from gpuladder.machines.context import Context
from gpuladder.machines.run_secrets import RunSecrets
from gpuladder.remote.agent_session import AgentSession
from gpuladder.remote.host import Host
from gpuladder.remote.login import pinned_address
from gpuladder.remote.remote_run import RemoteRun
from gpuladder.runs.finding import results_access_of
from gpuladder.store import layout
from gpuladder.store.objects import Store
from gpuladder.store.opening import store_errors_as_ours
from gpuladder.store.records import RunRecords, adopt, note_here
from gpuladder.store.runs import PrunedError

_SECONDS_TO_REACH_THE_STATE = 30
# Long enough to notice that a connection has been cut.
_JUST_HEARD_SECONDS = 120
_PAUSES_FOR_AN_ENDING_MACHINE = (0.3, 1)
_WORKERS_ASKED = 3


@dataclass(frozen=True)
class RunObservation:
    """What was found, and what `reconcile` makes of it."""

    step: NextStep
    # As it stands after that step.
    run: RunHistory
    # As it was found.
    seen: RunHistory
    machine_state: RunMachineState
    live: Machine | None = None
    # Why the machine, or else the store, could not be asked.
    lookup_error: GpuladderError | None = None


def handover_lock(run_id: str) -> str:
    """The name of a lock on this computer, which a client holds from a guest's first record to its machine's answer."""
    return f"handover-{run_id}"


class OpenRun:
    """Close it, or use it in a `with` block. The stack's state is read only where the store does not tell enough."""

    def __init__(self, context: Context, run: RunHistory) -> None:
        self.context, self.lanes, self.run = context, context.lanes, run
        # As its store last had it. A decision is recorded only if the store has no other by then.
        self.recorded = run
        self.files_here = context.stores.files_here(run.id)
        # Set by the client that has the run's job in hand, and so needs no stack's secrets to rent for it.
        self.is_being_submitted = False
        # Set where its machine is to be released even if it lingers, since its stack is needed.
        self.is_in_the_way = False
        # Whether the agent has said, after the run, that the machine has other runs or waits for some.
        self.machine_stays = False
        self._states: dict[tuple[str, bool], StackState] = {}
        self._remote: RemoteRun | None = None
        # The machine as it was when the login that is held was made.
        self._logged_in_to: Machine | None = None
        self._is_adopted = False
        self._heard_at = 0.0

    def go_on_with(self, remote: RemoteRun, records: RunRecords, machine: Machine) -> None:
        """Takes over a login that the caller has to the run's machine, as after handing the run to it."""
        self._remote, self.records, self._logged_in_to, self._is_adopted = remote, records, machine, True

    def use_login(self, session: AgentSession) -> None:
        """One that was made to the run's machine while the run was being started there."""
        self._remote = RemoteRun(session.host, session.workspace, self.run.id, session)

    @property
    def display_name(self) -> str:
        """The run's name with `namePrefix` in front, which is its machine's unless it has taken another's."""
        claim = self.run.claim
        if claim and claim.marker.stack == self.run.name:
            return claim.name
        return self.context.project.stack_named(self.run.name).machine

    @property
    def machine_name(self) -> str:
        return self.run.claim.name if self.run.claim else self.display_name

    @property
    def state(self) -> StackState:
        """Of the stack that has the run's machine, or that had it last."""
        return self._state_of(self.run.stack or self.run.sealed_by)

    @property
    def secret_state(self) -> StackState:
        return self._state_of(self.run.stack or self.run.sealed_by, with_secrets=True)

    @property
    def is_in_state(self) -> bool:
        return bool(self.state.run and self.state.run.id == self.run.id)

    @property
    def has_its_stack(self) -> bool:
        """False once the stack that the run needs has been destroyed."""
        if self.is_being_submitted or self.is_in_state or not self.run.sealed_by:
            return self.is_being_submitted or self.is_in_state
        lease = self._state_of(self.run.sealed_by).lease
        return lease is not None and self.run.id in self.records.deciding.guests_of(lease.token)

    @property
    def secrets(self) -> RunSecrets:
        if self.is_in_state and self.secret_state.run_secrets:
            return RunSecrets.model_validate_json(self.secret_state.run_secrets)
        if self.run.sealed_by and (unsealed := self._unsealed()):
            return RunSecrets.model_validate_json(unsealed)
        raise MachineError(
            f"The settings of the run {self.run.id} went with its stack. Start it anew with `gpuladder run`."
        )

    @cached_property
    def records(self) -> RunRecords:
        """Raises where the run has `results` that this computer has no key to."""
        stores = self.context.stores
        access = results_access_of(self.context, self.run, lambda: self.secret_state) if self.run.results else None
        return RunRecords(stores.local, stores.results(access) if access else None)

    @property
    def results(self) -> Store | None:
        """The run's folder in `results`."""
        return self.records.results.files_of(self.run) if self.records.results else None

    @property
    def local_files(self) -> Store:
        """The run's folder in the project's own store."""
        return self.context.stores.local.files_of(self.run, in_format_1=False)

    def read_state_again(self) -> None:
        self._states.clear()

    def learn(self, record: AttemptRecord | None) -> None:
        """A machine that has declined the run once goes on saying so, even while `pulumi up` brings it there."""
        if record and record.reason == EndReason.DECLINED:
            self.run = self.run.replace(record=record) if self.run.is_guest and not self.run.closed else self.run
            return
        self.run = self.run.with_newer_record(record)
        self._heard_at = self.lanes.caller.clock.now() if record else self._heard_at
        if self.run.placement == self.recorded.placement or self.run.finished:
            note_here(self.context.stores.local, self.run)

    def decide(self, run: RunHistory) -> None:
        """Records a decision about the run. Raises AlreadyHandledError if another client has been quicker."""
        self.run = self.recorded = self.records.decide(run, after=self.recorded)

    def observe(self) -> RunObservation:
        """The cloud is asked before the store, since a machine that goes in between may have finished."""
        if observed := self._observe_through_the_login():
            return observed
        self._read_records()
        if self.context.backend.is_read_directly or not (self.run.finished or self.run.presence):
            self._add_what_the_state_knows()
        machine_state, live, lookup_error = self._ask_cloud_and_machine()
        if live and live.members:
            if machine_state == "running" and isinstance(lookup_error, CouldNotAskError) and not self.run.finished:
                self.learn(self._ask_workers_about_the_head(live))
            machine_state = state_of_group(self.run, live, machine_state)
        if live and machine_state == "stopped" and not lookup_error and self._came_too_late(live):
            self.learn(declined(self.run.id, self.run.attempt, "it had ended", self.lanes.caller.clock.now()))
        if machine_state == "gone" and not live and self.run.finished and self.run.is_saved:
            self.run = self.run.replace(machine_has_ended=True)
        # Whatever is left of a group that has lost its head, nothing of the run can be had from it.
        live = None if machine_state == "gone" else live
        self.learn(None)
        verdict = self._reconcile(machine_state, live)
        needs_stack = verdict.step.starts_an_attempt or machine_state in ("none", "gone")
        if needs_stack and verdict.step != NextStep.DONE:
            self._add_what_the_state_knows()
            verdict = self._reconcile(machine_state, live)
            if not self.has_its_stack and not self._may_be_on_its_way():
                verdict = close(self.run, RunState.LOST, "its stack was destroyed", self.lanes.caller.clock.now())
        spent = CostRecord.traffic_of(
            self.run, self.lanes.caller.clock.now(), whole_dollars=verdict.step == NextStep.WATCH
        )
        if spent:
            self.context.costs.add(spent)
        self._logged_in_to = live if self._remote and machine_state == "running" else None
        return RunObservation(verdict.step, verdict.run, self.run, machine_state, live, lookup_error)

    def judge(self, observed: RunObservation) -> RunObservation:
        """What follows from the same findings, after the run has been changed."""
        verdict = self._reconcile(observed.machine_state, observed.live)
        return replace(observed, step=verdict.step, run=verdict.run, seen=self.run)

    def read_records_and_state(self) -> None:
        """No cloud and no machine is asked."""
        self._read_records()
        self._add_what_the_state_knows()

    def require_own(self) -> None:
        """Another person's run can be read, and pulled from a store. Only its owner follows it or ends its machine."""
        run = self.run
        if (
            run.stack
            and as_label(run.owner) != as_label(owner := self.context.project.owner(run.name))
            and self.state.lease
        ):
            check_owner(self.state.lease, owner)

    def state_with_its_key(self) -> StackState:
        """This computer's own copy of the key takes no Pulumi."""
        key = self.run.claim and not self.run.has_overrides and remembered_key(self.run.claim.marker.token)
        return replace(self.state, private_key=key) if key else self.secret_state

    @contextmanager
    def machine(self, observed: RunObservation, address: Address | None = None) -> Iterator[RemoteRun]:
        """The run's machine, or the disk that it has left. The login is kept for the next call, unless it fails."""
        with self._machine(observed.machine_state, observed.live, address) as remote:
            yield remote

    @property
    def is_logged_in(self) -> bool:
        return self._remote is not None

    def has_readable_disk(self, machine_state: RunMachineState) -> bool:
        return machine_state == "running" or bool(self._disk(machine_state))

    @contextmanager
    def lending_its_login(self) -> Iterator[None]:
        """To the gate, which then needs none of its own. It is closed afterwards."""
        if self._remote:
            self._remote.close()
            self.context.lent_login = self._remote.host
        try:
            yield
        finally:
            self.context.lent_login = None
            self.close()

    def take_login(self) -> AgentSession | None:
        """For the next run on the same machine. The caller then closes it."""
        remote, self._remote, self._logged_in_to = self._remote, None, None
        return remote.session if remote else None

    def close(self) -> None:
        if self._remote:
            self._remote.close()
            self._remote.host.close()
        self._remote = self._logged_in_to = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _observe_through_the_login(self) -> RunObservation | None:
        """A guest's machine that answers on a login which is still held is running, so its cloud need not be asked."""
        if not (self.run.is_guest and (live := self._logged_in_to)):
            return None
        with suppress(GpuladderError), self._machine("running", live) as remote:
            self.learn(remote.status())
            verdict = reconcile(self.run, "running", self.lanes.caller.clock.now(), booted=live.started)
            if (
                verdict.step in (NextStep.WATCH, NextStep.DONE)
                and self.run.current
                and self.run.current.state != RunState.LOST
            ):
                return RunObservation(verdict.step, verdict.run, self.run, "running", live)
        return None

    def _read_records(self) -> None:
        """`results` has the last word on where the run is. If it cannot be read, `decide` fails too."""
        known, local = self.run, self.context.stores.local
        if not self._is_adopted:
            adopt(local, known)
            self._is_adopted = True
        is_pruned = False
        with suppress(GpuladderError):
            here = self.recorded = local.read(known.id) or self.recorded
            if here.results and not (here.finished and here.is_saved):
                self.recorded = (there := self.records.deciding.read(known.id)) or here
                is_pruned = not there and bool(self.records.deciding.pruned_among([known.id]))
            self.run = here if here.finished and not self.recorded.finished else self.recorded
            self.run = (
                self.run if self.run.closed else self.run.with_newer_record(here.record).with_failed_start_of(here)
            )
        if is_pruned:
            # Its copy here has not heard of its end, and would pass for a run that was lost.
            raise PrunedError(known.id)
        if not self.run.closed:
            self.run = self.run.with_newer_record(known.record)
        if (known.claim and known.claim.machine.id) != (self.run.claim and self.run.claim.machine.id):
            self.read_state_again()
            self.close()

    def _add_what_the_state_knows(self) -> None:
        """The machine that an `up` has rented and not yet started the run on, and its expiry as it is now."""
        state, run = self.state, self.run
        if (saved := state.run) and saved.id == run.id:
            if not run.finished and (saved.finished or saved.attempt > run.attempt):
                names = {name: getattr(run, name) for name in ("project", "owner", "name", "stack", "format_1_prefix")}
                run = saved.replace(**names, is_recorded_elsewhere=run.is_recorded_elsewhere)
            run = run.placed_on(state.claim, state.expires).replace(keep=run.keep or saved.keep)
            run = run if run.closed else run.with_newer_record(saved.record).with_failed_start_of(saved)
        elif run.keep and run.claim:
            run = run.placed_on(state.claim, state.expires)
        is_its_machine = run.claim and state.claim and state.claim.machine.id == run.claim.machine.id
        if is_its_machine and state.presence and (run.presence or run.current or "preflight" in state.passed):
            run = run.replace(presence=state.presence)
        self.run = run

    def _came_too_late(self, stopped: Machine) -> bool:
        """Whether there is proof that the machine has stopped without ever accepting the guest."""
        run = self.run
        if not (run.is_guest and run.claim) or run.keep or run.current:
            return False
        with store_errors_as_ours():
            if self.results and self.results.get(layout.reached(run.attempt)) is None:
                return True
        return self.lanes(run.claim.site).last_words(stopped).has_work is False

    def _may_be_on_its_way(self) -> bool:
        """A new run is in the store a moment before it is in its stack's state."""
        decided_at = max(self.run.created, self.run.placed_at)
        is_fresh = self.lanes.caller.clock.now() < decided_at + _SECONDS_TO_REACH_THE_STATE
        return is_fresh and not (self.run.claim or self.recorded.claim or self.run.start_error)

    def _reconcile(self, machine_state: RunMachineState, live: Machine | None) -> Verdict:
        claim = self.run.claim
        now = self.lanes(claim.site).now() if claim and not self.run.finished else self.lanes.caller.clock.now()
        disk_is_kept = bool(self._disk(machine_state))
        verdict = reconcile(self.run, machine_state, now, disk_is_kept=disk_is_kept, booted=live.started if live else 0)
        return left_to_its_make(self.run, verdict, now) if self._is_left_to_its_make() else verdict

    def _is_left_to_its_make(self) -> bool:
        """Only the computer that began a make can go on with it. Any other recovers a started run by itself."""
        run = self.run
        if not (run.make and run.make.is_packed):
            return False
        return run.make.needs_its_make or not run.any_attempt_started or is_unfinished_here(run.project, run.make.id)

    def _ask_cloud_and_machine(self) -> tuple[RunMachineState, Machine | None, GpuladderError | None]:
        """A machine that ends itself stops answering a moment before its cloud tells, so then both are asked again."""
        (state, live), pauses = self._ask_the_cloud(), list(_PAUSES_FOR_AN_ENDING_MACHINE)
        while True:
            error = None if self.run.finished and self.run.is_saved else self._read_the_attempt(state, live)
            if not (state == "running" and isinstance(error, CouldNotAskError) and pauses):
                return state, live, error
            self.lanes.caller.sleep(pauses.pop(0))
            state, live = self._ask_the_cloud()
            if state == "running" and not isinstance(error, OutcomeUnknownError):
                return state, live, error

    def _ask_the_cloud(self) -> tuple[RunMachineState, Machine | None]:
        if (claim := self.run.claim) is None:
            return "none", None
        # A stack keeps its run and drops its lease only once every site has confirmed that its machines are gone.
        state = self._states.get((self.run.stack, False))
        if self.run.machine_has_ended or (state and state.run and not state.lease):
            return "gone", None
        lane = self.lanes(claim.site)
        if (live := lane.describe(claim.machine)) is None:
            return "gone", None
        # Of a group, this is the state of its head.
        if (head := live.node(0)) is None:
            return "gone", live
        if head.status == "failed":
            return "failed", live
        if head.status != "stopped":
            # One that has no GPUs was started for its disk to be read.
            return "stopped" if head.status == "running" and head.gpu_count < claim.rung.gpu_count else "running", live
        cause = None if self.run.finished else lane.why_stopped(head)
        if cause == "user" and not self._was_queued_until_the_expiry(lane.now()):
            self.run = self.run.replace(stopped_by_user=True)
        if not (cause == "preempted" or (cause == "taken" and self._would_know_of_an_end())):
            return "stopped", live
        if live.waiting or cause == "taken":
            lane.give_up(live)
        return "preempted", live

    def _ask_workers_about_the_head(self, group: Machine) -> AttemptRecord | None:
        """A head that hangs is running to its cloud. Its workers know better, and have ended the attempt."""
        claim, record = self.run.claim, self.run.current
        if claim is None or (record and record.ended):
            return None
        for worker in [it for it in group.nodes[1:] if it.status == "running"][:_WORKERS_ASKED]:
            own = claim.of_member(worker)
            with suppress(GpuladderError):
                if address := pinned_address(self.lanes(claim.site), own, self.run.presence, worker):
                    key = "" if address.key_file is not None else self._private_key(claim)
                    with Host(address, key) as host, closing(RemoteRun(host, own.workspace, self.run.id)) as remote:
                        return lost_with_its_head(self.run, remote.status())
        return None

    def _would_know_of_an_end(self) -> bool:
        """False where the run may have finished unseen, and left its only results on the machine's disk."""
        has_just_heard = self.lanes.caller.clock.now() < self._heard_at + _JUST_HEARD_SECONDS
        return bool(self.run.results or has_just_heard or not (self.run.current or self.run.presence))

    def _was_queued_until_the_expiry(self, now: float) -> bool:
        """Such a machine may have been started and stopped for another run's pull, which looks like a user's stop."""
        return self.run.is_guest and not self.run.any_attempt_started and now >= (self.state.expires or now + 1)

    def _read_the_attempt(self, machine_state: RunMachineState, live: Machine | None) -> GpuladderError | None:
        """Raises where the machine has gone and whether it had finished cannot be told."""
        lookup_error, run = None, self.run
        may_recover = machine_state in ("gone", "preempted") and not run.finished
        # No run is sent to a machine before its bootstrap has passed, and its presence is recorded only then.
        if self.has_readable_disk(machine_state) and (run.current or run.presence or machine_state == "gone"):
            try:
                with self._machine(machine_state, live) as remote:
                    self.learn(record := remote.status())
                if machine_state == "running" or (record and record.final):
                    return None
            except GpuladderError as error:
                if may_recover and run.any_attempt_started and not run.results:
                    raise
                lookup_error = error
        try:
            with store_errors_as_ours():
                self.learn(layout.latest_record(self.results) if self.results else None)
        except GpuladderError as error:
            if may_recover:
                error.cause += "\nIts machine has gone, and nothing is started again until its record can be read."
                raise
            return lookup_error or error
        return lookup_error

    @contextmanager
    def _machine(
        self, machine_state: RunMachineState, live: Machine | None, address: Address | None = None
    ) -> Iterator[RemoteRun]:
        claim = self.run.claim
        try:
            if self._remote is None:
                if claim and live and machine_state == "running":
                    address = address or pinned_address(self.lanes(claim.site), claim, self.run.presence, live)
                if not (claim and (address := address or self._disk(machine_state))):
                    raise CouldNotAskError(f"{self.machine_name} has no address to log in at")
                key = "" if address.key_file is not None else self._private_key(claim)
                self._remote = RemoteRun(Host(address, key), claim.workspace, self.run.id)
            yield self._remote
        except GpuladderError:
            self.close()
            raise

    def _disk(self, machine_state: RunMachineState) -> Address | None:
        claim = self.run.claim
        return self.lanes(claim.site).address_of_disk(claim) if claim and machine_state == "gone" else None

    def _private_key(self, claim: Claim) -> str:
        # Reading this computer's own copy takes no passphrase, and no Pulumi.
        if key := remembered_key(claim.marker.token):
            return key
        if not (self.state.lease and self.state.lease.token == claim.marker.token) and not self.is_in_state:
            raise MachineError(f"The key of {claim.name} was in its stack's state, which no longer has that machine.")
        return self.secret_state.private_key

    def _state_of(self, stack: str, *, with_secrets: bool = False) -> StackState:
        if (stack, with_secrets) not in self._states:
            backend = self.context.backend
            listed = backend.find(stack) if stack else None
            read = backend.state if with_secrets else backend.plain_state
            self._states[stack, with_secrets] = read(listed) if listed else StackState(stack)
        return self._states[stack, with_secrets]

    def _unsealed(self) -> str | None:
        from gpuladder.store.sealing import unseal

        key = self._state_of(self.run.sealed_by, with_secrets=True).private_key
        with store_errors_as_ours():
            sealed = self.local_files.get(layout.SEALED_SECRETS) or (
                self.results and self.results.get(layout.SEALED_SECRETS)
            )
        return unseal(sealed, key, self.run.id) if sealed and key else None
