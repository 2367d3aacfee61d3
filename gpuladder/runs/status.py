"""`status`: how a run stands. It changes nothing, except that it may start a stopped pod without a GPU to find out."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from gpuladder.core.errors import GpuladderError, combined_error
from gpuladder.core.expiry import utc
from gpuladder.core.names import short_name
from gpuladder.core.node_choice import interconnect_of, nodes_of
from gpuladder.core.reconcile import NextStep
from gpuladder.core.reports import RunStatuses
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import LIVE_STATES, AttemptRecord, EndReason, RunState, with_hashes
from gpuladder.core.run_status import RunStatus
from gpuladder.machines.context import Context
from gpuladder.machines.gpu_use import gpu_use_on
from gpuladder.machines.stopped_disk import disk_of
from gpuladder.remote.remote_run import RemoteRun
from gpuladder.runs.finding import runs_of
from gpuladder.runs.logs import RunLog
from gpuladder.runs.lost_machines import stopped_machines_of
from gpuladder.runs.missing_outputs import explain
from gpuladder.runs.open_run import OpenRun, RunObservation

# For a restarted machine's supervisor to record what became of the run.
_SETTLE_SECONDS = 120


def status(opened: OpenRun) -> RunStatus:
    observed = observe_even_if_stopped(opened)
    result = _with_gpu_use(opened, observed)
    if observed.lookup_error and observed.step != NextStep.DONE and observed.seen.any_attempt_started:
        message = f"This is the last that is known of the run, since it could not be asked: {observed.lookup_error}"
        raise (combined_error(message, [observed.lookup_error]) or observed.lookup_error).with_result(result)
    return result


def all_statuses(context: Context) -> RunStatuses:
    """Of each name's latest run, for the stacks that there are. No machine is started for this."""
    states, failures = context.backend.all_states()
    latest: dict[tuple[str, str], RunHistory] = {}
    for state in states:
        try:
            for run in runs_of(context, state, with_those_of_a_tidied_stack=True):
                latest[run.name, run.owner] = max(
                    run, latest.get((run.name, run.owner), run), key=lambda it: it.created
                )
        except GpuladderError as error:
            failures[state.stack] = error

    def one(run: RunHistory) -> RunStatus:
        with OpenRun(context.for_worker(run.name), run) as opened:
            try:
                return _with_gpu_use(opened, opened.observe())
            except GpuladderError as error:
                failures[run.name] = error
                return status_of(
                    opened, RunObservation(NextStep.WATCH, opened.run, opened.run, "running", lookup_error=error)
                )

    with ThreadPoolExecutor(8) as pool:
        result = RunStatuses(runs=tuple(pool.map(one, [latest[key] for key in sorted(latest)])))
    message = "\n".join(f"{stack}: {error}" for stack, error in failures.items())
    if failure := combined_error(message, failures.values()):
        raise failure.with_result(result)
    return result


def _with_gpu_use(opened: OpenRun, observed: RunObservation) -> RunStatus:
    result = status_of(opened, observed)
    if result.state == RunState.RUNNING and observed.live and observed.live.gpu_count and not observed.lookup_error:
        with suppress(GpuladderError), opened.machine(observed) as remote:
            return result.model_copy(update={"gpu_use": gpu_use_on(remote.host)})
    return result


def observe_even_if_stopped(opened: OpenRun, *, with_gpus: bool = False) -> RunObservation:
    """A machine that stops itself with unsaved results has the only record of how its run ended."""
    observed = opened.observe()
    if ending_is_on_the_disk(observed) and observed.run.claim and observed.run.is_on(opened.state.claim):
        with disk_of(opened.context, opened.state_with_its_key(), observed.run.claim, with_gpus=with_gpus) as address:
            if address is None:
                return observed
            with opened.machine(observed, address) as remote:
                read_the_ending(opened, remote)
        opened.close()
        return opened.observe()
    return observed


def ending_is_on_the_disk(observed: RunObservation) -> bool:
    run = observed.run
    unknown = (run.any_attempt_started or run.is_guest) and not (run.current and run.current.final)
    was_cut_short = run.stopped_by_user and not (run.current and run.current.ended)
    return observed.step == NextStep.HOLD and observed.machine_state == "stopped" and unknown and not was_cut_short


