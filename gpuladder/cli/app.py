"""The application, and the flags and steps that its commands share."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import gpuladder
from gpuladder.cli.command_group import SHARED_FLAGS, CommandGroup
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import begins_a_run_id, parse_name
from gpuladder.local.projects import checkout_around

if TYPE_CHECKING:
    from gpuladder import Family, Project, Run, Stack
    from gpuladder.api.wanted import Wanted
    from gpuladder.cli.output import Output
    from gpuladder.core.records import Record


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpuladder {gpuladder.__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=CommandGroup,
    help="From a command to verified results, on the cheapest GPU to be had.",
    no_args_is_help=True,
    # Plain text reads the same in a pipe and at any width, and can be kept ready for start.py.
    rich_markup_mode=None,
    # Its tracebacks show local variables, and ours hold keys.
    pretty_exceptions_enable=False,
)


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", is_eager=True, callback=_print_version)
    ] = False,
) -> None:
    pass


# A hidden argument is in the usage line only. Typer would list it with its Python type.
Name = Annotated[str | None, typer.Argument(metavar="NAME", hidden=True)]
Issue = Annotated[str | None, typer.Option("--issue", metavar="N", help="Instead of NAME: 156 is issue-156.")]
Suffix = Annotated[str | None, typer.Option("--name-suffix", metavar="WORD", help="For a second machine on one issue.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done.")]
All = Annotated[bool, typer.Option("--all", help="On NAME and all of its sweep: NAME-1, NAME-2 and so on.")]
AllOrMine = Annotated[bool, typer.Option("--all", help="On NAME and all of its sweep; with no NAME, on all of yours.")]

# The flags that say which machine to rent.
Intent = Annotated[str | None, typer.Option(metavar="NAME", help="The kind of work; see provision --list-intents.")]
TtlDays = Annotated[str | None, typer.Option(metavar="DAYS", help="How long it lives.")]
Ttl = Annotated[str | None, typer.Option(metavar="TIME", help="The same, as 90m, 4h or 2d.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting; KEY= removes it.")]
Gpu = Annotated[str | None, typer.Option(metavar="CARDS", help="H100, H100:2, A100,H100, 40GB+, 80GB+:4 or none.")]
Cpus = Annotated[str | None, typer.Option(metavar="N", help="At least this many CPUs.")]
MemoryGb = Annotated[str | None, typer.Option(metavar="GB", help="At least this much main memory.")]
MinComputeCapability = Annotated[str | None, typer.Option(metavar="N", help="No older card; 8.0 has bf16.")]
MaxPrice = Annotated[str | None, typer.Option(metavar="DOLLARS", help="The most for an hour, with the disk.")]
Order = Annotated[str | None, typer.Option(metavar="HOW", help="Of the lanes: ladder, listed or cheapest.")]
Image = Annotated[str | None, typer.Option(metavar="NAME", help="A container image to run in.")]
Volume = Annotated[str | None, typer.Option(metavar="NAME", help="A network volume for the caches.")]
GpuType = Annotated[str | None, typer.Option(metavar="CARD", help="Such as H100, or a cloud's own id for a card.")]
GpuCount = Annotated[str | None, typer.Option(metavar="N", help="How many GPUs.")]
Nodes = Annotated[str | None, typer.Option(metavar="N", help="So many like machines on one private network.")]
VolumeGb = Annotated[str | None, typer.Option(metavar="GB", help="A pod's workspace disk.")]
ContainerDiskGb = Annotated[str | None, typer.Option(metavar="GB", help="A pod's root disk.")]
Ref = Annotated[str | None, typer.Option("--ref", metavar="REF", help="The branch, tag or commit to check out.")]
WaitForCapacity = Annotated[bool, typer.Option("--wait-for-capacity", help="Keep trying, for waitMinutes or 45.")]
# The three ways to name a machine: NAME, --issue and --name-suffix.
Named = tuple[str | None, str | None, str | None]
Command = Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND", hidden=True)]


def output(as_json: bool = False, **options: bool) -> "Output":
    from gpuladder.cli.output import Output

    return Output(as_json, SHARED_FLAGS.verbose, **options)


def stack_name(name: str | None, issue: str | None, suffix: str | None) -> str:
    if (name is None) == (issue is None):
        raise SettingsError("Name the machine once: as tokenise, 156, issue-156 or epm-issue-156, or with --issue 156.")
    return parse_name(name or issue or "", suffix).stack


def run_name(name: str | None, issue: str | None, suffix: str | None, whole_family: bool = False) -> str:
    """A run's id, or else a stack's name. A job's name may have underscores, which its runs' names do not."""
    if not (name and begins_a_run_id(name)):
        return stack_name(name and name.replace("_", "-"), issue, suffix)
    if issue or suffix or whole_family:
        raise SettingsError("A run's id names one run. Leave out --issue, --name-suffix and --all.")
    return name.strip().lower()


def runs_in(project: "Project", which: str, whole_family: bool) -> "Run | Family":
    return project.stack(which).family if whole_family else project.find_run(which)


def on_runs(call: Callable[["Run | Family"], "Record"], named: Named, whole_family: bool, as_json: bool) -> None:
    which = run_name(*named, whole_family)
    on_project(lambda project: call(runs_in(project, which, whole_family)), output(as_json))


def wanted_in(flags: Mapping[str, Any]) -> "Wanted":
    """Those of a command's arguments that say which machine to rent."""
    from gpuladder.api.wanted import Wanted

    given = {name: value for name, value in flags.items() if name in Wanted.__optional_keys__ - {"settings"}}
    return cast("Wanted", given | {"settings": assignments("--set", flags.get("settings"))})


def assignments(flag: str, given: list[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for text in given or []:
        name, equals, value = text.partition("=")
        if not equals or name.strip() in values:
            raise SettingsError(f"{flag} {name[:80]}: give each name once, as NAME=VALUE.")
        values[name.strip()] = value
    return values


def open_project(out: "Output", *, may_create: bool = False) -> "Project":
    """`may_create` is for the commands that somebody types first. They make a project only from a git checkout."""
    return gpuladder.Project.open(on_event=out.on_event, create=bool(may_create and checkout_around(Path.cwd())))


def on_project(call: Callable[["Project"], "Record"], out: "Output", *, may_create: bool = False) -> None:
    out.show(lambda: call(open_project(out, may_create=may_create)))


def on_stack(call: Callable[["Stack"], "Record"], named: Named, as_json: bool, *, may_create: bool = False) -> None:
    name = stack_name(*named)
    on_project(lambda project: call(project.stack(name)), output(as_json), may_create=may_create)


def on_stack_or_project(
    call: Callable[["Stack | Project"], "Record"], named: Named, as_json: bool, *, may_create: bool = False
) -> None:
    if named == (None, None, None):
        on_project(call, output(as_json), may_create=may_create)
    else:
        on_stack(call, named, as_json, may_create=may_create)


def on_one_or_all(call: Callable[["Stack | Family"], "Record"], named: Named, on_all: bool, as_json: bool) -> None:
    if not on_all:
        on_stack(call, named, as_json)
        return
    name = None if named == (None, None, None) else stack_name(*named)
    on_project(lambda it: call(it.stack(name).family if name else it.mine), output(as_json, name_stacks=True))
