"""`make`, and how `wait`, `status` and `cancel` get to one."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gpuladder
from gpuladder.cli.app import (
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
    Named,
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
    open_project,
    output,
    run_name,
)
from gpuladder.cli.command_group import SHARED_FLAGS
from gpuladder.cli.failures import RunsFailed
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
    from gpuladder import Make, MakeReport, Project
    from gpuladder.core.records import Record

_NAMED = 5


def make(
    jobs: Annotated[list[str] | None, typer.Argument(metavar="[JOB]...", hidden=True)] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", metavar="FILE", help="Another job file, or a SkyPilot task.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Run the named jobs even if they are up to date.")] = False,
    accept: Annotated[bool, typer.Option("--accept", help="Keep their last results as up to date.")] = False,
    dry_run: DryRun = False,
    detach: Detach = False,
    max_cost: MaxCost = None,
    allow_mount: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Let a SkyPilot task have these keys of yours.")
    ] = None,
    schema: Annotated[bool, typer.Option("--schema", help="Print the job file's JSON Schema.")] = False,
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
    keep: Keep = False,
    linger: Linger = None,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="In place of results/.")] = None,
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
    as_json: Json = False,
) -> None:
    """Run the jobs of gpuladder.yaml that are out of date.

    With a JOB, only that and what it needs. Outputs go to results/JOB/. Flags override the file."""
    if schema:
        from gpuladder.runs.make.starting import schema_text

        print(schema_text(), end="")
        return
    wanted, values = run_wanted_in(locals()), values_in(each)

    def call(project: "Project") -> "MakeReport":
        return project.make(
            *jobs or (),
            file=file,
            force=force,
            accept=accept,
            dry_run=dry_run,
            detach=detach,
            each=values,
            parallel=parallel,
            to=to,
            allow_mounts=allow_mount or (),
            wait_for_capacity=wait_for_capacity,
            **wanted,
        )

    if dry_run:
        on_project(call, output(as_json), may_create=True)
    else:
        folder = file.parent if file else None
        follow_make(call, lambda project: project.find_make(code=folder), as_json, may_create=True)


def follow_make(
    call: Callable[["Project"], "MakeReport"],
    find: Callable[["Project"], "Make | None"],
    as_json: bool,
    *,
    must_succeed: bool = True,
    may_create: bool = False,
) -> None:
    """`find` gives the make that `call` acts on, so that after Ctrl-C the user is told what goes on of it."""
    from gpuladder.cli.make_table import MakeTable

    out = MakeTable(as_json, SHARED_FLAGS.verbose)

    def checked() -> "MakeReport":
        report = call(open_project(out, may_create=may_create))
        if must_succeed and report.exit_status:
            failed = [f"{job.name} is {job.state}" for job in report.jobs if job.exit_status]
            more = f", and {len(failed) - _NAMED:,} more" * (len(failed) > _NAMED)
            raise RunsFailed(", ".join(failed[:_NAMED]) + more, report.exit_status).with_result(report)
        return report

    try:
        out.show(checked)
    except KeyboardInterrupt:
        try:
            lines = _what_goes_on(find)
        except GpuladderError as error:
            lines = [f"Interrupted. Whatever has started goes on. {error}"]
        typer.echo("\n" + "\n".join(lines), err=True)
        raise


def make_meant(named: Named, whole_family: bool) -> Callable[["Project"], "Make"] | None:
    """A function that finds the make which the command's NAME stands for. None where NAME is a run's."""
    name = None if named == (None, None, None) else run_name(*named, whole_family)

    def find(project: "Project") -> "Make":
        if found := project.find_make(name):
            return found
        raise SettingsError("No make is known here. Name a run: `gpuladder status` lists them.")

    if name is None:
        return find
    return find if not whole_family and gpuladder.Project.open().find_make(name) else None


def status_of_all(project: "Project") -> "Record":
    """Every name's latest run, below the jobs of this folder's make."""
    from gpuladder.cli.make_views import MakeAndRuns

    found = None
    with suppress(SettingsError):
        found = project.find_make()
    runs = project.runs()
    return MakeAndRuns(**dict(found.status()), runs=runs.runs) if found else runs


def _what_goes_on(find: Callable[["Project"], "Make | None"]) -> list[str]:
    """From the journal alone, so that it is said at once."""
    from gpuladder.cli.make_views import what_goes_on

    found = find(project := gpuladder.Project.open())
    if found is None or (report := found.status(ask_machines=False)).is_over:
        return ["Interrupted. Nothing of this make goes on, and no machine is being rented for it."]
    needs_its_id = True
    with suppress(SettingsError):
        needs_its_id = not (of_this_folder := project.find_make()) or of_this_folder.id != found.id
    return ["Detached.", *what_goes_on(report, by_id=needs_its_id)]
