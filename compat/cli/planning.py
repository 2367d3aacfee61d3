"""`cli.planning` of the first release."""

from collections.abc import Mapping

from cli._calling import show
from cli.output import Output
from gpuladder.api.planning import plan_provision
from gpuladder.cli.main import show_intents
from gpuladder.core.names import StackName

__all__ = ["dry_run", "list_intents"]


def dry_run(name: StackName, changes: Mapping[str, str | None], out: Output) -> None:
    show(out, plan_provision, name, changes)


def list_intents(out: Output) -> None:
    show_intents(out)
