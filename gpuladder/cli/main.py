"""The commands and their flags. Each imports what it needs when it runs, so that --help loads no Pulumi."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuladder.cli import failures
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import StackName, parse_name

if TYPE_CHECKING:
    from gpuladder.cli.output import Output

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
Command = Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", show_default=False)]


def _named(name: str | None, issue: str | None, suffix: str | None) -> StackName:
    if (name is None) == (issue is None):
        raise SettingsError("Name the machine once: as 156, issue-156 or epm-issue-156, or with --issue 156.")
    return parse_name(name or issue or "", suffix)


def _perhaps_named(name: str | None, issue: str | None, suffix: str | None) -> StackName | None:
    return None if (name, issue, suffix) == (None, None, None) else _named(name, issue, suffix)


def _out(as_json: bool = False) -> "Output":
    from gpuladder.cli.output import Output

    return Output(as_json)


@app.command()
def provision(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    intent: Annotated[str | None, typer.Option(help="The kind of work.")] = None,
    ttl_days: Annotated[str | None, typer.Option(metavar="DAYS", help="How long it lives.")] = None,
    gpu_type: Annotated[str | None, typer.Option(help="Such as H100, or a RunPod GPU id.")] = None,
    gpu_count: Annotated[str | None, typer.Option(metavar="N", help="How many GPUs.")] = None,
    volume_gb: Annotated[str | None, typer.Option(metavar="GB", help="A pod's workspace disk.")] = None,
    container_disk_gb: Annotated[str | None, typer.Option(metavar="GB", help="A pod's root disk.")] = None,
    ref: Annotated[str | None, typer.Option(help="The branch, tag or commit to check out.")] = None,
    wait: Annotated[bool, typer.Option("--wait-for-capacity", help="Keep trying, for waitMinutes or 45.")] = False,
    no_bootstrap: Annotated[bool, typer.Option("--no-bootstrap", help="Leave the machine bare.")] = False,
    adopt: Annotated[str | None, typer.Option(metavar="MACHINE-ID", help="Take back one whose state is lost.")] = None,
    dry_run: DryRun = False,
    list_intents: Annotated[bool, typer.Option("--list-intents", help="List the intents.")] = False,
    as_json: Json = False,
) -> None:
    """Claim a machine and make it ready. Flags are saved as the stack's settings."""
    if list_intents:
        from gpuladder.api import planning

        planning.list_intents(_out(as_json))
        return
    stack = _named(name, issue, suffix)
    flags = {"intent": intent, "ttlDays": ttl_days, "gpuType": gpu_type, "gpuCount": gpu_count, "ref": ref}
    flags |= {"volumeGb": volume_gb, "containerDiskGb": container_disk_gb}
    changes: dict[str, str | None] = {key: value for key, value in flags.items() if value is not None}
    changes["bootstrap"] = "false" if no_bootstrap else None
    if dry_run:
        from gpuladder.api import planning

        planning.dry_run(stack, changes, _out(as_json))
    else:
        from gpuladder.api import lifecycle

        lifecycle.provision(stack, changes, wait, adopt, _out(as_json))


