"""The commands for runs. Where one shows a run's log, the log has stdout to itself."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from gpuladder.cli.app import (
    All,
    Command,
    ContainerDiskGb,
    Cpus,
    DryRun,
    Gpu,
    GpuCount,
    GpuType,
    Image,
    Intent,
    Issue,
    Json,
    MaxPrice,
    MemoryGb,
    MinComputeCapability,
    Name,
    Nodes,
    Order,
    Ref,
    Set,
    Suffix,
    Ttl,
    TtlDays,
    Volume,
    VolumeGb,
    WaitForCapacity,
    on_project,
    on_runs,
    on_stack,
    open_project,
    output,
    run_name,
    runs_in,
    stack_name,
)
from gpuladder.cli.following import follow_runs, status_after_the_start
from gpuladder.cli.make_command import follow_make, make_meant, status_of_all
from gpuladder.cli.pull_command import To, pull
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
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import name_for_a_run, parse_name
from gpuladder.local.projects import checkout_around

if TYPE_CHECKING:
    from gpuladder import Project, RunStatus, RunStatuses


class _NameBeforeCommand(TyperCommand):
    """Any word can name a run. So without `--` before it, a command's first word would name one `python`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        after = args[args.index("--") + 1 :] if "--" in args else None
        rest = super().parse_args(ctx, args)
        name, words = ctx.params.get("name"), ctx.params.get("command") or ()
        if name and not ctx.params.get("issue") and (len(after) > len(words) if after is not None else words):
            with suppress(SettingsError):
                if parse_name(name).issue:
                    return rest
            if after is None:
                raise SettingsError("Put `--` before the command: gpuladder run -- python train.py")
            ctx.params.update(name=None, command=after)
        return rest


def add_to(app: typer.Typer) -> None:
    app.command(cls=_NameBeforeCommand)(run)
    for command in (status, logs, wait, cancel, pull):
        app.command()(command)


def run(
    name: Name = None,
    command: Command = None,
    issue: Issue = None,
    suffix: Suffix = None,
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
    """Run a command on a GPU, and bring back its results. Then release the machine.

    A COMMAND of one word is a shell line. With no NAME, the run is named after the checkout and the script."""
    # With --issue, the command's first word has been taken for NAME.
    name, words = (None, [name, *(command or [])]) if name and issue else (name, command or [])
    if not (name or issue):
        if not words:
            raise SettingsError("Say what to run: gpuladder run -- python train.py")
        name = name_for_a_run(_checkouts_name(), words)
    stack, line = stack_name(name, issue, suffix), words[0] if len(words) == 1 else words
    wanted, values = run_wanted_in(locals()), values_in(each)
    if parallel and not values:
        raise SettingsError("--parallel is for a sweep. Give --each too.")

    def call(project: "Project") -> "RunStatus | RunStatuses":
        from gpuladder.api.wanted import job_from

        if values:
            return project.stack(stack).sweep(
                line,
                values,
                code=".",
                parallel=parallel,
                detach=detach,
                to=to,
                wait_for_capacity=wait_for_capacity,
                **wanted,
            )
        job = job_from(stack, line, ".", wanted)
        if detach:
            return status_after_the_start(project.submit(job, wait_for_capacity=wait_for_capacity))
        return project.run(job, to=to, wait_for_capacity=wait_for_capacity)

    if dry_run:
        on_stack(lambda it: it.plan_run(line, code=".", **wanted), (stack, None, None), as_json, may_create=True)
    else:
        follow_runs(call, stack, as_json, many=bool(values), to_the_end=not detach, may_create=True)


def _checkouts_name() -> str:
    return (checkout_around(Path.cwd()) or Path.cwd()).name


def status(
    name: Name = None, issue: Issue = None, suffix: Suffix = None, whole_family: All = False, as_json: Json = False
) -> None:
    """Say how a run or a make stands, or all of them. NAME may be an id."""
    if (name, issue, suffix) == (None, None, None):
        on_project(status_of_all, output(as_json))
    elif make := make_meant((name, issue, suffix), whole_family):
        on_project(lambda project: make(project).status(), output(as_json))
    else:
        on_runs(lambda it: it.status(), (name, issue, suffix), whole_family, as_json)


def logs(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run ends.")] = False,
    node: Annotated[int | None, typer.Option(metavar="N", help="Only this node's lines; the head is 0.")] = None,
) -> None:
    """Print a run's log. NAME may be its id; with none, it is your newest run."""
    which = run_name(name, issue, suffix) if name or issue or suffix else None
    open_project(output()).find_run(which).logs(follow=follow, node=node)


def wait(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    whole_family: All = False,
    to: To = None,
    as_json: Json = False,
) -> None:
    """Follow a run or a make to its end, and pull its results.

    A lost run is recovered. With no NAME, it is this folder's make."""
    if make := make_meant((name, issue, suffix), whole_family):
        if to:
            raise SettingsError("A make keeps the results folder that it began with. Leave out --to.")
        return follow_make(lambda project: make(project).wait(), make, as_json)
    which = run_name(name, issue, suffix, whole_family)
    return follow_runs(lambda it: runs_in(it, which, whole_family).wait(to=to), which, as_json, many=whole_family)


def cancel(
    name: Name = None, issue: Issue = None, suffix: Suffix = None, whole_family: All = False, as_json: Json = False
) -> None:
    """End a run's processes, and save what it has. With no NAME, this folder's make."""
    if make := make_meant((name, issue, suffix), whole_family):
        follow_make(lambda project: make(project).cancel(), make, as_json, must_succeed=False)
    else:
        on_runs(lambda it: it.cancel(), (name, issue, suffix), whole_family, as_json)
