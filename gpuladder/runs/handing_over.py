"""The warm path: a run goes to a machine that is up already, over one SSH login and with no Pulumi."""

import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, NamedTuple

from gpuladder.agent.assignment import Assignment
from gpuladder.core.errors import BootstrapError, CouldNotAskError, GpuladderError, GuardError, MachineError
from gpuladder.core.expiry import expiry_of
from gpuladder.core.names import short_name
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import EndReason, RunState
from gpuladder.core.tables import counted
from gpuladder.local.commit_parts import parts_of_upload
from gpuladder.local.files import locked, state_path
from gpuladder.local.known_machines import KnownMachine, forget_machine, known_machines
from gpuladder.local.payload import Payload, read_payload
from gpuladder.local.repository_check import check_local_code
from gpuladder.local.snapshot import Part, keep_snapshot, kept_snapshot
from gpuladder.local.ssh_config import remembered_key
from gpuladder.machines.context import Context
from gpuladder.machines.fit import gpus_to_take, kept_machine_fits, why_it_does_not_fit
from gpuladder.machines.run_secrets import RunSecrets
from gpuladder.machines.stores import results_access
from gpuladder.remote.agent_session import AgentSession
from gpuladder.remote.remote_run import Prospects, RemoteRun
from gpuladder.remote.sync import write_bundle
from gpuladder.runs.assigning import assignment_for
from gpuladder.runs.carrying import carry_earlier_runs
from gpuladder.runs.early_login import Logins, log_in, may_ask_its_user
from gpuladder.runs.history.keeping import keep_recipe
from gpuladder.runs.inputs.delivering import Delivery, NoRoomError, after_a_break
from gpuladder.runs.inputs.uploading import Upload
from gpuladder.runs.logs import with_its_log_kept
from gpuladder.runs.open_run import OpenRun, handover_lock
from gpuladder.runs.recording import begin, records_in
from gpuladder.runs.releasing import record_end_and_release
from gpuladder.runs.resolving import ResolvedJob
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.kept_code import KeptUpload
from gpuladder.store.opening import store_errors_as_ours
from gpuladder.store.sealing import seal
from gpuladder.store.workers import in_background

# A machine that has not answered by then may be gone, and its cloud tells that sooner than the dial's time limit.
_QUICK_LOGIN_SECONDS = 2
_LOG_TAIL_BYTES = 4000


class _TransferBrokeError(CouldNotAskError):
    """Nothing is on record yet, so the machines can be asked again."""


@dataclass(frozen=True)
class _Offer:
    machine: KnownMachine
    remote: RemoteRun
    run: RunHistory
    assignment: Assignment
    prospects: Prospects


class Chosen(NamedTuple):
    """The one machine that a make has chosen for a run."""

    machine: KnownMachine
    may_wait: bool


def hand_over(
    context: Context,
    run: RunHistory,
    job: ResolvedJob,
    earlier_runs: int,
    early: Logins | None,
    chosen: Chosen | None = None,
) -> tuple[OpenRun, bool] | None:
    """None, with nothing recorded, if no machine takes the run. Otherwise also whether it is known to have arrived."""
    retrying = after_a_break(context.caller, _TransferBrokeError)
    return retrying(_hand_over, context, run, job, earlier_runs, early, chosen)


