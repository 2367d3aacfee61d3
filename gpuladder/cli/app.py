"""The application, and the flags and steps that its commands share."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import gpuladder
from gpuladder.core.errors import SettingsError
from gpuladder.core.names import parse_name

if TYPE_CHECKING:
    from gpuladder import Project, Stack
    from gpuladder.api.wanted import Wanted
    from gpuladder.cli.output import Output
    from gpuladder.core.records import Record

app = typer.Typer(
    help="From a command to verified results, on a GPU machine. Give a machine any name, or an issue's number.",
    no_args_is_help=True,
    add_completion=False,
    # Its tracebacks show local variables, and ours hold keys.
    pretty_exceptions_enable=False,
)

NAME_HELP = "Such as tokenise, or 156 for issue-156."
Name = Annotated[str | None, typer.Argument(help=NAME_HELP, show_default=False)]
Issue = Annotated[str | None, typer.Option("--issue", metavar="N", help="The same as NAME.")]
Suffix = Annotated[str | None, typer.Option("--name-suffix", help="For a second machine on one issue.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and progress on stderr.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done.")]
All = Annotated[bool, typer.Option("--all", help="On NAME and all of its sweep: NAME-1, NAME-2 and so on.")]

# The flags that say which machine to rent.
Intent = Annotated[str | None, typer.Option(help="The kind of work.")]
TtlDays = Annotated[str | None, typer.Option(metavar="DAYS", help="How long it lives.")]
Gpu = Annotated[str | None, typer.Option(help="H100, H100:2, A100,H100, 40GB+, 80GB+:4 or none.")]
Cpus = Annotated[str | None, typer.Option(metavar="N", help="At least this many CPUs.")]
MemoryGb = Annotated[str | None, typer.Option(metavar="GB", help="At least this much main memory.")]
MinComputeCapability = Annotated[str | None, typer.Option(metavar="N", help="No older card; 8.0 has bf16.")]
MaxPrice = Annotated[str | None, typer.Option(metavar="DOLLARS", help="The most for an hour, with the disk.")]
Order = Annotated[str | None, typer.Option(help="Of the lanes: ladder, listed or cheapest.")]
Volume = Annotated[str | None, typer.Option(metavar="NAME", help="A network volume for the caches.")]
GpuType = Annotated[str | None, typer.Option(help="Such as H100, or a cloud's own id for a card.")]
GpuCount = Annotated[str | None, typer.Option(metavar="N", help="How many GPUs.")]
VolumeGb = Annotated[str | None, typer.Option(metavar="GB", help="A pod's workspace disk.")]
ContainerDiskGb = Annotated[str | None, typer.Option(metavar="GB", help="A pod's root disk.")]
Ref = Annotated[str | None, typer.Option(help="The branch, tag or commit to check out.")]
WaitForCapacity = Annotated[bool, typer.Option("--wait-for-capacity", help="Keep trying, for waitMinutes or 45.")]
# The three ways to name a machine: NAME, --issue and --name-suffix.
Named = tuple[str | None, str | None, str | None]
Command = Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", show_default=False)]


def output(as_json: bool = False, **options: bool) -> "Output":
    from gpuladder.cli.output import Output

    return Output(as_json, **options)


def stack_name(name: str | None, issue: str | None, suffix: str | None) -> str:
    if (name is None) == (issue is None):
        raise SettingsError("Name the machine once: as tokenise, 156, issue-156 or epm-issue-156, or with --issue 156.")
    return parse_name(name or issue or "", suffix).stack


def wanted_in(flags: Mapping[str, Any]) -> "Wanted":
    """Those of a command's arguments that say which machine to rent."""
    from gpuladder.api.wanted import Wanted

    return cast("Wanted", {name: value for name, value in flags.items() if name in Wanted.__optional_keys__})


def on_project(call: Callable[["Project"], "Record"], out: "Output") -> None:
    out.show(lambda: call(gpuladder.Project.open(on_event=out.on_event)))


def on_stack(call: Callable[["Stack"], "Record"], named: Named, as_json: bool) -> None:
    name = stack_name(*named)
    on_project(lambda project: call(project.stack(name)), output(as_json))


def on_stack_or_project(call: Callable[["Stack | Project"], "Record"], named: Named, as_json: bool) -> None:
    if named == (None, None, None):
        on_project(call, output(as_json))
    else:
        on_stack(call, named, as_json)
