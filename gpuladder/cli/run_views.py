"""Runs and pulls as text for a person."""

import time
from collections.abc import Iterator
from pathlib import Path

from gpuladder.cli.views import Part, Table, as_text, gpu_use_text
from gpuladder.core.names import short_name
from gpuladder.core.reports import AllPulled, Pulled, RunStatuses
from gpuladder.core.run_record import LIVE_STATES
from gpuladder.core.run_status import RunStatus
from gpuladder.core.tables import counted, dollars, group_text, time_taken

HEADER = ("name", "state", "exit", "attempt", "saved", "time", "cost", "detail")


def cells(run: RunStatus) -> list[str]:
    exit_code = "-" if run.exit_code is None else str(run.exit_code)
    saved = "yes" if run.saved else "no"
    detail = run.detail or (f"GPU {gpu_use_text(run.gpu_use)}" if run.gpu_use else "")
    detail = "; ".join(filter(None, [group_text(run.nodes, "", run.failed_node), detail]))
    return [run.stack, run.state, exit_code, str(run.attempt), saved, _time(run), f"~{dollars(run.cost)}", detail]


@as_text.register
def _run(run: RunStatus) -> Iterator[Part]:
    facts = [
        "" if run.exit_code is None else f"exit code {run.exit_code}",
        f"attempt {run.attempt}" if run.attempt > 1 else "",
        _time(run) if run.started_at else "",
        run.commit and f"commit {run.commit[:12]}{run.tree and f' with edits, tree {run.tree[:12]}'}",
        f"about {dollars(run.cost)}",
    ]
    yield f"{run.name}: {run.state} ({', '.join(filter(None, facts))})"
    if run.nodes > 1:
        yield f"On {group_text(run.nodes, run.interconnect, run.failed_node)}."
    if run.gpu_use:
        yield f"GPU use{' on node 0' * (run.nodes > 1)}: {', '.join(gpu_use_text([card]) for card in run.gpu_use)}"
    if run.detail:
        yield f"{run.detail[0].upper()}{run.detail[1:].rstrip('.')}."
    if run.files == 0 and (place := run.pulled_to or (run.saved and run.results)):
        yield f"It has no output files. Its log is in {place}."
    elif run.pulled_to:
        yield f"Its results are in {run.pulled_to}: {counted(run.files or 0, 'file')}, verified."
    elif run.saved and run.results:
        yield f"Its results are saved in {run.results}."
    if run.state in LIVE_STATES:
        return
    machine = short_name(run.machine_stack or run.stack)
    if run.machine in ("none", "gone"):
        yield "It has no machine, and nothing is billing."
    elif run.missing_outputs:
        yield f"Its machine is {run.machine}, and {'its disk ' if run.machine == 'stopped' else ''}still bills."
    elif run.lingers:
        yield f"Its machine lingers for your next run, and still bills. `gpuladder terminate {machine}` ends it now."
    elif run.saved or not run.started_at:
        yield f"Its machine is {run.machine}, and still bills. `gpuladder terminate {machine}` ends it."
    else:
        pull = f"gpuladder pull {short_name(run.stack)}"
        yield f"Its machine is {run.machine}, and still bills. `{pull}` fetches the results."


@as_text.register
def _runs(found: RunStatuses) -> Iterator[Part]:
    yield Table(HEADER, [cells(run) for run in found.runs]) if found.runs else "No runs."
    if folders := {str(Path(run.pulled_to).parent) for run in found.runs if run.pulled_to}:
        yield f"The results are in {', '.join(sorted(folders))}, in a folder for each run."
    in_use = {run.machine_stack or run.stack for run in found.runs if run.state in LIVE_STATES}
    kept = {run.machine_stack or run.stack for run in found.runs if run.machine not in ("none", "gone")}
    if names := [short_name(stack) for stack in sorted(kept - in_use)]:
        yield (
            f"The machines of runs that have ended still bill: {', '.join(names)}. "
            f"`gpuladder terminate {names[0]}` ends {'one' if names[1:] else 'it'}."
        )


@as_text.register
def _pulled(pulled: Pulled) -> Iterator[Part]:
    if pulled.files:
        yield f"{pulled.folder} has {counted(pulled.files, 'verified file')} ({pulled.bytes / 1e6:,.1f} MB)."
    else:
        yield f"There was no output file to pull to {pulled.folder}."
    if pulled.run:
        yield from _run(pulled.run.model_copy(update={"pulled_to": None, "results": None}))


@as_text.register
def _all_pulled(found: AllPulled) -> Iterator[Part]:
    for pulled in found.pulls:
        yield from _pulled(pulled)


def _time(run: RunStatus) -> str:
    if run.started_at is None:
        return "-"
    seconds = (run.ended_at.timestamp() if run.ended_at else time.time()) - run.started_at.timestamp()
    return time_taken(seconds)