@app.command()
def bootstrap(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Run every bootstrap step on a machine. Work in the checkout is kept."""
    from gpuladder.api import lifecycle

    lifecycle.bootstrap(_named(name, issue, suffix), _out(as_json))


@app.command()
def ssh(name: Annotated[str, typer.Argument(help="156, issue-156 or epm-issue-156")], command: Command = None) -> None:
    """Open a shell in the checkout, or run a command there."""
    from gpuladder.api import access

    access.ssh(parse_name(name), command or [])


@app.command("ssh-config")
def ssh_config(install: Annotated[bool, typer.Option("--install", help="Add it to ~/.ssh/config.")] = False) -> None:
    """Print the Include line that makes plain `ssh epm-issue-156` work."""
    from gpuladder.api import access

    access.include(install, _out())


@app.command()
def stop(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Stop paying for the GPUs, and keep the disk."""
    from gpuladder.api import ending

    ending.stop(_named(name, issue, suffix), _out(as_json))


@app.command()
def resume(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Start a stopped machine, and make it ready again."""
    from gpuladder.api import lifecycle

    lifecycle.resume(_named(name, issue, suffix), _out(as_json))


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
    from gpuladder.api import lifecycle

    lifecycle.extend(_named(name, issue, suffix), days, ttl_days, _out(as_json))


@app.command()
def terminate(
    name: Name = None,
    issue: Issue = None,
    suffix: Suffix = None,
    yes: Yes = False,
    skip_guard: Annotated[bool, typer.Option("--skip-guard", help="Delete it whatever the guard says.")] = False,
    ignore_lock: Annotated[bool, typer.Option("--ignore-lock", help="Delete it even while it is locked.")] = False,
    as_json: Json = False,
) -> None:
    """Run the guard, then delete the machine and its disk."""
    from gpuladder.api import ending

    ending.terminate(_named(name, issue, suffix), yes, skip_guard, ignore_lock, _out(as_json))


@app.command()
def refresh(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Bring the stack's state and outputs up to date with its cloud."""
    from gpuladder.api import lifecycle

    lifecycle.refresh(_named(name, issue, suffix), _out(as_json))


@app.command("list-ephemeral", hidden=True)
@app.command("list")
def list_machines(as_json: Json = False) -> None:
    """List our machines on every lane, with their cost. Also `list-ephemeral`."""
    from gpuladder.api import listing

    listing.list_machines(_out(as_json))


@app.command()
def health(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Check SSH, GPUs, disk and watchdog, on one machine or all of yours."""
    from gpuladder.api import health

    health.health(_perhaps_named(name, issue, suffix), _out(as_json))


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
    from gpuladder.api import keys

    keys.keys(_perhaps_named(name, issue, suffix), push, _out(as_json))


@app.command()
def reap(
    dry_run: DryRun = False,
    parallel: Annotated[int, typer.Option(min=1, max=64, help="How many stacks at a time.")] = 10,
    delete: Annotated[str | None, typer.Option(metavar="MACHINE-ID", help="Delete this orphan instead.")] = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Destroy every expired stack, and report machines that have none."""
    from gpuladder.api import reap

    if delete is None:
        reap.reap(dry_run, parallel, _out(as_json))
    else:
        reap.delete_orphan(delete, yes, dry_run, _out(as_json))


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="The project's folder.")] = Path(),
    repo: Annotated[str | None, typer.Option(help="The repository that machines check out.")] = None,
) -> None:
    """Write a project folder in which plain `pulumi up` works."""
    from gpuladder.config.parsing import parse_settings
    from gpuladder.engine.project import write_project

    defaults = {"intent": "eval", "ttlDays": 3} | ({"repo": repo} if repo else {})
    parse_settings(defaults, {}, "anyone")
    written = write_project(folder, defaults)
    _out().say(f"Wrote {', '.join(written) or 'nothing new'} in {folder}. Next, run `gpuladder doctor` there.")


@app.command()
def doctor(name: Name = None, issue: Issue = None, suffix: Suffix = None, as_json: Json = False) -> None:
    """Check the engine, credentials, quota, repository and .env. Rents nothing."""
    from gpuladder.api import doctor

    doctor.doctor(_perhaps_named(name, issue, suffix), _out(as_json))


@app.command(context_settings={"allow_interspersed_args": False})
def sandbox(
    command: Command = None,
    scenario: Annotated[Path | None, typer.Option(metavar="FILE", help="Stock and faults, in YAML.")] = None,
) -> None:
    """Run a command, or a shell, against stand-ins for the clouds."""
    try:
        from gpuladder.api.sandbox import run_in_sandbox
    except ModuleNotFoundError as error:
        raise SettingsError(f"The sandbox needs {error.name}. Install gpuladder with its `sandbox` extra.") from None
    raise typer.Exit(run_in_sandbox(scenario, command or []))


def main() -> None:
    # The Automation API starts Pulumi while a gRPC server runs, and on macOS gRPC's fork handlers can then hang.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    sys.exit(failures.run(app, sys.argv[1:]))


if __name__ == "__main__":
    main()
