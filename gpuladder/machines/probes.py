"""Makes the same check on one machine, or on all of the user's own."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gpuladder.core.errors import GoneError, GpuladderError, MachineError, combined_error
from gpuladder.core.expiry import utc
from gpuladder.core.groups import on_each
from gpuladder.core.names import DEFAULT_PREFIX, StackName
from gpuladder.core.power import describe_ours
from gpuladder.core.reports import MachineCheck, MachineChecks
from gpuladder.engine.state import StackState
from gpuladder.machines.context import Context

# Returns whether all is well, and a line that says how.
Probe = Callable[[Context, StackState], tuple[bool, str]]


def probe_each(
    context: Context, name: StackName | None, probe: Probe, parallel: int = 8, skip_stopped: bool = False
) -> MachineChecks:
    """Raises, with the whole report as the error's result, unless every machine passes."""
    backend = context.backend
    states, failures = ([backend.existing(name)], {}) if name else backend.states()
    if not name:
        states = [s for s in states if s.claim and s.lease and s.lease.owner == context.project.owner(s.stack)]

    def check(known: StackState) -> tuple[MachineCheck, GpuladderError | None]:
        row, worker = _unchecked(known.name.machine), context.for_worker(known.stack)
        try:
            state = known if name else backend.state(known.stack)
            claim = state.claimed()
            live = describe_ours(worker.lanes(claim.site), claim)
            seen = {"state": live.status, "machine_id": live.id, "expires_at": utc(state.expires or 0)}
            row = row.model_copy(update=seen)
            ok, detail = (True, "not checked") if skip_stopped and not live.active else probe(worker, state)
        except GpuladderError as error:
            return _failed(row, error)
        if not ok:
            return _failed(row, MachineError(detail))
        return row.model_copy(update={"ok": True, "detail": detail}), None

    with ThreadPoolExecutor(parallel) as pool:
        results = list(pool.map(check, states))
    results += [_failed(_unchecked(DEFAULT_PREFIX + stack), error) for stack, error in failures.items()]
    errors = {row.name: error for row, error in results if error}
    report = MachineChecks(ok=not errors, machines=tuple(row for row, _ in results))
    if failure := combined_error(f"The check failed on {', '.join(errors)}.", errors.values()):
        raise failure.with_result(report)
    return report


def on_every_node(state: StackState, check: Callable[[StackState], tuple[bool, str]]) -> tuple[bool, str]:
    """A group passes only if each of its nodes does."""
    if (nodes := state.claimed().machine.node_count) == 1:
        return check(state)

    def one(rank: int) -> tuple[bool, str]:
        try:
            return check(state.of_node(rank))
        except MachineError as error:
            return False, error.cause

    results = on_each(one, range(nodes))
    faults = [f"node {rank}: {detail}" for rank, (ok, detail) in enumerate(results) if not ok]
    return not faults, "; ".join(faults) or f"{results[0][1]}, on all {nodes} nodes"


def _unchecked(name: str) -> MachineCheck:
    return MachineCheck(name=name, state="unknown", ok=False, detail="")


def _failed(row: MachineCheck, error: GpuladderError) -> tuple[MachineCheck, GpuladderError]:
    state = "gone" if isinstance(error, GoneError) else row.state
    return row.model_copy(update={"state": state, "detail": str(error)}), error
