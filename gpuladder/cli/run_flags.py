"""The flags that `run` and `make` share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpuladder.cli.app import assignments, wanted_in
from gpuladder.core.errors import SettingsError

if TYPE_CHECKING:
    from gpuladder.api.wanted import RunWanted

Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="[PATH=]SOURCE", help="Data for it: a path, s3, gs, https, hf or run://."),
]
Outputs = Annotated[
    list[str] | None,
    typer.Option("--output", metavar="PATH", help="A path or glob to bring back; unless told, all that it wrote."),
]
Checkpoints = Annotated[
    list[str] | None, typer.Option("--checkpoint", metavar="PATH", help="A folder to save as it runs.")
]
MetricFiles = Annotated[
    list[str] | None,
    typer.Option("--metrics", metavar="PATH", help="JSON, CSV or TensorBoard; unless told, the usual."),
]
Results = Annotated[str | None, typer.Option(metavar="URL", help="Where to save: s3://, gs:// or file://.")]
Env = Annotated[list[str] | None, typer.Option(metavar="K=V", help="A variable for the command.")]
Secret = Annotated[
    list[str] | None, typer.Option(metavar="K", help="A secret variable, from your environment or the .env.")
]
Each = Annotated[list[str] | None, typer.Option(metavar="K=a,b,c", help="One run for each value.")]
Parallel = Annotated[
    int | None, typer.Option(min=1, max=64, metavar="N", help="On how many machines at most; 8, unless told.")
]
MaxHours = Annotated[str | None, typer.Option(metavar="H", help="Its time limit.")]
MaxCost = Annotated[str | None, typer.Option(metavar="DOLLARS", help="The most for all of it, with recoveries.")]
Cluster = Annotated[str | None, typer.Option(metavar="ray", help="Start Ray on the nodes; the head runs the command.")]
Keep = Annotated[bool, typer.Option("--keep", help="Keep the machine afterwards.")]
Linger = Annotated[str | None, typer.Option(metavar="TIME", help="Keep it so long for your next run, such as 10m.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Return once it has started.")]
Sync = Annotated[bool, typer.Option("--sync", help="Send this checkout as it is on the disk: the default.")]


def run_wanted_in(flags: Mapping[str, Any]) -> "RunWanted":
    """From a command's arguments."""
    secrets = (it.partition("=") for it in flags["secret"] or ())
    return {
        **wanted_in(flags),
        "inputs": flags["inputs"],
        "outputs": flags["outputs"],
        "checkpoints": flags["checkpoints"],
        "metrics": flags["metrics"],
        "results": flags["results"],
        "env": assignments("--env", flags["env"]),
        "secrets": {key.strip(): value if has_value else None for key, has_value, value in secrets},
        "max_hours": flags["max_hours"],
        "max_cost": flags["max_cost"],
        "cluster": flags["cluster"],
        "keep": flags["keep"] or None,
        "linger": flags["linger"],
        "sync": flags["sync"] or None,
    }


def values_in(each: list[str] | None) -> dict[str, list[str]]:
    values = {key: [value.strip() for value in text.split(",")] for key, text in assignments("--each", each).items()}
    if any("" in listed for listed in values.values()):
        raise SettingsError("--each has an empty value. Write --each K=a,b,c.")
    return values