def _hand_over(
    context: Context, run: RunHistory, job: ResolvedJob, earlier_runs: int, early: Logins | None, chosen: Chosen | None
) -> tuple[OpenRun, bool] | None:
    if not (machines := [chosen.machine] if chosen else _machines_that_fit(context, run, job)):
        return None
    project, settings = context.project, job.settings
    if settings.repo_auth == "upload" and not settings.job.snapshot:
        folder = str((project.folder / settings.upload_from).expanduser())
        if "repository" not in settings.skip_checks:
            check_local_code(settings, folder)
        job = job.with_snapshot(keep_snapshot(parts_of_upload(folder, settings.ref, settings.env_file)))
    parts = kept_snapshot(job.settings.job.snapshot) if job.settings.job.snapshot else []
    payload = replace(read_payload(settings, project.folder), input_sources=dict(job.inputs.sources))
    store = results_access(project, settings, run.results) if run.results else None
    if store and run.inputs:
        Upload(context.stores.folder, store, run.inputs, job.inputs.sources).run(context.caller)
    with ExitStack() as logins:
        offers: list[_Offer] = []
        for machine in machines:
            log_in_to_it = partial(_log_in, context, machine, early)
            may_wait = chosen.may_wait if chosen else run.linger_seconds > 0 and not machine.is_kept
            offer = _ask(context, logins, log_in_to_it, Chosen(machine, may_wait), run, job, payload, store, parts)
            offers += filter(None, [offer])
            if offers and not offers[-1].prospects.waits_for:
                break
        if (best := min(offers, key=lambda offer: offer.prospects.waits_for, default=None)) is None:
            return None
        if run.inputs and not _deliver_inputs(context, best):
            return None
        opened, has_arrived = _submit(context, best, job, payload, parts, earlier_runs)
        if has_arrived:
            has_arrived = _await_start(opened, best)
        for other in offers:
            if other is not best:
                other.remote.close()
                other.remote.host.close()
        logins.pop_all()
    return opened, has_arrived


def _deliver_inputs(context: Context, offer: _Offer) -> bool:
    """Returns False if a machine that lingers has no room for them."""
    job, name = offer.assignment, offer.machine.claim.name
    try:
        delivery = Delivery(job.inputs, job.run_id, context.stores.folder, None, context.caller)
        delivery.over(offer.remote.session, waits_for_the_machine=False)
    except CouldNotAskError as error:
        raise _TransferBrokeError(error.cause) from None
    except MachineError as error:
        if not isinstance(error, NoRoomError) or offer.machine.is_kept:
            raise BootstrapError(
                f"The run was not started on {name}: {error.cause.rstrip('.')}.", machine=name, still_bills=True
            ) from None
        context.reporter.say(f"{name} is not used: {error}.")
        return False
    return True


def _machines_that_fit(context: Context, run: RunHistory, job: ResolvedJob) -> list[KnownMachine]:
    """The cheapest comes first. A name that has a kept machine runs there or nowhere."""
    settings, now = job.settings, context.clock.now()
    if settings.nodes > 1:
        return []
    known = [it for it in known_machines(run.project) if it.owner == run.owner and it.expires > now]
    if kept := next((it for it in known if it.stack == run.name and it.is_kept), None):
        return [kept] if settings.job.snapshot and kept_machine_fits(kept, settings, now, job.inputs.sources) else []
    if run.keep or (settings.repo_auth == "deploy-key" and not settings.job.snapshot):
        return []
    fitting = []
    for machine in (it for it in known if not it.is_kept):
        if reason := why_it_does_not_fit(machine, settings, now, job.inputs.sources):
            context.reporter.say(f"{machine.claim.name} is not used, if it still lingers: {reason}.")
        else:
            fitting.append(machine)
    has_own_machine = fitting and context.backend.is_read_directly and has_kept_machine(context, run.name)
    return [] if has_own_machine else sorted(fitting, key=lambda it: it.claim.price_with_disk)


def has_kept_machine(context: Context, stack: str) -> bool:
    """One that this computer has no note of, since it is stopped, bare, or was provisioned from another."""
    state = context.backend.plain_state(listed) if (listed := context.backend.find(stack)) else None
    return bool(state and state.claim and (state.run is None or state.run.keep))