def read_the_ending(opened: OpenRun, remote: RemoteRun, log: RunLog | None = None) -> None:
    """From a machine that has just been started again."""
    if opened.run.is_guest and not opened.run.current:
        opened.learn(remote.withdraw(opened.run.attempt))
    for _ in (log or RunLog(opened)).follow(remote, _SETTLE_SECONDS):
        pass


def status_of(opened: OpenRun, observed: RunObservation) -> RunStatus:
    run = observed.seen if observed.step == NextStep.RECOVER else observed.run
    earlier = run.record or AttemptRecord(run.id, run.attempt)
    record = run.current or AttemptRecord(run.id, run.attempt, commit=earlier.commit, started_at=earlier.started_at)
    state, detail = _state_and_detail(observed, record, short_name(opened.run.name))
    saving = "saving to `results`" if run.results else "saving"
    notes = [detail, record.store_error and f"{saving} failed: {record.store_error}"]
    has_no_machine = observed.machine_state in ("none", "gone")
    if record.saved or not has_no_machine or opened.has_readable_disk(observed.machine_state):
        notes.append(explain(run))
    if observed.lookup_error and observed.step == NextStep.WATCH:
        notes.append(f"it could not be asked: {observed.lookup_error}")
    left_behind = stopped_machines_of(opened, run) if has_no_machine and state not in LIVE_STATES else []
    notes += map(str, left_behind)
    is_waiting_for_runs = observed.machine_state == "running" and run.releases_machine and run.may_share_its_machine
    return RunStatus(
        name=opened.display_name,
        machine_stack=run.stack,
        reason=record.end_reason,
        lingers=is_waiting_for_runs,
        stack=opened.run.name,
        run_id=run.id,
        state=state,
        exit_code=record.exit_code,
        attempt=record.attempt,
        saved=record.saved,
        files=record.output_files,
        missing_outputs=tuple(record.missing_outputs) if run.is_kept_for_missing_output else (),
        started_at=utc(int(record.started_at)) if record.started_at else None,
        ended_at=utc(int(record.ended_at)) if record.ended_at else None,
        commit=record.commit,
        branch=earlier.branch,
        tree=earlier.tree,
        subfolder=run.subfolder,
        secrets=run.secrets,
        image=run.image,
        inputs=tuple(with_hashes(run.inputs, run.record)),
        cost=run.cost(opened.lanes.caller.clock.now()),
        detail="; ".join(filter(None, notes)),
        machine="stopped" if left_behind else observed.machine_state,
        nodes=nodes_of(run),
        interconnect=interconnect_of(run),
        failed_node=record.failed_node,
        checkpoint_at=utc(int(record.checkpoint_at)) if record.checkpoint_at else None,
        results=run.results and f"{run.results.partition('?')[0]}/{run.store_prefix}",
    )


def _state_and_detail(observed: RunObservation, record: AttemptRecord, name: str) -> tuple[RunState, str]:
    if observed.step == NextStep.RECOVER:
        if observed.run.is_recorded_elsewhere:
            return (
                RunState.LOST,
                f"its machine is {observed.machine_state}, and only the computer that started it knows how it ended",
            )
        if record.reason == EndReason.DECLINED:
            return (
                RunState.STARTING,
                f"its machine has handed it back, since {record.detail}. "
                f"`gpuladder wait {name}`, or the reaper, rents another",
            )
        what = record.detail if record.state == RunState.LOST else f"its machine is {observed.machine_state}"
        return RunState.LOST, f"{what}. `gpuladder wait {name}`, or the reaper, starts attempt {observed.run.attempt}"
    if observed.step == NextStep.HOLD and observed.run.start_error:
        return RunState.FAILED, f"it could not be started: {observed.run.start_error}"
    if ending_is_on_the_disk(observed):
        return (
            RunState.SAVING,
            f"its machine has stopped, and only its disk tells how the run ended: `gpuladder pull {name}`",
        )
    if observed.step == NextStep.HOLD:
        return (
            RunState.LOST,
            f"its machine was stopped, so it is not recovered. `gpuladder pull {name}` fetches what is there",
        )
    if observed.step == NextStep.START and observed.machine_state == "none":
        return RunState.STARTING, "it has no machine yet"
    return record.shown_state, record.detail
