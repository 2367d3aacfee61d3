"""`cli.health` of the first release."""

from cli._calling import show
from cli.output import Output
from gpuladder.api import health as todays
from gpuladder.core.names import StackName

__all__ = ["health"]


def health(name: StackName | None, out: Output) -> None:
    show(out, todays.health, name)