def _ask(
    context: Context,
    logins: ExitStack,
    log_in_to_it: Callable[[], AgentSession],
    chosen: Chosen,
    run: RunHistory,
    job: ResolvedJob,
    payload: Payload,
    store: StoreAccess | None,
    parts: Sequence[Part],
) -> _Offer | None:
    machine = chosen.machine
    claim, settings, now = machine.claim, job.settings, context.clock.now()
    life_start = claim.marker.life_start if machine.is_kept else int(now)
    run = run.replace(keep=machine.is_kept, is_guest=True, stack=machine.stack, sealed_by=machine.stack, placed_at=now)
    run = run.placed_on(claim, machine.expires if machine.is_kept else expiry_of(life_start, settings))
    run = run.replace(presence=machine.presence, life_start=life_start, snapshot=settings.job.snapshot)
    assignment = replace(
        assignment_for(run, settings, payload, store),
        gpus=claim.rung.gpu_count if machine.is_kept else gpus_to_take(machine, settings) or 0,
        may_wait=chosen.may_wait,
        expires=None if machine.is_kept else run.expires,
    )
    with ExitStack() as login:
        try:
            session = log_in_to_it()
            remote = RemoteRun(login.enter_context(session.host), claim.workspace, run.id, session)
            login.callback(remote.close)
            may_lack_it = assignment.checkpoints or assignment.mounts or (assignment.store and machine.is_kept)
            if may_lack_it and not session.has_obstore:
                remote.install_for(assignment)
            prospects = remote.offer(assignment, [part.path for part in parts])
        except GpuladderError:
            _forget_if_it_is_down(context, machine)
            return None
        if prospects.declined:
            if prospects.has_ended and not machine.is_kept:
                forget_machine(claim.marker.token)
            elif not machine.is_kept:
                context.reporter.say(f"{claim.name} is not used: {prospects.declined}.")
            return None
        logins.push(login.pop_all())
    return _Offer(machine, remote, run, assignment, prospects)


def _log_in(context: Context, machine: KnownMachine, early: Logins | None) -> AgentSession:
    log_in_now = partial(log_in, context, machine.claim, machine.presence)
    login = early and early.take(machine.claim)
    if not login and may_ask_its_user(machine.presence):
        return log_in_now()
    login = login or in_background(log_in_now)
    if not wait([login], _QUICK_LOGIN_SECONDS).done and _forget_if_it_is_down(context, machine):
        raise MachineError(f"{machine.claim.name} is down.")
    return login.result()


def _forget_if_it_is_down(context: Context, machine: KnownMachine) -> bool:
    """One that has restarted is not ready any more."""
    claim = machine.claim
    with suppress(GpuladderError):
        live = context.lanes(claim.site).describe(claim.machine)
        if not (live and live.status == "running" and machine.presence.same_boot(live)):
            forget_machine(claim.marker.token)
            return True
    return False


def _submit(
    context: Context, offer: _Offer, job: ResolvedJob, payload: Payload, parts: Sequence[Part], earlier_runs: int
) -> tuple[OpenRun, bool]:
    """All that another client needs to recover the run is on record before the machine hears of it."""
    run, assignment, machine = offer.run, offer.assignment, offer.machine
    lock = handover_lock(run.id)
    with locked(lock, "the run's handover", context.caller), tempfile.TemporaryFile() as bundle:
        if parts:
            write_bundle(parts, _haves(offer, parts, "all"), bundle)
        _keep_for_later_attempts(context, offer, job, payload, parts)
        records = begin(context, run, assignment.store, earlier_runs)
        opened = OpenRun(context, run)
        opened.go_on_with(offer.remote, records, machine.presence.machine)
        opened.is_being_submitted = True
        try:
            seconds = job.settings.step_minutes * 60
            carry_earlier_runs(assignment, lambda run_id: context.stores.files_here(run_id).folder, offer.remote)
            opened.learn(
                offer.remote.submit(assignment, keep=run.keep, seconds=seconds, bundle=bundle if parts else None)
            )
        except (CouldNotAskError, MachineError) as error:
            context.reporter.warn(f"{machine.claim.name} may not have taken the run: {error}")
            opened.close()
            # The lock's file stays, to show a later command that it was this computer that was handing the run over.
            return opened, False
    state_path("locks", lock).unlink(missing_ok=True)
    return opened, True


