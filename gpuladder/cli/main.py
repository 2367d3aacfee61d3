"""The commands for machines. The others are in the *_commands.py beside this.

Each makes one call to the API and prints the result.
The API is imported only once a command runs, so that --help is quick."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gpuladder
from gpuladder.cli import (
    access_commands,
    failures,
    history_commands,
    make_command,
    run_commands,
    spending_commands,
    timer_commands,
    ui_command,
)
from gpuladder.cli.app import (
    AllOrMine,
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
    Yes,
    app,
    on_one_or_all,
    on_project,
    on_stack,
    on_stack_or_project,
    open_project,
    output,
    wanted_in,
)
from gpuladder.core.errors import SettingsError
from gpuladder.local.projects import is_chosen

if TYPE_CHECKING:
    from gpuladder import Stack
    from gpuladder.cli.output import Output
    from gpuladder.core.records import Record


app.command()(make_command.make)
run_commands.add_to(app)
history_commands.add_to(app)
app.command()(ui_command.ui)
access_commands.add_to(app)
spending_commands.add_to(app)
timer_commands.add_to(app)


def show_intents(out: "Output") -> None:
    """The built-in ones are shown outside a project too."""
    try:
        project = gpuladder.Project.open()
    except SettingsError:
        project = None
    out.show(lambda: gpuladder.list_intents(project))


def _code_folder() -> Path | None:
    """Where the user has named a project, or is in one, it alone says what a machine gets."""
    return None if is_chosen() else Path()


@app.command()
def provision(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    intent: Intent = None,
    ttl_days: TtlDays = None,
    gpu_type: GpuType = None,
    gpu_count: GpuCount = None,
    volume_gb: VolumeGb = None,
    container_disk_gb: ContainerDiskGb = None,
    ref: Ref = None,
    wait: WaitForCapacity = False,
    no_bootstrap: Annotated[bool, typer.Option("--no-bootstrap", help="Leave the machine bare.")] = False,
    dry_run: DryRun = False,
    list_intents: Annotated[bool, typer.Option("--list-intents", help="List the intents.")] = False,
    as_json: Json = False,
    adopt: Annotated[str | None, typer.Option(metavar="MACHINE-ID", help="Take back one whose state is lost.")] = None,
    gpu: Gpu = None,
    nodes: Nodes = None,
    cpus: Cpus = None,
    memory_gb: MemoryGb = None,
    min_compute_capability: MinComputeCapability = None,
    max_price: MaxPrice = None,
    order: Order = None,
    volume: Volume = None,
    image: Image = None,
    ttl: Ttl = None,
    settings: Set = None,
) -> None:
    """Claim a machine and make it ready. Flags are saved as the stack's settings."""
    if list_intents:
        show_intents(output(as_json))
        return
    wanted = wanted_in(locals())
    code = _code_folder()

    def call(stack: "Stack") -> "Record":
        if dry_run:
            return stack.plan(bootstrap=not no_bootstrap, code=code, **wanted)
        return stack.provision(wait_for_capacity=wait, bootstrap=not no_bootstrap, adopt=adopt, code=code, **wanted)

    on_stack(call, (name, issue, suffix), as_json, may_create=True)


