"""The commands and their flags. Each makes one call to the API and prints the result.

The API is imported only once a command runs, so that --help is quick."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gpuladder
from gpuladder.cli import failures
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import parse_name
from gpuladder.local.garbage import collect_garbage_rarely

if TYPE_CHECKING:
    from gpuladder import Project, Stack
    from gpuladder.api.stack import Wanted
    from gpuladder.cli.output import Output
    from gpuladder.core.records import Record

app = typer.Typer(
    help="One GPU machine per issue. Name a machine as 156, issue-156 or epm-issue-156.",
    no_args_is_help=True,
    add_completion=False,
    # Its tracebacks show local variables, and ours hold keys.
    pretty_exceptions_enable=False,
)

Name = Annotated[str | None, typer.Argument(help="156, issue-156 or epm-issue-156", show_default=False)]
Issue = Annotated[str | None, typer.Option("--issue", metavar="N", help="The same as NAME.")]
Suffix = Annotated[str | None, typer.Option("--name-suffix", help="For a second machine on one issue.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and progress on stderr.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done.")]
# The three ways to name a machine: NAME, --issue and --name-suffix.
_Named = tuple[str | None, str | None, str | None]
Command = Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", show_default=False)]


def _output(as_json: bool = False, **options: bool) -> "Output":
    from gpuladder.cli.output import Output

    return Output(as_json, **options)


def _stack_name(name: str | None, issue: str | None, suffix: str | None) -> str:
    if (name is None) == (issue is None):
        raise SettingsError("Name the machine once: as 156, issue-156 or epm-issue-156, or with --issue 156.")
    return parse_name(name or issue or "", suffix).stack


def _on_project(call: Callable[["Project"], "Record"], out: "Output") -> None:
    out.show(lambda: call(gpuladder.Project.open(on_event=out.on_event)))


def _on_stack(call: Callable[["Stack"], "Record"], named: _Named, as_json: bool) -> None:
    name = _stack_name(*named)
    _on_project(lambda project: call(project.stack(name)), _output(as_json))


def _on_stack_or_project(call: Callable[["Stack | Project"], "Record"], named: _Named, as_json: bool) -> None:
    if named == (None, None, None):
        _on_project(call, _output(as_json))
    else:
        _on_stack(call, named, as_json)


def show_intents(out: "Output") -> None:
    """The built-in ones are shown outside a project too."""
    try:
        project = gpuladder.Project.open()
    except SettingsError:
        project = None
    out.show(lambda: gpuladder.list_intents(project))


@app.command()
def provision(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    intent: Annotated[str | None, typer.Option(help="The kind of work.")] = None,
    ttl_days: Annotated[str | None, typer.Option(metavar="DAYS", help="How long it lives.")] = None,
    gpu_type: Annotated[str | None, typer.Option(help="Such as H100, or a cloud's own id for a card.")] = None,
    gpu_count: Annotated[str | None, typer.Option(metavar="N", help="How many GPUs.")] = None,
    volume_gb: Annotated[str | None, typer.Option(metavar="GB", help="A pod's workspace disk.")] = None,
    container_disk_gb: Annotated[str | None, typer.Option(metavar="GB", help="A pod's root disk.")] = None,
    ref: Annotated[str | None, typer.Option(help="The branch, tag or commit to check out.")] = None,
    wait: Annotated[bool, typer.Option("--wait-for-capacity", help="Keep trying, for waitMinutes or 45.")] = False,
    no_bootstrap: Annotated[bool, typer.Option("--no-bootstrap", help="Leave the machine bare.")] = False,
    dry_run: DryRun = False,
    list_intents: Annotated[bool, typer.Option("--list-intents", help="List the intents.")] = False,
    as_json: Json = False,
    adopt: Annotated[str | None, typer.Option(metavar="MACHINE-ID", help="Take back one whose state is lost.")] = None,
) -> None:
    """Claim a machine and make it ready. Flags are saved as the stack's settings."""
    if list_intents:
        show_intents(_output(as_json))
        return
    wanted: Wanted = {
        "intent": intent,
        "ttl_days": ttl_days,
        "gpu_type": gpu_type,
        "gpu_count": gpu_count,
        "ref": ref,
        "volume_gb": volume_gb,
        "container_disk_gb": container_disk_gb,
    }

    def call(stack: "Stack") -> "Record":
        if dry_run:
            return stack.plan(bootstrap=not no_bootstrap, **wanted)
        return stack.provision(wait_for_capacity=wait, bootstrap=not no_bootstrap, adopt=adopt, **wanted)

    _on_stack(call, (name, issue, suffix), as_json)