def _await_start(opened: OpenRun, offer: _Offer) -> bool:
    """Returns False where the machine has handed the run back, or is lost. Raises if the run cannot be started."""
    caller, name, said = opened.context.caller, offer.machine.claim.name, ""
    try:
        for news in offer.remote.await_start(None):
            opened.learn(news)
            if news.state == RunState.STARTING and news.detail not in ("", said):
                caller.reporter.detail(f"{name} is {(said := news.detail)}.")
    except CouldNotAskError:
        opened.close()
        return False
    record = opened.run.record
    if record is None or record.state == RunState.LOST:
        caller.reporter.say(f"{name} has not started the run{f', since {record.detail}' if record else ''}.")
        return False
    if record.state == RunState.QUEUED:
        ahead = counted(offer.prospects.waits_for or 1, "other run")
        caller.reporter.say(f"The run {record.run_id} is queued on {name}, behind {ahead}.")
    elif record.reason in (EndReason.SETUP_FAILED, EndReason.INPUT_FAILED, EndReason.EDITS_ON_MACHINE):
        raise why_it_has_not_started(opened, record.detail, record.reason)
    elif record.started_at:
        (caller.reporter.detail if opened.run.make else caller.reporter.say)(
            f"Started the run {record.run_id} on {name}{record.commit and f', at {record.commit[:12]}'}."
        )
    return True


def why_it_has_not_started(opened: OpenRun, detail: str, reason: EndReason) -> GpuladderError:
    observed = with_its_log_kept(opened, opened.observe())
    outcome = record_end_and_release(opened, observed)
    why_it_is_kept = outcome.detail if outcome and outcome.action == "guarded" else ""
    name, stack = opened.machine_name, short_name(observed.run.stack)
    bills = opened.machine_stays or bool(why_it_is_kept)
    if reason == EndReason.EDITS_ON_MACHINE:
        return GuardError(
            f"The run was not started, since {name} has changes of its own: {detail}. `gpuladder pull {stack} PATH` "
            f"fetches a file, and `gpuladder sync {stack} --force` overwrites them.",
            machine=name,
            still_bills=bills,
        )
    log = b"".join(opened.files_here.read_log(observed.run.attempt, 0))
    tail = log[-_LOG_TAIL_BYTES:].decode(errors="replace").strip()
    if opened.machine_stays:
        after = f"It still bills, and takes the next run. `gpuladder terminate {stack}` ends it."
    else:
        after = why_it_is_kept or "It is released."
    return BootstrapError(
        f"{tail}\nThe run was not started on {name}: {detail}. {after}".strip(), machine=name, still_bills=bills
    )


def _keep_for_later_attempts(
    context: Context, offer: _Offer, job: ResolvedJob, payload: Payload, parts: Sequence[Part]
) -> None:
    run, store, token = offer.run, offer.assignment.store, offer.machine.claim.marker.token
    records = records_in(context, store)
    overrides = job.for_stack(context.project, run.name, None).overrides
    secrets = RunSecrets.of(job.settings, False, payload, store.options if store else {}, overrides)
    sealed = seal(secrets.model_dump_json(by_alias=True), remembered_key(token) or "", run.id)
    with store_errors_as_ours():
        records.deciding.files_of(run).put(layout.SEALED_SECRETS, sealed)
    keep_recipe(context, records.deciding, run, job.settings, payload, overrides)
    for runs in filter(None, (records.local, records.results)):
        runs.note_guest(token, run.id)
    if store and parts and run.recoveries:
        kept = KeptUpload(
            folder=str(context.stores.files_here(run.id).code_folder), store=store, prefix=run.store_prefix
        )
        with tempfile.TemporaryFile() as edits:
            _write_edits(offer, parts, kept, edits)
            kept.model_copy(update={"name": "edits"}).write(edits, parts[0].commit, parts[0].branch, context.reporter)


def _write_edits(offer: _Offer, parts: Sequence[Part], kept: KeptUpload, into: IO[bytes]) -> None:
    """They build on the code that the machine was bootstrapped with, if a new machine can be given that too."""
    is_cloned = bool(offer.machine.repo)
    has_base = is_cloned or bool(offer.machine.store_prefix and kept.take_from(offer.machine.store_prefix))
    write_bundle(parts, _haves(offer, parts, "base") if has_base else {}, into)


def _haves(offer: _Offer, parts: Sequence[Part], which: str) -> dict[int, list[str]]:
    """By part of the snapshot, the git objects that the machine has: "all", or the "base" that any would have."""
    return {number: offer.prospects.haves.get(part.path, {}).get(which, []) for number, part in enumerate(parts)}