@app.command()
def bootstrap(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Run every bootstrap step on a machine. Work in the checkout is kept."""
    on_stack(lambda stack: stack.bootstrap(), (name, issue, suffix), as_json)


@app.command()
def stop(
    name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False, on_all: AllOrMine = False
) -> None:
    """Stop paying for the GPUs, and keep the disk."""
    on_one_or_all(lambda it: it.stop(), (name, issue, suffix), on_all, as_json)


@app.command()
def resume(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Start a stopped machine, and make it ready again."""
    on_stack(lambda stack: stack.resume(), (name, issue, suffix), as_json)


@app.command()
def extend(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    days: Annotated[float | None, typer.Option(metavar="N", help="Days to add; one, unless told.")] = None,
    ttl_days: Annotated[
        float | None, typer.Option(metavar="DAYS", help="Its whole life instead, from the claim.")
    ] = None,
    as_json: Json = False,
    ttl: Ttl = None,
    on_all: AllOrMine = False,
) -> None:
    """Move a machine's expiry, with no restart."""
    on_one_or_all(lambda it: it.extend(days, ttl_days=ttl_days, ttl=ttl), (name, issue, suffix), on_all, as_json)


@app.command()
def terminate(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    yes: Yes = False,
    skip_guard: Annotated[
        bool, typer.Option("--skip-guard", help="Give up its work: save nothing, and run no guard.")
    ] = False,
    as_json: Json = False,
    ignore_lock: Annotated[bool, typer.Option("--ignore-lock", help="Delete it even while it is locked.")] = False,
    on_all: AllOrMine = False,
) -> None:
    """Delete a machine and its disk. First its run, commits and edits are saved, and its guard runs."""
    from gpuladder.cli.output import asking_unless

    confirm = asking_unless(yes)
    named = name, issue, suffix
    on_one_or_all(
        lambda it: it.terminate(skip_guard=skip_guard, ignore_lock=ignore_lock, confirm=confirm), named, on_all, as_json
    )


@app.command()
def refresh(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Bring the stack's state and outputs up to date with its cloud."""
    on_stack(lambda stack: stack.refresh(), (name, issue, suffix), as_json)


@app.command("list-ephemeral", hidden=True)
@app.command("list")
def list_machines(
    as_json: Json = False,
    mine: Annotated[bool, typer.Option("--mine", help="Only those that you own.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date, with the use of each GPU.")] = False,
) -> None:
    """List our machines on every lane, with their cost. Also `list-ephemeral`."""
    out = output(as_json)
    if watch:
        project = open_project(out)
        out.watch(lambda: project.list(mine=mine, gpu_use=True))
    else:
        on_project(lambda project: project.list(mine=mine), out)


@app.command()
def health(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Check SSH, GPUs, disk and watchdog. With no NAME, on all of your machines."""
    on_stack_or_project(lambda target: target.health(), (name, issue, suffix), as_json)


@app.command()
def keys(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    push: Annotated[bool, typer.Option("--push", help="Send the .env again, then compare.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Compare the machine's .env with yours.")] = False,
    as_json: Json = False,
) -> None:
    """Push or verify the .env, on one machine or all of yours."""
    if not (push or verify):
        raise SettingsError("Give --push or --verify.")
    on_stack_or_project(lambda target: target.keys(push=push), (name, issue, suffix), as_json)


@app.command()
def reap(
    dry_run: DryRun = False,
    parallel: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="How many stacks at a time.")] = 10,
    delete: Annotated[str | None, typer.Option(metavar="MACHINE-ID", help="Delete this orphan instead.")] = None,
    yes: Yes = False,
    as_json: Json = False,
    timer: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Destroy expired stacks, and recover lost runs.

    It also starts the jobs that are due, and reports machines that have no stack."""
    from gpuladder.cli.output import asking_unless

    if timer:
        from gpuladder.local.timer import one_pass

        raise typer.Exit(one_pass(timer, lambda: on_project(lambda it: it.reap(), output(name_stacks=True))))
    out, confirm = output(as_json, name_stacks=True), asking_unless(yes)
    if delete is None:
        on_project(lambda project: project.reap(dry_run=dry_run, parallel=parallel), out)
    else:
        on_project(lambda project: project.delete_orphan(delete, dry_run=dry_run, confirm=confirm), out)


@app.command()
def init(
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", hidden=True)] = None,
    repo: Annotated[
        str | None, typer.Option(metavar="OWNER/NAME", help="The repository that machines check out.")
    ] = None,
) -> None:
    """Write a first job file, and in DIR a project folder.

    With no DIR the project folder is this one, unless you use the one that gpuladder has made for you."""
    gpuladder.Project.init(folder, repo=repo, code=".", on_event=output().on_event)


@app.command()
def doctor(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Check the engine, credentials, quota, repository and .env. Rents nothing."""
    on_stack_or_project(
        lambda target: target.doctor(code=_code_folder()), (name, issue, suffix), as_json, may_create=True
    )


@app.command(context_settings={"allow_interspersed_args": False})
def sandbox(
    command: Command = None,
    scenario: Annotated[Path | None, typer.Option(metavar="FILE", help="Stock and faults, in YAML.")] = None,
    with_runs: Annotated[bool, typer.Option("--with-runs", help="Begin with runs, to try `history` and `ui`.")] = False,
) -> None:
    """Run a command, or a shell, against stand-ins for the clouds."""
    try:
        from gpuladder.cli.sandbox_shell import run_in_sandbox
    except ModuleNotFoundError as error:
        raise SettingsError(f"The sandbox needs {error.name}. Install gpuladder with its `sandbox` extra.") from None
    raise typer.Exit(run_in_sandbox(scenario, command or [], with_runs=with_runs))


def main() -> None:
    # The Automation API starts Pulumi while a gRPC server runs, and on macOS gRPC's fork handlers can then hang.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # Typer would read the flags of every command before it runs one.
    if typed := [
        it for it in app.registered_commands if it.callback and [it.name or it.callback.__name__] == sys.argv[1:2]
    ]:
        app.registered_commands = typed
    sys.exit(failures.run(app, sys.argv[1:]))


if __name__ == "__main__":
    main()
