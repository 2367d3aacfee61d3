"""Where a run's time and money went."""

from gpuladder.core.history import Phase
from gpuladder.core.run_history import RunHistory
from gpuladder.core.run_record import AttemptRecord, RunState


def phases_of(run: RunHistory, now: float) -> list[Phase]:
    """Their costs add up to the run's."""
    parts = list[tuple[str, float | None, float]]()
    if run.lost:
        parts.append(("machines that were lost", None, sum(it.dollars for it in run.lost)))
    record = run.current or AttemptRecord(run.id, run.attempt)
    if run.claim and record.state != RunState.QUEUED:
        since, end = run.billed_from, run.billed_until(now)
        for name, ended_at in _ends(run, record, end).items():
            # The machine's clock has given most of these times, and may differ from the one that gave the first.
            if (until := min(ended_at, end)) > since:
                parts.append((name, until - since, run.claim.cost_per_hour * (until - since) / 3600))
                since = until
        if record.traffic_dollars:
            parts.append(("traffic", None, record.traffic_dollars))
    phases, total = [], 0.0
    for name, seconds, cost in parts:
        before, total = total, total + cost
        phases.append(Phase(name=name, seconds=seconds, cost=round(round(total, 4) - round(before, 4), 4)))
    return phases


def _ends(run: RunHistory, record: AttemptRecord, end: float) -> dict[str, float]:
    """When each phase has ended, in their order. The one that has not ended lasts until `end`."""
    ends, stopped, booted = dict[str, float](), record.ended_at or end, record.booted_at
    # A record of format 1 has only `started_at`, which is the first attempt's.
    started = record.command_at or (None if record.accepted_at and run.attempt > 1 else record.started_at)
    if run.claim_was_used:
        was_restarted = booted and booted > (record.started_at or 0)
        ends["earlier attempts"] = (booted if was_restarted else record.accepted_at) or started or stopped
    if booted and not run.is_guest:
        ends["boot"] = booted
    install = "install" if booted or run.is_guest else "boot and install"
    if record.installed_at and (run.inputs or (run.checkpoints and run.attempt > 1)):
        ends[install], ends["inputs"] = record.installed_at, started or stopped
    else:
        ends[install] = started or stopped
    return ends | {"the command": stopped, "saving": end}
