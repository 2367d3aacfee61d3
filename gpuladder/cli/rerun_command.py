"""The `rerun` command. It has `run`'s flags, which Typer needs written out."""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from gpuladder.cli.app import (
    Command,
    ContainerDiskGb,
    Cpus,
    DryRun,
    Gpu,
    GpuCount,
    GpuType,
    Image,
    Intent,
    Json,
    MaxPrice,
    MemoryGb,
    MinComputeCapability,
    Nodes,
    Order,
    Ref,
    Set,
    Ttl,
    TtlDays,
    Volume,
    VolumeGb,
    WaitForCapacity,
    on_project,
    output,
    run_name,
    stack_name,
)
from gpuladder.cli.following import follow_runs, status_after_the_start
from gpuladder.cli.pull_command import To
from gpuladder.cli.run_flags import (
    Checkpoints,
    Cluster,
    Detach,
    Each,
    Env,
    Inputs,
    Keep,
    Linger,
    MaxCost,
    MaxHours,
    MetricFiles,
    Outputs,
    Parallel,
    Results,
    Secret,
    Sync,
    run_wanted_in,
    values_in,
)
from gpuladder.core.errors import GpuladderError, SettingsError

if TYPE_CHECKING:
    from gpuladder import Project, Run, RunStatus, RunStatuses
    from gpuladder.api.wanted import RerunWanted


def rerun(
    run: Annotated[str, typer.Argument(metavar="RUN", hidden=True)],
    command: Command = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="For the new run; unless told, the same.")
    ] = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    checkpoints: Checkpoints = None,
    metrics: MetricFiles = None,
    results: Results = None,
    env: Env = None,
    secret: Secret = None,
    each: Each = None,
    parallel: Parallel = None,
    max_hours: MaxHours = None,
    max_cost: MaxCost = None,
    keep: Keep = False,
    linger: Linger = None,
    detach: Detach = False,
    to: To = None,
    sync: Sync = False,
    settings: Set = None,
    intent: Intent = None,
    ttl_days: TtlDays = None,
    ttl: Ttl = None,
    gpu_type: GpuType = None,
    gpu_count: GpuCount = None,
    volume_gb: VolumeGb = None,
    container_disk_gb: ContainerDiskGb = None,
    ref: Ref = None,
    gpu: Gpu = None,
    nodes: Nodes = None,
    cluster: Cluster = None,
    cpus: Cpus = None,
    memory_gb: MemoryGb = None,
    min_compute_capability: MinComputeCapability = None,
    max_price: MaxPrice = None,
    order: Order = None,
    volume: Volume = None,
    image: Image = None,
    wait_for_capacity: WaitForCapacity = False,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Repeat a run, with its code, inputs and packages.

    Flags, and a COMMAND, change it. It needs no checkout."""
    wanted, values, words = run_wanted_in(locals()), values_in(each), command or []
    which, new_name = run_name(run, None, None), name and stack_name(name, None, None)
    if parallel and not values:
        raise SettingsError("--parallel is for a sweep. Give --each too.")
    if words and "--" not in sys.argv:
        raise SettingsError("`rerun` takes one run. To give it another command, put that after `--`.")
    line, ask = words[0] if len(words) == 1 else words, _ask_for_secret if sys.stdin and sys.stdin.isatty() else None
    changes: RerunWanted = {**wanted, "name": new_name, "command": line, "ask_secret": ask}
    names = [new_name or which]

    def call(project: "Project") -> "RunStatus | RunStatuses":
        earlier = project.find_run(project.find_run(which).id)
        names.append(new_name or earlier.files.curves().name)
        if values:
            return earlier.rerun_each(
                values, parallel=parallel, detach=detach, to=to, wait_for_capacity=wait_for_capacity, **changes
            )
        started = earlier.rerun(wait_for_capacity=wait_for_capacity, **changes)
        if detach:
            return status_after_the_start(started)
        status = started.wait(to=to)
        _warn_of_other_packages(earlier, started)
        return status

    if dry_run:
        on_project(lambda project: project.find_run(which).plan_rerun(**changes), output(as_json))
    else:
        follow_runs(call, lambda: names[-1], as_json, many=bool(values), to_the_end=not detach)


def _ask_for_secret(name: str) -> str:
    return str(typer.prompt(f"The value of the secret {name}", hide_input=True, err=True))


def _warn_of_other_packages(earlier: "Run", new: "Run") -> None:
    from gpuladder.core.tables import counted

    with suppress(GpuladderError):
        diff = earlier.diff(new)
        if names := [it.name for it in diff.packages if it.name != "all"]:
            typer.echo(
                f"warning: {counted(len(names), 'package')} turned out otherwise than recorded, such as {names[0]}. "
                f"`gpuladder diff {diff.first} {diff.second}` lists them.",
                err=True,
            )