@app.command()
def bootstrap(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Run every bootstrap step on a machine. Work in the checkout is kept."""
    _on_stack(lambda stack: stack.bootstrap(), (name, issue, suffix), as_json)


@app.command()
def ssh(name: Annotated[str, typer.Argument(help="156, issue-156 or epm-issue-156")], command: Command = None) -> None:
    """Open a shell in the checkout, or run a command there."""
    stack = parse_name(name).stack
    project = gpuladder.Project.open(on_event=_output(events_on_stderr=True).on_event)
    os.execvp("ssh", project.stack(stack).ssh_command(*command or []))


@app.command("ssh-config")
def ssh_config(install: Annotated[bool, typer.Option("--install", help="Add it to ~/.ssh/config.")] = False) -> None:
    """Print the Include line that makes plain `ssh epm-issue-156` work."""
    _output().show(lambda: gpuladder.ssh_include(install=install))


@app.command()
def stop(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Stop paying for the GPUs, and keep the disk."""
    _on_stack(lambda stack: stack.stop(), (name, issue, suffix), as_json)


@app.command()
def resume(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Start a stopped machine, and make it ready again."""
    _on_stack(lambda stack: stack.resume(), (name, issue, suffix), as_json)


@app.command()
def extend(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    days: Annotated[float | None, typer.Option(help="Days to add; one, unless told.")] = None,
    ttl_days: Annotated[float | None, typer.Option(help="Its whole life instead, from the claim.")] = None,
    as_json: Json = False,
) -> None:
    """Move a machine's expiry, with no restart."""
    _on_stack(lambda stack: stack.extend(days, ttl_days=ttl_days), (name, issue, suffix), as_json)


@app.command()
def terminate(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    yes: Yes = False,
    skip_guard: Annotated[bool, typer.Option("--skip-guard", help="Delete it whatever the guard says.")] = False,
    as_json: Json = False,
    ignore_lock: Annotated[bool, typer.Option("--ignore-lock", help="Delete it even while it is locked.")] = False,
) -> None:
    """Run the guard, then delete the machine and its disk."""
    from gpuladder.cli.output import asking_unless

    confirm = asking_unless(yes)
    _on_stack(
        lambda stack: stack.terminate(skip_guard=skip_guard, ignore_lock=ignore_lock, confirm=confirm),
        (name, issue, suffix),
        as_json,
    )


@app.command()
def refresh(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Bring the stack's state and outputs up to date with its cloud."""
    _on_stack(lambda stack: stack.refresh(), (name, issue, suffix), as_json)


@app.command("list-ephemeral", hidden=True)
@app.command("list")
def list_machines(as_json: Json = False) -> None:
    """List our machines on every lane, with their cost. Also `list-ephemeral`."""
    _on_project(lambda project: project.list(), _output(as_json))


@app.command()
def health(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Check SSH, GPUs, disk and watchdog, on one machine or all of yours."""
    _on_stack_or_project(lambda target: target.health(), (name, issue, suffix), as_json)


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
    _on_stack_or_project(lambda target: target.keys(push=push), (name, issue, suffix), as_json)


@app.command()
def reap(
    dry_run: DryRun = False,
    parallel: Annotated[int, typer.Option(min=1, max=64, help="How many stacks at a time.")] = 10,
    delete: Annotated[str | None, typer.Option(metavar="MACHINE-ID", help="Delete this orphan instead.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Destroy every expired stack, and report machines that have none."""
    from gpuladder.cli.output import asking_unless

    out, confirm = _output(as_json, name_stacks=True), asking_unless(yes)
    if delete is None:
        _on_project(lambda project: project.reap(dry_run=dry_run, parallel=parallel), out)
    else:
        _on_project(lambda project: project.delete_orphan(delete, dry_run=dry_run, confirm=confirm), out)


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The project's folder.")] = Path(),
    repo: Annotated[str | None, typer.Option(help="The repository that machines check out.")] = None,
) -> None:
    """Write a project folder in which plain `pulumi up` works."""
    gpuladder.Project.init(folder, repo=repo, on_event=_output().on_event)


@app.command()
def doctor(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Check the engine, credentials, quota, repository and .env. Rents nothing."""
    _on_stack_or_project(lambda target: target.doctor(), (name, issue, suffix), as_json)


@app.command(context_settings={"allow_interspersed_args": False})
def sandbox(
    command: Command = None,
    scenario: Annotated[Path | None, typer.Option(metavar="FILE", help="Stock and faults, in YAML.")] = None,
) -> None:
    """Run a command, or a shell, against stand-ins for the clouds."""
    try:
        from gpuladder.cli.sandbox_shell import run_in_sandbox
    except ModuleNotFoundError as error:
        raise SettingsError(f"The sandbox needs {error.name}. Install gpuladder with its `sandbox` extra.") from None
    raise typer.Exit(run_in_sandbox(scenario, command or []))


def main() -> None:
    # The Automation API starts Pulumi while a gRPC server runs, and on macOS gRPC's fork handlers can then hang.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    collect_garbage_rarely()
    sys.exit(failures.run(app, sys.argv[1:]))


if __name__ == "__main__":
    main()
